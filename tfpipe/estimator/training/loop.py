"""The training loop: steps, with evaluations at fixed steps and checkpoints between them."""

import contextlib
import logging
import math
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tfpipe._common.progress import doing
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import Checkpoint, State, save_checkpoint
from tfpipe.estimator.config import EvalSpec, TrainSpec
from tfpipe.estimator.hooks import Hook, Run
from tfpipe.estimator.models import describe_inputs
from tfpipe.estimator.training.evaluator import Evaluator
from tfpipe.estimator.training.model_pair import ModelPair
from tfpipe.estimator.training.monitor import Monitor
from tfpipe.estimator.training.step_input import StepBatches, StepInput
from tfpipe.estimator.training.trainer import Trainer
from tfpipe.estimator.workers import TrainingError, Workers

if TYPE_CHECKING:
    from tfpipe.estimator.estimator import Estimator

_logger = logging.getLogger(__name__)

_REQUESTED = "requested"


class Loop:
    """One call to train. The caller holds the folder's lock."""

    def __init__(
        self,
        estimator: "Estimator",
        models: ModelPair,
        workers: Workers,
        checkpoint: Checkpoint | None,
        train_spec: TrainSpec,
        eval_spec: EvalSpec | None,
    ) -> None:
        self._model_dir, self._config, self._params = estimator.model_dir, estimator.config, estimator.params
        self._models, self._workers, self._checkpoint = models, workers, checkpoint
        self._train_spec, self._eval_spec = train_spec, eval_spec
        self._hooks: Sequence[Hook] = train_spec.hooks or ()
        self._state = state = checkpoint.state if checkpoint else State(run_id=uuid.uuid4().hex)
        state.identity = state.identity | estimator.identity
        if eval_spec and eval_spec.name != state.evaluation_name:
            state.evaluation_name, state.evaluations = eval_spec.name, []
        self._monitor = Monitor(self._model_dir, self._config, state, eval_spec, workers.is_chief)
        self._trainer: Trainer | None = None
        self._signal = HeldSignal()
        self._loaded: tuple[int, Checkpoint] | None = None
        self._evaluated_step: int | None = None
        self._evaluated_at, self._saved_at = -math.inf, time.monotonic()
        self._has_unsaved_work, self._has_checkpoint = False, checkpoint is not None

    def run(self) -> tuple[dict[str, Any], list[Path | None]]:
        """-> (the last evaluation, each exporter's export of it)."""
        max_steps, is_evaluated = self._train_spec.max_steps, self._eval_spec is not None
        write_image, is_chief = self._monitor.write_image, self._workers.is_chief
        run = Run(self._model_dir, max_steps, is_chief, is_evaluated, self._predict, write_image, self._state)
        with held_signals() as self._signal, self._monitor.showing(max_steps), doing("training"):
            try:
                for hook in self._hooks:
                    hook.begin(run)
                input_ended = self._train(run)
                result = self._finish(run, input_ended)
            except BaseException:
                if self._has_unsaved_work and self._save():
                    _logger.info("saved step %d; the same call resumes from it", self._state.step)
                raise
        for hook in self._hooks:
            hook.end(run)
        if self._signal.number:
            leave(self._signal.number)
        return result

    def _train(self, run: Run) -> bool:
        """-> whether it was the input that ended it."""
        state, max_steps = self._state, run.max_steps or math.inf
        if state.step >= max_steps:
            _logger.info("%s has reached step %d: nothing is left to train", self._model_dir, state.step)
        elif state.step:
            _logger.info("resuming from step %d", state.step)
        elif run.max_steps:
            _logger.info("training for %d steps", run.max_steps)
        if state.step and not (state.evaluations and state.evaluations[-1]["global_step"] == state.step):
            self._evaluate_if_due(run)
        with StepInput(self._train_spec, self._params, self._config, self._workers, state) as groups:
            while state.step < max_steps:
                started = time.perf_counter()
                group = groups.next(self._signal.number or (run.stop_requested and _REQUESTED))
                if group is None:
                    self._leave_on_signal(groups.stop_reasons)
                    return not groups.stop_reasons
                self._step(run, group, started)
                for hook in self._hooks:
                    hook.after_step(run)
                was_evaluated = self._evaluate_if_due(run)
                is_due = was_evaluated or self._config.checkpoint_is_due(state.step, time.monotonic() - self._saved_at)
                # While steps are being skipped, a checkpoint would only push a better one out.
                if is_due and not state.skipped_in_a_row:
                    self._save()
        return False

    def _step(self, run: Run, group: StepBatches, started: float) -> None:
        state = self._state
        if self._trainer is None:
            self._trainer = self._models.trainer(group.structure, self._checkpoint)
            self._checkpoint = None
            if self._eval_spec and self._eval_spec.at_start and not state.step and not state.evaluations:
                state.inputs = describe_inputs(group.structure)
                self._evaluate(run, self._eval_spec)
        # An error inside the step may leave the variables half updated.
        self._has_unsaved_work = state.is_finished = False
        result = self._trainer.step(state, group, run.max_steps)
        run.loss = result.loss
        self._monitor.after_step(result, group.all_rows, started, group.seconds_waited)
        if state.skipped_in_a_row >= self._config.step.max_bad_steps:
            raise self._not_finite()
        if not result.is_finite and state.skipped_steps.bit_count() == 1:
            _logger.warning("step %d was not finite and was skipped (%d so far)", state.step, state.skipped_steps)
        self._has_unsaved_work = True

    def _finish(self, run: Run, input_ended: bool) -> tuple[dict[str, Any], list[Path | None]]:
        state = self._state
        if not state.step:
            raise InputError("training was stopped before its first step, so there is no model.")
        if state.skipped_steps == state.step:
            self._has_unsaved_work = False
            raise self._not_finite()
        if input_ended and run.max_steps:
            _logger.warning("the input ended at step %d of %d; repeat it to train on", state.step, run.max_steps)
        metrics, exports = {}, []
        if self._eval_spec:
            if self._evaluated_step != state.step:
                self._evaluate(run, self._eval_spec)
            metrics = dict(state.evaluations[-1])
            exports = self._export(self._eval_spec, metrics, is_final=True)
        self._monitor.finish()
        if self._has_unsaved_work or not state.is_finished or input_ended:
            state.is_finished, state.position = True, 0 if input_ended else state.position
            self._save()
        # No worker goes on to read the folder before the chief has written it.
        self._workers.gather(None)
        return metrics, exports

    def _evaluate_if_due(self, run: Run) -> bool:
        spec = self._eval_spec
        if spec is None or self._state.step % spec.every_steps:
            return False
        if spec.throttle_secs and self._workers.gather(time.monotonic() - self._evaluated_at)[0] < spec.throttle_secs:
            return False
        self._evaluate(run, spec)
        return True

    @doing("evaluating")
    def _evaluate(self, run: Run, spec: EvalSpec) -> None:
        state = self._state
        metrics = self._evaluator().evaluate(spec, self._params, self._workers, lambda: bool(self._signal.number))
        if metrics is None:
            leave(max(self._workers.gather(self._signal.number)))
        metrics["global_step"] = state.step
        # Exports come before the checkpoint that records the evaluation, so a kill between them loses none.
        self._export(spec, metrics, is_final=False)
        self._evaluated_step, self._evaluated_at = state.step, time.monotonic()
        if state.evaluations[-1:] != [metrics]:
            state.evaluations = [*(old for old in state.evaluations if old["global_step"] < state.step), metrics]
            self._has_unsaved_work = True
            self._monitor.after_evaluation(metrics)
            for hook in self._hooks:
                hook.after_evaluation(run, dict(metrics))

    @doing("exporting")
    def _export(self, spec: EvalSpec, metrics: dict[str, Any], is_final: bool) -> list[Path | None]:
        exporters = spec.all_exporters if self._workers.is_chief else []
        # An export with no checkpoint beside it would be taken for an earlier run's.
        if exporters and not self._has_checkpoint:
            self._save()
        model = self._evaluator().model
        return [exporter.export(self._model_dir, model, self._state, metrics, is_final) for exporter in exporters]

    def _predict(self, x: Any) -> Any:
        return next(self._evaluator().predict([(x,)]))

    def _evaluator(self) -> Evaluator:
        state = self._state
        if self._loaded is None or self._loaded[0] != state.step:
            self._loaded = state.step, self._snapshot("weights/", "average/")
        return self._models.evaluator(self._loaded[1])

    def _snapshot(self, *groups: str) -> Checkpoint:
        if self._trainer:
            return Checkpoint(self._model_dir, self._state, self._trainer.read(*groups), self._trainer.names)
        if self._checkpoint:
            return self._checkpoint
        raise InputError("there is no trained model before the first step.")

    def _save(self) -> bool:
        if self._workers.is_chief:
            save_checkpoint(self._model_dir, self._snapshot(), self._config.keep_checkpoint_max)
        self._has_unsaved_work, self._has_checkpoint, self._saved_at = False, True, time.monotonic()
        return self._workers.is_chief

    def _leave_on_signal(self, stop_reasons: list[Any]) -> None:
        for reason in stop_reasons:
            if reason != _REQUESTED:
                leave(reason)

    def _not_finite(self) -> TrainingError:
        return TrainingError(
            f"the loss or its gradients were not finite for the {self._state.skipped_in_a_row} steps up to step "
            f"{self._state.step}. Earlier checkpoints are kept. Check the data, or lower the learning rate."
        )


# Ctrl-C and SIGTERM, held back until the run can save.


@dataclass
class HeldSignal:
    number: int = 0


@contextlib.contextmanager
def held_signals() -> Iterator[HeldSignal]:
    """The first signal is only noted. A second one ends the wait."""
    held = HeldSignal()

    def note(number: int, frame: object) -> None:
        if held.number:
            leave(number)
        held.number = number

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, note) for number in numbers if is_main}
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
