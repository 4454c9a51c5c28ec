"""Batches as a `tf.data.Dataset`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfpipe.pipeline.error_relay import errors_held
from tfpipe.pipeline.feeding import Feed, feed
from tfpipe.pipeline.source import Data
from tfpipe.plan import LastBatch, Order
from tfpipe.records.features import Feature

_PREFETCHED = 2


def read(
    path: Data,
    batch_size: int,
    *,
    shuffle: bool = Order.shuffle,
    seed: int = Order.seed,
    epochs: int | None = Order.epochs,
    shard: tuple[int, int] = Order.shard,
    last_batch: LastBatch = Order.last_batch,
    start_batch: int = Order.start_batch,
    tf_map: Callable[[dict[str, Any]], Any] | None = None,
    data_service: str | None = None,
    **options: Any,
) -> Any:
    """A `tf.data.Dataset` of dicts, with its cardinality set. `options` are the other arguments of `feed`.

    `tf_map` is a function of TensorFlow ops that is mapped over the batches in parallel. With `data_service`, the
    address of a tf.data service, its workers do the reading, the parsing and `tf_map`.
    """
    order = {"shuffle": shuffle, "seed": seed, "epochs": epochs, "shard": shard, "last_batch": last_batch}
    batches = feed(path, batch_size, start_batch=start_batch, **order, **options)

    from tfpipe.frameworks import tf
    from tfpipe.pipeline.tensorflow_internals import RelayingDataset

    dataset = _from_feed(batches)
    if tf_map is not None:
        dataset = dataset.map(tf_map, num_parallel_calls=batches.threads, deterministic=True).prefetch(_PREFETCHED)
    if batches.plan.order.shard[1] > 1:
        # A distribution strategy would otherwise split this worker's share again, and drop the rest.
        settings = tf.data.Options()
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(settings)
    return RelayingDataset(dataset)


def tensor_dtype(feature: Feature) -> Any:
    """Times, which TensorFlow lacks, arrive as their int64 counts."""
    from tfpipe.frameworks import tf

    return (
        tf.string if feature.is_text else tf.int64 if feature.numpy_dtype.kind in "mM" else tf.as_dtype(feature.dtype)
    )


def _from_feed(batches: Feed) -> Any:
    from tfpipe.frameworks import tf

    plan, outputs, is_joined = batches.plan, batches.assembler.outputs, batches.assembler.joins_batches
    rows = None if plan.has_short_batches else plan.order.batch_size
    leading = (None, rows) if is_joined else (rows,)
    signature = {name: tf.TensorSpec((*leading, *row.shape), tensor_dtype(row)) for name, row in outputs.items()}

    def generate() -> Iterator[dict[str, np.ndarray]]:
        with errors_held(), contextlib.closing(batches.runs()) as runs:
            for run in runs:
                yield {name: _for_tensorflow(arrays if is_joined else arrays[0]) for name, arrays in run.items()}

    # Prefetching also keeps the generator off the main thread, where TensorFlow would swallow Ctrl-C's exception.
    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature).prefetch(_PREFETCHED)
    if is_joined:
        dataset = dataset.unbatch()
    count = tf.data.INFINITE_CARDINALITY if plan.batches is None else plan.batches
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _for_tensorflow(array: np.ndarray) -> np.ndarray:
    return array.view(np.int64) if array.dtype.kind in "mM" else array
