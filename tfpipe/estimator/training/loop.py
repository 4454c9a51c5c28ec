"""The training loop: steps, with evaluations at fixed steps and checkpoints between them."""

import contextlib
import dataclasses
import logging
import math
import time
import uuid
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfpipe._common.progress import doing
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import Arrays, Checkpoint, State, save_checkpoint
from tfpipe.estimator.config import EvalSpec, RunConfig, TrainSpec
from tfpipe.estimator.hooks import Run
from tfpipe.estimator.models import describe_inputs
from tfpipe.estimator.training.callbacks import Callbacks, split_hooks
from tfpipe.estimator.training.evaluator import Evaluator
from tfpipe.estimator.training.model_pair import ModelPair
from tfpipe.estimator.training.monitor import Monitor
from tfpipe.estimator.training.signals import HeldSignal, leave
from tfpipe.estimator.training.step_input import StepBatches, StepInput
from tfpipe.estimator.training.trainer import StepResult, Trainer
from tfpipe.estimator.types import Json, Metrics, Nest, Params
from tfpipe.estimator.workers import TrainingError, Workers
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

_STOP_REQUESTED = -1
"""Every other reason to stop is a signal's number."""


@dataclass(frozen=True)
class Job:
    """What all calls of one Estimator share."""

    model_dir: Path
    config: RunConfig
    params: Params
    identity: dict[str, Json]
    workers: Workers
    models: ModelPair


