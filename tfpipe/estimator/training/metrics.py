"""The model's own metrics in training. A step gives the state of its batches alone, and the host adds the states up.

So one update serves every span of steps that is reported, and a skipped step counts in none.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.inputs import UnpackedBatch
from tfpipe.estimator.models import forward, without_extra_labels
from tfpipe.estimator.types import Metrics, Nest, Tensor
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

ops = keras.ops


@dataclass(slots=True)
class MetricSums:
    """The metrics' state over some steps. With no arguments, over none."""

    state: np.ndarray | float = 0.0
    compute: Callable[[np.ndarray], dict[str, Tensor]] | None = None

    def __add__(self, later: "MetricSums") -> "MetricSums":
        return MetricSums(self.state + later.state, later.compute)

    def results(self) -> Metrics:
        values = self.compute(np.asarray(self.state, np.float32)) if self.compute else {}
        return {name: np.asarray(value).tolist() for name, value in values.items()}


class TrainingMetrics:
    """The compiled metrics, each output's loss, and the metrics that layers keep, with their state as one vector."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._metrics = keras_internals.metrics_beside_the_loss(model)
        self._variables = [variable for metric in self._metrics for variable in metric.variables]
        self._sizes = [math.prod(variable.shape) for variable in self._variables]
        self.size = sum(self._sizes)

    def reset(self) -> None:
        for metric in self._metrics:
            metric.reset_state()

    def state_after(self, batch: UnpackedBatch, predictions: Nest) -> Tensor:
        """Follows `reset`, the forward pass and the loss."""
        if not self.size:
            return ops.zeros((0,), "float32")
        x, y, sample_weight = batch
        predictions = keras.tree.map_structure(ops.stop_gradient, predictions, none_is_leaf=False)
        # Keras weighs these by the batch's size only where that is static.
        for tracker in keras_internals.output_loss_trackers(self._model):
            loss = tracker.result()
            tracker.reset_state()
            tracker.update_state(loss, sample_weight=ops.shape(keras.tree.flatten(predictions)[0])[0])
        self._model.compute_metrics(x, y, predictions, sample_weight=sample_weight)
        return self._state()

    def adds_up(self, batch: UnpackedBatch) -> np.ndarray:
        """For each number of the state, whether a batch that is seen twice doubles it. A running maximum does not."""
        if not self.size or not keras_internals.has_custom_metrics(self._model):
            return np.ones(self.size, bool)
        x, y, sample_weight = without_extra_labels(self._model, batch)
        states = []
        with keras.StatelessScope():
            self.reset()
            for _ in range(2):
                self._model.compute_metrics(x, y, forward(self._model, x, training=False), sample_weight=sample_weight)
                states.append(np.asarray(self._state()))
        doubles = np.isclose(states[1], 2 * states[0], rtol=1e-3, equal_nan=True)
        paths = np.repeat([variable.path for variable in self._variables], self._sizes)
        for path in np.unique(paths[~doubles]):
            _logger.warning("%s is no sum over batches, so its metric has a value only in evaluations", path)
        return doubles

    def _state(self) -> Tensor:
        parts = (ops.cast(ops.copy(variable.value), "float32") for variable in self._variables)
        return ops.concatenate([ops.reshape(part, (-1,)) for part in parts])

    def results(self, batch: UnpackedBatch) -> dict[str, Tensor]:
        """Of the state that stands in the place of the batch's `x`."""
        parts = ops.split(batch[0], np.cumsum(self._sizes)[:-1].tolist()) if len(self._sizes) > 1 else [batch[0]]
        values = [
            (variable, ops.cast(ops.reshape(part, variable.shape), variable.dtype))
            for variable, part in zip(self._variables, parts, strict=True)
        ]
        results: dict[str, Tensor] = {}
        with keras.StatelessScope(values):
            for metric in self._metrics:
                result = metric.result()
                results |= result if isinstance(result, dict) else {metric.name: result}
        return results
