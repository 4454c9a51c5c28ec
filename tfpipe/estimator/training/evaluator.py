"""Evaluation and prediction, on a float32 copy of the model. Each worker takes its own part; they meet at the end."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.backends.backend import backend
from tfpipe.estimator.config import EvalSpec
from tfpipe.estimator.inputs import (
    BatchStructure,
    Input,
    UnpackedBatch,
    count_rows,
    is_ragged,
    is_sparse,
    shapes_of,
    to_numpy,
    unpack,
    widen,
)
from tfpipe.estimator.models import forward, without_extra_labels
from tfpipe.estimator.types import (
    Counts,
    Json,
    Metrics,
    Nest,
    Params,
    Tensor,
)
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras


class _WorkerSums(NamedTuple):
    """One worker's part of an evaluation, as JSON values."""

    was_called_off: bool
    rows: int
    losses: Metrics  # each weighted by its batch's rows
    counts: Metrics
    metric_states: list[Json] | None  # the variables of Keras's metrics; None with no rows


class Evaluator:
    def __init__(self, model: keras.Model) -> None:
        self.model = model
        self._functions: dict[tuple[str, BatchStructure], Callable[..., Nest]] = {}

    def predict(self, batches: Iterable[Nest]) -> Iterator[Nest]:
        inputs = ((unpack(batch)[0], None, None) for batch in batches)
        return (to_numpy(predictions) for _, _, predictions in self._run(self._predict, inputs))

    def evaluate(
        self,
        spec: EvalSpec,
        params: Params,
        workers: Workers,
        is_called_off: Callable[[], bool] = lambda: False,
        after_batch: Callable[[float], None] = lambda loss: None,
    ) -> Metrics | None:
        """None if any worker called it off. `after_batch` is given each batch's loss."""

        def wanted(items: Iterable[Nest]) -> Iterator[Nest]:
            return itertools.takewhile(lambda _: not is_called_off(), itertools.islice(items, spec.steps))

        self.model.reset_metrics()
        counts: dict[str, Tensor] = {}
        losses: dict[str, Tensor] = {}
        rows = 0
        if spec.input_fn:
            with Input(spec.input_fn, params, workers.shard) as source:
                real = filter(None, (_without_padding(unpack(batch)) for batch in wanted(source)))
                for batch, batch_rows, (batch_losses, predictions) in self._run(self._test, real):
                    rows += batch_rows
                    _add(losses, {name: float(loss) * batch_rows for name, loss in batch_losses.items()})
                    if spec.metric_fn:
                        _add(counts, spec.metric_fn(to_numpy(predictions), to_numpy(batch[1])))
                    after_batch(float(batch_losses["loss"]))
        if spec.count_fn:
            for more in wanted(spec.count_fn(self.model, workers.shard)):
                _add(counts, more)
        states = [variable.numpy().tolist() for variable in self.model.metrics_variables] if rows else None
        own = _WorkerSums(is_called_off(), rows, _plain(losses), _plain(counts), states)
        parts = [_WorkerSums(*part) for part in workers.gather(own)]
        return None if any(part.was_called_off for part in parts) else self._combine(spec, workers, parts)

    def _combine(self, spec: EvalSpec, workers: Workers, parts: list[_WorkerSums]) -> Metrics:
        rows = sum(part.rows for part in parts)
        if not rows and not any(part.counts for part in parts):
            raise InputError("the evaluation input is empty, or all its weights are 0; check its files and filters.")
        sums: dict[str, Tensor] = {}
        mean_losses: dict[str, Tensor] = {}
        for part in parts:
            _add(sums, part.counts)
            _add(mean_losses, {name: loss / rows for name, loss in part.losses.items()})
        # A worker that had no batch has not built its metrics, so the first that had one computes them for all.
        first = next((worker for worker, part in enumerate(parts) if part.rows), 0)
        states = [part.metric_states for part in parts if part.metric_states is not None]
        own = self._keras_metrics(states) if rows and workers.shard[0] == first else {}
        keras_metrics = workers.gather(own)[first]
        return _plain({**keras_metrics, **(spec.summarize_fn(sums) if spec.summarize_fn else sums), **mean_losses})

    def _keras_metrics(self, states: list[list[Json]]) -> Metrics:
        for variable, *values in zip(self.model.metrics_variables, *states, strict=True):
            variable.assign(np.sum(values, axis=0).astype(variable.dtype))
        return _plain(self.model.get_metrics_result())

    def _run(
        self, function: Callable[[UnpackedBatch], Nest], batches: Iterable[UnpackedBatch]
    ) -> Iterator[tuple[UnpackedBatch, int, Nest]]:
        # Every pass widens its shapes afresh, so its result does not depend on what ran before it.
        structure = None
        for batch in batches:
            structure = structure or BatchStructure.of(batch)
            leaves = structure.flatten(batch)
            structure = structure.with_shapes(widen(structure.shapes, shapes_of(leaves)))
            key = (function.__name__, structure)
            if key not in self._functions:
                if function == self._test:
                    self.model.optimizer = None  # or Keras would build its slots too
                    keras_internals.build_losses_and_metrics(
                        self.model, without_extra_labels(self.model, structure.symbolic())
                    )
                self._functions[key] = backend().compile_inference(function, self.model, structure, leaves)
            yield batch, count_rows(leaves), self._functions[key](*leaves)

    def _predict(self, batch: UnpackedBatch) -> Nest:
        return forward(self.model, batch[0], training=False)

    def _test(self, batch: UnpackedBatch) -> tuple[dict[str, Tensor], Nest]:
        x, y, sample_weight = batch = without_extra_labels(self.model, batch)
        predictions = self._predict(batch)
        # Keras weighs these by the batch's size only where that is static, so they are read for each batch.
        trackers = keras_internals.output_loss_trackers(self.model)
        for tracker in trackers:
            tracker.reset_state()
        loss = keras_internals.compute_loss(self.model, batch, predictions, training=False)
        self.model.compute_metrics(x, y, predictions, sample_weight=sample_weight)
        return {"loss": loss, **{tracker.name: tracker.result() for tracker in trackers}}, predictions