class Loop:
    """One call to train. It alone moves the run's `State` on; the other parts are given it to read."""

    def __init__(
        self, job: Job, checkpoint: Checkpoint | None, train_spec: TrainSpec, eval_spec: EvalSpec | None
    ) -> None:
        self._job, self._train_spec, self._eval_spec = job, train_spec, eval_spec
        self._hooks, callbacks = split_hooks(train_spec.hooks)
        self._evaluation_hooks, more = split_hooks(eval_spec.hooks if eval_spec else None)
        self._keras_callbacks = [*callbacks, *(callback for callback in more if callback not in callbacks)]
        self._callbacks: Callbacks | None = None
        self._state = checkpoint.state if checkpoint else State(run_id=uuid.uuid4().hex)
        self._update_state(identity=self._state.identity | job.identity)
        if eval_spec and eval_spec.name != self._state.evaluation_name:
            self._update_state(evaluation_name=eval_spec.name, evaluations=[])
        self._run = Run(
            model_dir=job.model_dir,
            max_steps=train_spec.max_steps,
            is_chief=job.workers.is_chief,
            is_evaluated=eval_spec is not None,
            predict=self._predict,
            write_image=self._write_image,
            write_scalar=self._write_scalar,
            _lend_model=self._lend_model,
            step=self._state.step,
            evaluations=list(self._state.evaluations),
        )
        self._monitor = Monitor(job.model_dir, job.config, train_spec.max_steps, eval_spec, job.workers.is_chief)
        self._signal = HeldSignal()
        # The variables are in the checkpoint until the first batch is there to build the trainer for.
        self._checkpoint = checkpoint
        self._trainer: Trainer | None = None
        self._finished_model: keras.Model | None = None
        self._evaluated_weights: Checkpoint | None = None
        self._evaluated_step: int | None = None
        self._evaluated_at = -math.inf
        self._started_at = self._saved_at = time.monotonic()
        self._has_checkpoint = checkpoint is not None
        self._has_unsaved_work = False
        self._input_ended = False

    def run(self) -> tuple[Metrics, list[Path | None]]:
        """-> (the last evaluation, each exporter's export of it). The caller holds the folder's lock."""
        with self._signal.holding(), self._monitor.showing(self._state), doing("training"):
            try:
                self._train()
                result = self._finish()
            except BaseException:
                if self._has_unsaved_work:
                    self._save()
                    if self._job.workers.is_chief:
                        _logger.info("saved step %d; the same call resumes from it", self._state.step)
                raise
        for hook in self._hooks:
            hook.end(self._run)
        if self._signal.number:
            leave(self._signal.number)
        return result

    def steps(self, before_first: Callable[[], None]) -> Generator[tuple[StepBatches, StepResult]]:
        """Takes steps until `max_steps`, the input's end or a stop, and writes nothing. Close it to close the input.

        `before_first` is called once the model is built, with its starting weights. A call that has nothing left to do
        opens no input and builds no model.
        """
        job, max_steps = self._job, self._train_spec.max_steps
        with StepInput(self._train_spec, job.params, job.config, job.workers, self._state) as step_input:
            # An interrupted call may have taken its last step, and still owe its callbacks their end.
            has_work = max_steps is None or self._state.step < max_steps + (not self._state.is_finished)
            if has_work and (structure := step_input.open()):
                self._trainer = job.models.trainer(structure, self._checkpoint)
                self._update_state(inputs=describe_inputs(structure))
            before_first()
            while max_steps is None or self._state.step < max_steps:
                own_reason = self._signal.number or (_STOP_REQUESTED if self._run.stop_requested else 0)
                batches = step_input.next(own_reason)
                if batches is None or self._trainer is None:
                    if signals := [reason for reason in step_input.stop_reasons if reason != _STOP_REQUESTED]:
                        leave(signals[0])
                    self._input_ended = not step_input.stop_reasons
                    return
                if self._callbacks:
                    self._callbacks.before_step()
                # An error inside the step may leave the variables half updated.
                self._has_unsaved_work = False
                result = self._trainer.step(self._state, batches, max_steps)
                self._record_step(batches, result)
                yield batches, result

    def request_stop(self) -> None:
        self._run.request_stop()

    def snapshot(self, *groups: str) -> Checkpoint:
        """The run as it stands, with all its variables or only some groups of them."""
        if self._trainer:
            arrays = self._trainer.read(*groups) | (self._callbacks.arrays() if self._callbacks and not groups else {})
            return Checkpoint(self._job.model_dir, self._state, arrays, self._trainer.names)
        if self._checkpoint:
            return dataclasses.replace(self._checkpoint, state=self._state)
        raise InputError("there is no trained model before the first step.")

    def _update_state(self, **changes: Json) -> None:
        self._state = dataclasses.replace(self._state, **changes)

    def _record_step(self, batches: StepBatches, result: StepResult) -> None:
        state, structure = self._state, batches.structure
        if (state.layout, state.shapes) != (structure.description, structure.shapes):
            self._update_state(layout=structure.description, shapes=structure.shapes, inputs=describe_inputs(structure))
        self._update_state(
            step=state.step + 1,
            is_finished=False,
            skipped_steps=state.skipped_steps + (not result.is_finite),
            skipped_in_a_row=0 if result.is_finite else state.skipped_in_a_row + 1,
            loss_scale=result.next_loss_scale,
            steps_at_this_scale=result.steps_at_this_scale,
            **batches.position_after._asdict(),
        )
        self._run.step, self._run.loss = self._state.step, result.loss

    def _train(self) -> None:
        step, max_steps = self._state.step, self._train_spec.max_steps
        if max_steps and step >= max_steps:
            _logger.info("%s has reached step %d: nothing is left to train", self._job.model_dir, step)
        elif step:
            _logger.info("resuming from step %d", step)
        elif max_steps:
            _logger.info("training for %d steps", max_steps)
        with contextlib.closing(self.steps(before_first=self._begin)) as steps:
            for batches, result in steps:
                self._after_step(batches, result)

    def _begin(self) -> None:
        state, spec = self._state, self._eval_spec
        if self._trainer:
            saved: Arrays = self._checkpoint.arrays if self._checkpoint else {}
            self._checkpoint = None
            if self._keras_callbacks:
                self._callbacks = Callbacks(self._keras_callbacks, self._run, self._trainer)
                self._callbacks.begin(saved, not state.is_finished, spec.every_steps if spec else None)
        for hook in self._hooks:
            hook.begin(self._run)
        if spec and state.step not in (metrics["global_step"] for metrics in state.evaluations):
            if state.step:
                # The last call may have ended between a step and its evaluation.
                self._evaluate_if_due()
            elif spec.at_start:
                self._evaluate(spec)

    def _after_step(self, batches: StepBatches, result: StepResult) -> None:
        state, config = self._state, self._job.config
        self._monitor.after_step(state, batches, result)
        if state.skipped_in_a_row >= config.step.max_bad_steps:
            raise self._not_finite()
        is_power_of_two = state.skipped_steps.bit_count() == 1
        if not result.is_finite and is_power_of_two:
            _logger.warning("step %d was not finite and was skipped (%d so far)", state.step, state.skipped_steps)
        self._has_unsaved_work = True
        if self._callbacks:
            self._callbacks.after_step(result, batches.all_rows)
        for hook in self._hooks:
            hook.after_step(self._run)
        was_evaluated = self._evaluate_if_due()
        is_due = was_evaluated or config.checkpoint_is_due(state.step, time.monotonic() - self._saved_at)
        # While steps are being skipped, a checkpoint would only push a better one out.
        if (is_due or self._run.checkpoint_requested) and not state.skipped_in_a_row:
            self._save()

    def _finish(self) -> tuple[Metrics, list[Path | None]]:
        step, max_steps = self._state.step, self._train_spec.max_steps
        if not step:
            raise InputError("training was stopped before its first step, so there is no model.")
        if self._state.skipped_steps == step:
            self._has_unsaved_work = False
            raise self._not_finite()
        if self._input_ended and max_steps:
            _logger.warning("the input ended at step %d of %d; repeat it to train on", step, max_steps)
        if self._eval_spec and self._evaluated_step != step:
            self._evaluate(self._eval_spec)
        self._end_callbacks()
        metrics, exports = {}, []
        if self._eval_spec:
            metrics = dict(self._state.evaluations[-1])
            exports = self._export(self._eval_spec, metrics, is_final=True)
        self._monitor.finish(self._state)
        # A call that the run has outgrown, as a script's first phase, must not pass a later one off as finished.
        is_finished = self._state.is_finished or not max_steps or step <= max_steps
        if self._has_unsaved_work or is_finished != self._state.is_finished or self._input_ended:
            self._update_state(is_finished=is_finished, position=0 if self._input_ended else self._state.position)
            self._save()
        # No worker goes on to read the folder before the chief has written it.
        self._job.workers.gather(None)
        return metrics, exports

    def _end_callbacks(self) -> None:
        """Weights that one of them puts back are what the run ends with: they are evaluated, exported and saved."""
        has_changed = self._callbacks is not None and self._callbacks.end()
        if any(self._job.workers.gather(has_changed)) and self._trainer:
            self._trainer.restart_averages()
            self._evaluated_weights, self._has_unsaved_work = None, True
            if self._eval_spec:
                self._evaluate(self._eval_spec)

    def _evaluate_if_due(self) -> bool:
        spec = self._eval_spec
        if spec is None or (spec.every_steps and self._state.step % spec.every_steps):
            return False
        if spec.throttle_secs or spec.start_delay_secs or not spec.every_steps:
            now, spacing_secs = time.monotonic(), 0 if spec.every_steps else self._job.config.checkpoint_secs
            earliest = max(
                self._started_at + max(spec.start_delay_secs, spacing_secs),
                self._evaluated_at + max(spec.throttle_secs, spacing_secs),
            )
            # The chief's clock decides for all.
            if self._job.workers.gather(now < earliest)[0]:
                return False
        self._evaluate(spec)
        return True

    @doing("evaluating")
    def _evaluate(self, spec: EvalSpec) -> None:
        step, workers = self._state.step, self._job.workers
        # The evaluation's hooks are shown its batches' losses for the while.
        step_loss = self._run.loss
        for hook in self._evaluation_hooks:
            hook.begin(self._run)
        if self._callbacks:
            self._callbacks.before_evaluation()
        metrics = self._evaluator().evaluate(
            spec, self._job.params, workers, lambda: bool(self._signal.number), self._after_evaluated_batch
        )
        self._run.loss = step_loss
        if metrics is None:
            leave(max(workers.gather(self._signal.number)))
        metrics["global_step"] = step
        # Exports come before the checkpoint that records the evaluation, so a kill between them loses none.
        self._export(spec, metrics, is_final=False)
        self._evaluated_step, self._evaluated_at = step, time.monotonic()
        if self._state.evaluations[-1:] != [metrics]:
            self._record_evaluation(metrics)
        for hook in self._evaluation_hooks:
            hook.after_evaluation(self._run, dict(metrics))
            hook.end(self._run)

    def _after_evaluated_batch(self, loss: float) -> None:
        self._run.loss = loss
        for hook in self._evaluation_hooks:
            hook.after_step(self._run)

    def _record_evaluation(self, metrics: Metrics) -> None:
        earlier = [old for old in self._state.evaluations if old["global_step"] < metrics["global_step"]]
        self._update_state(evaluations=[*earlier, metrics])
        self._run.evaluations = list(self._state.evaluations)
        self._has_unsaved_work = True
        self._monitor.after_evaluation(metrics)
        if self._callbacks:
            self._callbacks.after_evaluation(metrics)
        for hook in self._hooks:
            hook.after_evaluation(self._run, dict(metrics))

    @doing("exporting")
    def _export(self, spec: EvalSpec, metrics: Metrics, is_final: bool) -> list[Path | None]:
        exporters = spec.all_exporters if self._job.workers.is_chief else []
        # An export with no checkpoint beside it would be taken for an earlier run's.
        if exporters and not self._has_checkpoint:
            self._save()
        model = self._evaluator().model
        return [exporter.export(self._job.model_dir, model, self._state, metrics, is_final) for exporter in exporters]

    def _predict(self, x: Nest) -> Nest:
        return next(self._evaluator().predict([(x,)]))

    def _write_image(self, tag: str, pixels: np.ndarray) -> None:
        self._monitor.write_image(self._state.step, tag, pixels)

    def _write_scalar(self, tag: str, value: float) -> None:
        self._monitor.write_scalar(self._state.step, tag, value)

    def _lend_model(self) -> keras.Model:
        if self._trainer:
            self._evaluated_weights = None  # The hook may change them.
            return self._trainer.lend_model()
        self._finished_model = self._finished_model or self._job.models.new_model(self.snapshot())
        return self._finished_model

    def _evaluator(self) -> Evaluator:
        if self._evaluated_weights is None or self._evaluated_weights.state.step != self._state.step:
            self._evaluated_weights = self.snapshot("weights/", "average/")
        return self._job.models.evaluator(self._evaluated_weights)

    def _save(self) -> None:
        if self._job.workers.is_chief:
            save_checkpoint(self._job.model_dir, self.snapshot(), self._job.config.keep_checkpoint_max)
        self._has_unsaved_work = self._run.checkpoint_requested = False
        self._has_checkpoint = True
        self._saved_at = time.monotonic()

    def _not_finite(self) -> TrainingError:
        return TrainingError(
            f"the loss or its gradients were not finite for the {self._state.skipped_in_a_row} steps up to step "
            f"{self._state.step}. Earlier checkpoints are kept. Check the data, or lower the learning rate."
        )
