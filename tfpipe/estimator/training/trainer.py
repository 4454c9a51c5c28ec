"""The host's side of a training step: each batch's share, the schedule, the loss scale and bad steps."""

import contextlib
import logging
from collections.abc import Iterator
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
from tfpipe.estimator.variable_names import matched_arrays, trains_other_weights
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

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


class _Rate(NamedTuple):
    """The optimizer holds `base` times `factor`."""

    declared: float  # by `model_fn`
    base: float  # the same, until a hook changes the rate
    factor: float  # the schedule's, at the last step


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
        self._adds_up: np.ndarray | None = None
        if size := self._update.metrics.size:
            state = np.zeros(size, np.float32)
            as_batch = BatchStructure.of((state, None, None))
            self._compute_metrics = backend().compile_inference(self._update.metrics.results, model, as_batch, [state])
        self._scales_loss = any(layer.compute_dtype == "float16" for layer in keras_internals.all_layers(model))
        self._is_lent = False
        self._rate: _Rate | None = None
        if self._update.has_fixed_rate:
            declared = float(self._update.optimizer.learning_rate.numpy())
            self._rate = _Rate(declared, declared, 1.0)
        if self._rate is None and self._schedule:
            raise InputError("both the optimizer and the RunConfig have a learning-rate schedule; keep one.")

    def step(self, state: State, batches: StepBatches, max_steps: int | None) -> StepResult:
        self._take_over_a_hooks_rate()
        if self._rate and self._schedule and max_steps:
            self._rate = self._rate._replace(factor=self._schedule.factor(state.step, max_steps, state.evaluations))
        rate = self._rate.base * self._rate.factor if self._rate else None
        if self._adds_up is None:
            self._adds_up = self._update.metrics.adds_up(batches.structure.nest(batches.batches[0]))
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
        if self._is_lent:
            self._step.sync_variables()
        loss, norm, is_finite = measured[:3].tolist()
        scale, steps_at_scale = state.loss_scale, state.steps_at_this_scale
        if self._scales_loss:
            scale, steps_at_scale = _adapted_loss_scale(scale, steps_at_scale + 1, is_finite)
        metrics = self.metric_sums(np.where(self._adds_up, measured[3:], np.nan))
        return StepResult(loss, norm, rate, bool(is_finite), scale, steps_at_scale, metrics)

    def metric_sums(self, state: np.ndarray) -> MetricSums:
        return MetricSums(state.astype(np.float64), self._compute_metrics)

    def lend_model(self) -> keras.Model:
        """The borrower may keep it, so from now on its variables are current between steps."""
        self._is_lent = True
        self._step.sync_variables()
        return self._update.model

    @contextlib.contextmanager
    def keeping_the_rate(self) -> Iterator[None]:
        self._take_over_a_hooks_rate()
        yield
        self._show_rate()

    @contextlib.contextmanager
    def averages_in_place(self) -> Iterator[None]:
        """The lent model holds its averaged weights for the while."""
        averaged = self._update.averaged
        kept = [weight.numpy() for weight, _ in averaged]
        for weight, average in averaged:
            weight.assign(average.numpy())
        try:
            yield
        finally:
            for (weight, _), value in zip(averaged, kept, strict=True):
                weight.assign(value)

    def restart_averages(self) -> None:
        for weight, average in self._update.averaged:
            average.assign(weight.numpy())

    def read(self, *groups: str) -> Arrays:
        """The variables that a checkpoint holds, or only some groups of them."""
        self._step.sync_variables()
        variables = self._update.saved_variables
        if groups:
            variables = {name: variable for name, variable in variables.items() if name.startswith(groups)}
        self._take_over_a_hooks_rate()
        return read_variables(variables) | ({"rate": np.array(self._rate)} if self._rate and not groups else {})

    def restore(self, checkpoint: Checkpoint) -> None:
        self._step.sync_variables()
        variables, arrays = self._update.saved_variables, matched_arrays(checkpoint, self.names)
        has_new_optimizer = trains_other_weights(checkpoint, self.names)
        if has_new_optimizer:
            # Empty slots beside a late step count would make Adam's first steps several times too long.
            variables = {name: variable for name, variable in variables.items() if not name.startswith("optimizer/")}
        # Averaging may have been turned on since; it then starts from the weights.
        averages = [name for name in variables if name.startswith("average/")]
        wanted = {name: array for name, array in arrays.items() if not name.startswith("average/")}
        for name in averages:
            if (array := arrays.get(name, arrays.get(name.replace("average/", "weights/")))) is not None:
                wanted[name] = array
        assign_variables(variables, wanted, checkpoint.path)
        self._update.start_afresh()
        self._is_lent = False
        if has_new_optimizer:
            _logger.info("other layers are frozen than in the checkpoint, so the optimizer starts afresh")
        elif self._rate:
            # A hook's rate holds until `model_fn` declares another.
            declared, saved = self._rate.declared, checkpoint.arrays.get("rate")
            is_same = saved is not None and saved[0] == declared
            self._rate = _Rate(*checkpoint.arrays["rate"].tolist()) if is_same else _Rate(declared, declared, 1.0)
            self._show_rate()

    def _show_rate(self) -> None:
        if self._rate:
            self._update.optimizer.learning_rate = self._rate.base * self._rate.factor

    def _take_over_a_hooks_rate(self) -> None:
        if self._is_lent and self._rate and self._rate.factor:
            shown = self._update.optimizer.learning_rate.numpy()
            if shown != np.float32(self._rate.base * self._rate.factor):
                self._rate = self._rate._replace(base=float(shown) / self._rate.factor)


def _adapted_loss_scale(scale: float, steps_at_scale: int, is_finite: bool) -> tuple[float, int]:
    if not is_finite:
        return max(scale / 2, 1.0), 0
    if steps_at_scale >= _STEPS_BEFORE_DOUBLING_THE_SCALE:
        return scale * 2, 0
    return scale, steps_at_scale
