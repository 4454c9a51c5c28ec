"""The step and inference as JAX functions, on one device. Nothing here needs TensorFlow."""

import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.config import RunConfig
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch
from tfpipe.estimator.training.update import Controls, Update
from tfpipe.estimator.types import (
    Nest,
    Tensor,
)
from tfpipe.estimator.workers import Workers, own_shard
from tfpipe.frameworks import keras

Values = list[jax.Array]
"""What some variables hold. JAX compiles only pure functions, so these are passed in and returned."""


def connect(config: RunConfig) -> Workers:
    if config.train_distribute is not None or own_shard()[1] > 1:
        raise InputError("train_distribute and TF_CONFIG need the TensorFlow backend; set KERAS_BACKEND=tensorflow.")
    return Workers()


def seed_ops(seed: int) -> None:
    """JAX has no global random state."""


def compile_step(update: Update, workers: Workers) -> "_Step":
    return _Step(update)


class _Step:
    def __init__(self, update: Update) -> None:
        self._update, self._variables = update, update.variables
        self._values: Values | None = None
        self._take_batch = jax.jit(self._take_batch_purely, static_argnums=1, donate_argnums=0)
        self._apply_sums = jax.jit(self._apply_sums_purely, donate_argnums=0)

    def __call__(
        self, structure: BatchStructure, batches: Sequence[list[Tensor]], weights: Sequence[float], controls: Controls
    ) -> np.ndarray:
        # Copies, since the step consumes its buffers and two variables may share one.
        values = self._values or [jax.numpy.copy(variable.value) for variable in self._variables]
        self._values = None
        for leaves, weight in zip(batches, weights, strict=True):
            vector = np.array([*controls, weight], np.float32)
            values, result = self._take_batch(values, structure.with_shapes(()), list(map(np.asarray, leaves)), vector)
        if self._update.settings.accumulate > 1:
            values, result = self._apply_sums(values, vector)
        self._values = values
        return np.asarray(result)

    def sync_variables(self) -> None:
        """Between steps the variables' values are held here, which is quicker than assigning them."""
        for variable, value in zip(self._variables, self._values or (), strict=False):
            variable.assign(value)
        self._values = None

    def _take_batch_purely(
        self, values: Values, structure: BatchStructure, leaves: list[Tensor], vector: Tensor
    ) -> tuple[Values, Tensor]:
        update = self._update
        positions = {id(variable): position for position, variable in enumerate(self._variables)}
        trained_at = [positions[id(weight)] for weight in update.trained]

        def weighted_loss(trained: Values) -> tuple[Tensor, tuple[Values, Tensor]]:
            replaced = list(values)
            for position, value in zip(trained_at, trained, strict=True):
                replaced[position] = value
            batch, share = structure.nest(leaves), vector[-1]
            changed, (loss, figures) = _purely(self._variables, replaced, update.loss, batch, share)
            return loss, (changed, figures)

        gradients, (changed, figures) = jax.grad(weighted_loss, has_aux=True)([values[at] for at in trained_at])
        if update.settings.accumulate == 1:
            return self._apply(changed, [figures, *gradients], vector)
        return _purely(self._variables, changed, update.accumulate, [figures, *gradients])

    def _apply_sums_purely(self, values: Values, vector: Tensor) -> tuple[Values, Tensor]:
        values, sums = _purely(self._variables, values, self._update.take_sums)
        return self._apply(values, sums, vector)

    def _apply(self, values: Values, sums: list[Tensor], vector: Tensor) -> tuple[Values, Tensor]:
        update, purely, controls = self._update, functools.partial(_purely, self._variables), Controls(*vector[:-1])
        values, _ = purely(values, update.set_rate, controls)
        _, result = purely(values, update.measure, sums, controls)

        def apply(values: Values) -> Values:
            return purely(values, update.apply, sums[1:], result[1], controls)[0]

        return jax.lax.cond(result[2] > 0, apply, lambda values: purely(values, update.skip)[0], values), result


def compile_inference(
    function: Callable[[UnpackedBatch], Nest], model: keras.Model, structure: BatchStructure, example: list[Tensor]
) -> Callable[..., Nest]:
    metrics = model.metrics_variables
    variables = [*metrics, *model.variables]

    @jax.jit
    def pure(values: Values, leaves: list[Tensor]) -> tuple[Values, Nest]:
        changed, result = _purely(variables, values, function, structure.nest(leaves))
        return changed[: len(metrics)], result

    def run(*leaves: Tensor) -> Nest:
        changed, result = pure([variable.value for variable in variables], list(map(np.asarray, leaves)))
        for variable, value in zip(metrics, changed, strict=True):
            variable.assign(value)
        return result

    return run


def _purely(
    variables: list[keras.Variable], values: Values, function: Callable[..., Nest], *arguments: object
) -> tuple[Values, Nest]:
    """Runs `function` as if the variables held `values` -> (what they would hold afterwards, its result)."""
    with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True) as scope:
        result = function(*arguments)
    return [scope.get_current_value(variable) for variable in variables], result
