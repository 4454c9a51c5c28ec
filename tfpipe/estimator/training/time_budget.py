"""How many steps fit in a given time."""

import contextlib
import dataclasses
import logging
import statistics
import time
from collections.abc import Callable

from tfpipe._common.progress import doing
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import Checkpoint
from tfpipe.estimator.config import EvalSpec, TrainSpec
from tfpipe.estimator.training.loop import Job, Loop
from tfpipe.estimator.types import InputFn

_logger = logging.getLogger(__name__)

Evaluations = int | Callable[[int], int] | None
"""How many a run has, or that as a function of its steps. None is those that the `EvalSpec` asks for."""

_WARM_UP_STEPS = 2  # The first steps with new shapes include tracing, during which the input's buffers fill up.
_LEAST_TIMED_STEPS = 4
_TIMED_SHARE = 0.02
_MAX_TIMED_SECS = 20
_SPARE_SHARE = 0.04  # for checkpoints, exports and a machine that slows down


def steps_that_fit(
    job: Job, input_fn: InputFn, minutes: float, eval_spec: EvalSpec | None, evaluations: Evaluations
) -> int:
    deadline = time.monotonic() + minutes * 60
    step_secs, trained = _time_steps(job, input_fn, min(minutes * 60 * _TIMED_SHARE, _MAX_TIMED_SECS))
    evaluation_secs = _time_evaluation(job, trained, eval_spec) if eval_spec else 0.0
    seconds = (deadline - time.monotonic()) * (1 - _SPARE_SHARE)
    if eval_spec and eval_spec.at_start:
        seconds -= evaluation_secs

    def steps_beside(count: int) -> int:
        return int((seconds - count * evaluation_secs) / step_secs)

    if callable(evaluations):
        # No run is longer than that with one evaluation, so none asks for more evaluations than it does.
        steps = steps_beside(evaluations(max(steps_beside(1), 1)))
    elif evaluations or eval_spec is None:
        steps = steps_beside(evaluations or 0)
    else:
        every_steps = eval_spec.every_steps or max(job.config.checkpoint_secs / step_secs, 1)
        steps = int((seconds - evaluation_secs) / (step_secs + evaluation_secs / every_steps))
    steps = job.workers.gather(steps)[0]
    costs = f"a step takes {step_secs:.3g} s and an evaluation {evaluation_secs:.3g} s"
    if steps < 1:
        raise InputError(f"{costs}, so after starting up no step fits in {minutes:g} minutes. Allow more time.")
    _logger.info("%s: %d steps fit in %g minutes", costs, steps, minutes)
    return steps


@doing("timing a few steps")
def _time_steps(job: Job, input_fn: InputFn, enough_secs: float) -> tuple[float, Checkpoint]:
    """-> (seconds a step, the weights that the steps came to). The model in training is then put back."""
    loop = Loop(job, None, TrainSpec(input_fn), None)
    initial: Checkpoint
    started = 0.0

    def before_first() -> None:
        nonlocal initial, started
        initial, started = loop.snapshot(), time.perf_counter()

    durations: list[float] = []
    shapes, timed_secs = None, 0.0
    with contextlib.closing(loop.steps(before_first)) as steps:
        for batches, _ in steps:
            if batches.structure.shapes != shapes:
                durations, shapes, timed_secs = [], batches.structure.shapes, 0.0
            now = time.perf_counter()
            durations.append(now - started)
            started = now
            if len(durations) > _WARM_UP_STEPS:
                timed_secs += durations[-1]
            if len(durations) >= _WARM_UP_STEPS + _LEAST_TIMED_STEPS and timed_secs >= enough_secs:
                loop.request_stop()
    trained = loop.snapshot("weights/")
    job.models.rewind(initial)
    return statistics.fmean(durations[_WARM_UP_STEPS:] or durations[-1:]), trained


@doing("timing an evaluation")
def _time_evaluation(job: Job, trained: Checkpoint, spec: EvalSpec) -> float:
    evaluator = job.models.evaluator(trained)
    # The first batch is run ahead, so that tracing is not timed.
    evaluator.evaluate(dataclasses.replace(spec, steps=1, summarize_fn=None), job.params, job.workers)
    started = time.perf_counter()
    evaluator.evaluate(spec, job.params, job.workers)
    return time.perf_counter() - started
