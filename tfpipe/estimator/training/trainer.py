"""The host's side of a training step: each batch's share, the schedule, the loss scale and bad steps."""

from typing import NamedTuple

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.backends.backend import backend
from tfpipe.estimator.checkpoints import Arrays, Checkpoint, State
from tfpipe.estimator.config import RunConfig
from tfpipe.estimator.inputs import BatchStructure
from tfpipe.estimator.models import assign_variables, read_variables
from tfpipe.estimator.training.metrics import MetricSums
from tfpipe.estimator.training.step_input import StepBatches
from tfpipe.estimator.training.update import Controls, Update
from tfpipe.estimator.variable_names import matched_arrays
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras

_STEPS_BEFORE_DOUBLING_THE_SCALE = 2000
_NOISE_DECAY = 0.55  # of its variance, as in Neelakantan et al., 2015
_AVERAGE_WARMUP_STEPS = 10


class StepResult(NamedTuple):
    loss: float
    gradient_norm: float
    learning_rate: float | None
    is_finite: bool
    next_loss_scale: float
    steps_at_this_scale: int
    metrics: MetricSums


class Trainer:
    """The model in training, with its compiled step. It outlives a call to `train`, so nothing is traced twice."""

    def __init__(
        self, model: keras.Model, structure: BatchStructure, config: RunConfig, workers: Workers, seed: int
    ) -> None:
        self._schedule, self._settings = config.schedule, config.step
        keras_internals.check_saved_state()
        with workers.scope():
            self._update = Update(model, structure, config.step, seed)
        self.names = self._update.names
        self._step = backend().compile_step(self._update, workers)
        self._compute_metrics = None
        if size := self._update.metrics.size:
            state = np.zeros(size, np.float32)
            as_batch = BatchStructure.of((state, None, None))
            self._compute_metrics = backend().compile_inference(self._update.metrics.results, model, as_batch, [state])
        self._scales_loss = any(layer.compute_dtype == "float16" for layer in keras_internals.all_layers(model))
        self._rate = float(self._update.optimizer.learning_rate.numpy()) if self._update.has_fixed_rate else None
        if self._rate is None and self._schedule:
            raise InputError("both the optimizer and the RunConfig have a learning-rate schedule; keep one.")

    def step(self, state: State, batches: StepBatches, max_steps: int | None) -> StepResult:
        rate = self._rate
        if rate and self._schedule and max_steps:
            rate *= self._schedule.factor(state.step, max_steps, state.evaluations)
        updates = state.step - state.skipped_steps
        controls = Controls(
            learning_rate=rate or 0.0,
            loss_scale=state.loss_scale if self._scales_loss else 1.0,
            # A short memory at first, or the average would long be mostly the initial weights.
            average_decay=min(self._update.average_decay, updates / (updates + _AVERAGE_WARMUP_STEPS)),
            noise=self._settings.gradient_noise / (1 + updates) ** (_NOISE_DECAY / 2),
        )
        weights = [rows / batches.all_rows * controls.loss_scale for rows in batches.rows]
        measured = self._step(batches.structure, batches.batches, weights, controls)
        loss, norm, is_finite = measured[:3].tolist()
        scale, steps_at_scale = state.loss_scale, state.steps_at_this_scale
        if self._scales_loss:
            scale, steps_at_scale = _adapted_loss_scale(scale, steps_at_scale + 1, is_finite)
        return StepResult(loss, norm, rate, bool(is_finite), scale, steps_at_scale, self.metric_sums(measured[3:]))

    def metric_sums(self, state: np.ndarray) -> MetricSums:
        return MetricSums(state.astype(np.float64), self._compute_metrics)

    def read(self, *groups: str) -> Arrays:
        """The variables that a checkpoint holds, or only some groups of them."""
        self._step.sync_variables()
        variables = self._update.saved_variables
        if groups:
            variables = {name: variable for name, variable in variables.items() if name.startswith(groups)}
        return read_variables(variables)

    def restore(self, checkpoint: Checkpoint) -> None:
        self._step.sync_variables()
        variables, arrays = self._update.saved_variables, matched_arrays(checkpoint, self.names)
        # Averaging may have been turned on since; it then starts from the weights.
        averages = [name for name in variables if name.startswith("average/")]
        wanted = {name: array for name, array in arrays.items() if not name.startswith("average/")}
        for name in averages:
            if (array := arrays.get(name, arrays.get(name.replace("average/", "weights/")))) is not None:
                wanted[name] = array
        assign_variables(variables, wanted, checkpoint.path)
        self._update.start_afresh()


def _adapted_loss_scale(scale: float, steps_at_scale: int, is_finite: bool) -> tuple[float, int]:
    if not is_finite:
        return max(scale / 2, 1.0), 0
    if steps_at_scale >= _STEPS_BEFORE_DOUBLING_THE_SCALE:
        return scale * 2, 0
    return scale, steps_at_scale
