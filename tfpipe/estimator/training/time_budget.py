"""How many steps fit in a given time."""

import dataclasses
import logging
import statistics
import time

from tfpipe._common.progress import doing
from tfpipe._common.validation import require_positive
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import Checkpoint, State
from tfpipe.estimator.config import EvalSpec, InputFn, TrainSpec
from tfpipe.estimator.estimator import Estimator
from tfpipe.estimator.training.step_input import StepBatches, StepInput
from tfpipe.estimator.training.trainer import Trainer

_logger = logging.getLogger(__name__)

_WARM_UP_STEPS = 2  # The first for new shapes trace, and leave the input's buffers full.
_LEAST_TIMED_STEPS = 4
_TIMED_SHARE = 0.02
_MAX_TIMED_SECS = 20
_SPARE_SHARE = 0.04  # for checkpoints, exports and a machine that slows down


def steps_in_minutes(
    estimator: Estimator,
    input_fn: InputFn,
    minutes: float,
    eval_spec: EvalSpec | None = None,
    evaluations: int | None = None,
) -> int:
    """The `max_steps` at which a new run ends `minutes` from now. It times throwaway steps, and writes nothing.

    It leaves time for a number of `evaluations`, or else for one each `eval_spec.every_steps` and one at the end.
    """
    require_positive("minutes", minutes)
    deadline, workers, state = time.monotonic() + minutes * 60, estimator._workers, State()
    groups = StepInput(TrainSpec(input_fn), estimator.params, estimator.config, workers, state)
    with doing("timing a few steps"), groups:
        group = groups.next()
        assert group is not None
        trainer = estimator._models.trainer(group.structure, None)
        initial = Checkpoint(estimator.model_dir, state, trainer.read(), trainer.names)
        step_secs = _time_steps(trainer, groups, group, state, min(minutes * 60 * _TIMED_SHARE, _MAX_TIMED_SECS))
    evaluation_secs = _time_evaluation(estimator, trainer, state, eval_spec) if eval_spec else 0.0
    estimator._models.rewind(trainer, initial)

    fixed_evaluations = (evaluations or 1) + bool(eval_spec and estimator._evaluates_start(eval_spec))
    seconds = (deadline - time.monotonic()) * (1 - _SPARE_SHARE) - evaluation_secs * fixed_evaluations
    between_evaluations = evaluation_secs / eval_spec.every_steps if eval_spec and not evaluations else 0
    steps: int = workers.gather(int(seconds / (step_secs + between_evaluations)))[0]
    costs = f"a step takes {step_secs:.3g} s and an evaluation {evaluation_secs:.3g} s"
    if steps < 1:
        raise InputError(f"{costs}, so after starting up no step fits in {minutes:g} minutes. Allow more time.")
    _logger.info("%s: %d steps fit in %g minutes", costs, steps, minutes)
    return steps


def _time_steps(
    trainer: Trainer, groups: StepInput, group: StepBatches | None, state: State, enough_secs: float
) -> float:
    durations: list[float] = []
    spent, started = 0.0, time.perf_counter()
    while group:
        if group.structure.shapes != state.shapes:
            durations, spent = [], 0.0
        trainer.step(state, group, None)
        durations.append(time.perf_counter() - started)
        spent += durations[-1] * (len(durations) > _WARM_UP_STEPS)
        started = time.perf_counter()
        group = groups.next(len(durations) >= _WARM_UP_STEPS + _LEAST_TIMED_STEPS and spent >= enough_secs)
    return statistics.fmean(durations[_WARM_UP_STEPS:] or durations[-1:])


@doing("timing an evaluation")
def _time_evaluation(estimator: Estimator, trainer: Trainer, state: State, spec: EvalSpec) -> float:
    evaluator = estimator._models.evaluator(
        Checkpoint(estimator.model_dir, state, trainer.read("weights/"), trainer.names)
    )
    # The first batch is run ahead, so that tracing is not timed.
    evaluator.evaluate(dataclasses.replace(spec, steps=1, summarize_fn=None), estimator.params, estimator._workers)
    started = time.perf_counter()
    evaluator.evaluate(spec, estimator.params, estimator._workers)
    return time.perf_counter() - started
