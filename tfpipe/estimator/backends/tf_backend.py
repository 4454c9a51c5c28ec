"""The step and inference as TensorFlow functions, on one device or under a strategy."""

import contextlib
import functools
from collections.abc import Callable, Sequence

import numpy as np

from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.backends.tf_strategy import Strategy
from tfpipe.estimator.backends.tf_strategy import connect as connect
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch
from tfpipe.estimator.training.update import Controls, Update
from tfpipe.estimator.types import Nest, Tensor
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras, tf

_CONTROLS = len(Controls._fields)
_TENSOR_TYPES = (tf.Tensor, tf.RaggedTensor, tf.SparseTensor)


def seed_ops(seed: int) -> None:
    """So that a `Dataset.shuffle` with no seed of its own repeats its order on resume."""
    tf.random.set_seed(seed)


def compile_step(update: Update, workers: Workers) -> "_Step":
    if isinstance(workers, Strategy) and workers.strategy.num_replicas_in_sync > 1:
        with workers.watched():
            keras_internals.check_replica_scaling(workers.strategy)
    return _Step(update, workers)


class _Step:
    def __init__(self, update: Update, workers: Workers) -> None:
        self._update, self._replicas = update, workers.local_replicas
        self._strategy = workers.strategy if isinstance(workers, Strategy) else tf.distribute.get_strategy()
        self._watched = workers.watched if isinstance(workers, Strategy) else contextlib.nullcontext
        self._is_alone = not isinstance(workers, Strategy)
        # The controls, and then each replica's share of the loss.
        self._vector = tf.TensorSpec([_CONTROLS + self._replicas])
        self._functions: dict[BatchStructure, Callable[..., Nest]] = {}

    def __call__(
        self, structure: BatchStructure, batches: Sequence[list[Tensor]], weights: Sequence[float], controls: Controls
    ) -> np.ndarray:
        with self._watched():
            if structure not in self._functions:
                self._functions[structure] = self._compile(structure, batches[0])
            for start in range(0, len(batches), self._replicas):
                turn = slice(start, start + self._replicas)
                vector = np.array([*controls, *weights[turn]], np.float32)
                result = self._functions[structure](vector, *(leaf for batch in batches[turn] for leaf in batch))
            return np.asarray(result if self._update.settings.accumulate == 1 else self._apply_sums(vector))

    def sync_variables(self) -> None:
        """The variables are always current here."""

    def _compile(self, structure: BatchStructure, example: list[Tensor]) -> Callable[..., Nest]:
        def step(vector: Tensor, *leaves: Tensor) -> Tensor:
            def for_replica(context: tf.distribute.experimental.ValueContext) -> tuple[Sequence[Tensor], Tensor]:
                replica = context.replica_id_in_sync_group % self._replicas
                return leaves[replica * len(example) : (replica + 1) * len(example)], vector[_CONTROLS + replica]

            def differentiate(own_leaves: Sequence[Tensor], weight: Tensor) -> list[Tensor]:
                return self._differentiate(structure.nest(own_leaves), weight)

            own = self._strategy.experimental_distribute_values_from_function(for_replica)
            sums = self._strategy.run(differentiate, own)
            if self._update.settings.accumulate == 1:
                return self._apply(sums, vector)
            return self._strategy.run(self._update.accumulate, (sums,))

        # XLA compiles anew for every shape, so it gets only batches whose shapes have not varied.
        is_static = all(None not in shape for shape in structure.shapes)
        use_xla = self._is_alone and is_static and self._update.model.jit_compile
        return _trace(step, [self._vector, *_specs(structure, example) * self._replicas], self._update.model, use_xla)

    @functools.cached_property
    def _apply_sums(self) -> Callable[..., Nest]:
        def apply_sums(vector: Tensor) -> Tensor:
            return self._apply(self._strategy.run(self._update.take_sums), vector)

        return _trace(apply_sums, [self._vector], self._update.model)

    def _differentiate(self, batch: UnpackedBatch, weight: Tensor) -> list[Tensor]:
        with tf.GradientTape() as tape:
            loss, figures = self._update.loss(batch, weight)
        sources = [weight.value for weight in self._update.trained]
        gradients = tape.gradient(loss, sources, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        return [figures, *map(tf.convert_to_tensor, gradients)]

    def _apply(self, sums: list[Tensor], vector: Tensor) -> Tensor:
        update, run = self._update, self._strategy.run
        controls = Controls(*tf.unstack(vector)[:_CONTROLS])
        if self._strategy.num_replicas_in_sync > 1:
            sums = run(self._sum_over_replicas, (sums,))
        update.set_rate(controls)
        result = self._strategy.experimental_local_results(run(update.measure, (sums, controls)))[0]

        def apply() -> None:
            run(update.apply, (sums[1:], result[1], controls))

        def skip() -> None:
            run(update.skip)

        tf.cond(result[2] > 0, apply, skip)
        return result

    def _sum_over_replicas(self, values: list[Tensor]) -> list[Tensor]:
        """BatchNorm's statistics travel with the gradients and are averaged, so the replicas stay identical."""
        statistics, context = self._update.statistics, tf.distribute.get_replica_context()
        shares = [tf.convert_to_tensor(weight.value) / context.num_replicas_in_sync for weight in statistics]
        sums = context.all_reduce(tf.distribute.ReduceOp.SUM, [*values, *shares])
        for weight, mean in zip(statistics, sums[len(values) :], strict=True):
            weight.assign(mean)
        return sums[: len(values)]


def compile_inference(
    function: Callable[[UnpackedBatch], Nest], model: keras.Model, structure: BatchStructure, example: list[Tensor]
) -> Callable[..., Nest]:
    return _trace(lambda *leaves: function(structure.nest(leaves)), _specs(structure, example), model)


def _trace(
    function: Callable[..., Nest], specs: list[tf.TypeSpec], model: keras.Model, use_xla: bool = False
) -> Callable[..., Nest]:
    if model.run_eagerly:
        return lambda *leaves: function(*_tensors(leaves))
    # Keras keeps AutoGraph out of layers anyway, and converting our own code only slows the trace.
    traced = tf.function(function, jit_compile=use_xla, autograph=False).get_concrete_function(*specs)
    if not all(isinstance(spec, tf.TensorSpec) for spec in specs):
        return lambda *leaves: traced(*_tensors(leaves))
    call = keras_internals.unchecked_call(traced)
    return lambda *leaves: call(_tensors(leaves))


def _tensors(leaves: Sequence[Tensor]) -> list[Tensor]:
    return [leaf if isinstance(leaf, _TENSOR_TYPES) else tf.convert_to_tensor(np.asarray(leaf)) for leaf in leaves]


def _specs(structure: BatchStructure, example: list[Tensor]) -> list[tf.TypeSpec]:
    def spec(leaf: Tensor, shape: tuple[int | None, ...], dtype: str) -> tf.TypeSpec:
        if isinstance(leaf, tf.RaggedTensor):
            return tf.RaggedTensorSpec(shape, dtype, leaf.ragged_rank, leaf.row_splits.dtype)
        return (tf.SparseTensorSpec if isinstance(leaf, tf.SparseTensor) else tf.TensorSpec)(shape, dtype)

    return list(map(spec, example, structure.shapes, structure.dtypes, strict=True))