def _without_padding(batch: UnpackedBatch) -> UnpackedBatch | None:
    """Cuts the rows of weight 0 off, so that no loss or metric need know about them. None if no row is left."""
    if batch[2] is None:
        return batch
    weights = [np.asarray(weight) for weight in keras.tree.flatten(batch[2]) if weight is not None]
    is_real = np.any([weight.any(axis=tuple(range(1, weight.ndim))) for weight in weights], axis=0)
    if not is_real.any():
        return None
    if is_real.all():
        return batch
    x, y, sample_weight = batch
    y = {key: _select_label(y[key], is_real) for key in y} if isinstance(y, dict) else _select(y, is_real)
    return _select(x, is_real), y, _select(sample_weight, is_real)


def _select(arrays: Nest, rows: np.ndarray) -> Nest:
    def select(array: Tensor) -> Tensor:
        if is_ragged(array) or is_sparse(array):
            raise InputError("rows of weight 0 cannot be cut out of a ragged or sparse input; leave them out of it.")
        return np.asarray(array)[rows]

    return keras.tree.map_structure(select, arrays, none_is_leaf=False)


def _select_label(label: Nest, rows: np.ndarray) -> Nest:
    label = to_numpy(label)
    return list(itertools.compress(label, rows)) if isinstance(label, list) else _select(label, rows)


def _add(sums: dict[str, Tensor], counts: Counts) -> None:
    if not isinstance(counts, Mapping):
        raise InputError(f"metric_fn or count_fn gave a {type(counts).__name__}; counts must come as a dict.")
    for name, count in counts.items():
        count = np.asarray(count)
        sums[name] = sums.get(name, 0) + count.astype(np.int64 if count.dtype.kind in "biu" else np.float64)


def _plain(metrics: Mapping[str, Tensor]) -> Metrics:
    return {name: np.asarray(value).tolist() for name, value in metrics.items()}
