"""Batches as a `tf.data.Dataset`."""

from collections.abc import Callable
from typing import Any

from tfpipe.errors import InputError
from tfpipe.pipeline.feeding import feed
from tfpipe.pipeline.source import Data
from tfpipe.plan import LastBatch, Order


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
    if data_service is not None and options.get("cache") is not None:
        raise InputError("a cache belongs to this process, which reads nothing when data_service is set; give one.")
    options |= {"shuffle": shuffle, "seed": seed, "epochs": epochs, "shard": shard, "last_batch": last_batch}
    batches = feed(path, batch_size, start_batch=start_batch, **options)

    from tfpipe.frameworks import tf
    from tfpipe.pipeline.tf.bridge import PREFETCHED, from_feed
    from tfpipe.pipeline.tf.parse import untuned
    from tfpipe.pipeline.tf.service import through_service
    from tfpipe.pipeline.tf.tensorflow_internals import RelayingDataset

    def finish(dataset: Any) -> Any:
        if tf_map is None:
            return dataset
        parallel = batches.threads if data_service is None else tf.data.AUTOTUNE
        return dataset.map(tf_map, num_parallel_calls=parallel, deterministic=True).prefetch(PREFETCHED)

    dataset = finish(from_feed(batches)) if data_service is None else through_service(batches, data_service, finish)
    count = tf.data.INFINITE_CARDINALITY if batches.plan.batches is None else batches.plan.batches
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    settings = untuned()
    if batches.plan.order.shard[1] > 1:
        # A distribution strategy would otherwise split this worker's share again, and drop the rest.
        settings.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return RelayingDataset(dataset.with_options(settings), lambda: batches.input_identity)
