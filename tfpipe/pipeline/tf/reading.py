"""Batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Sequence
from typing import Any

from tfpipe.errors import InputError
from tfpipe.pipeline.collate import Transform
from tfpipe.pipeline.feeding import feed
from tfpipe.pipeline.source import Cache, Data
from tfpipe.plan import LastBatch, Order
from tfpipe.records.random_access import FeaturesOption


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
    sticky: bool = Order.sticky,
    window_mib: float = Order.window_mib,
    features: FeaturesOption = None,
    only: Sequence[str] | None = None,
    transform: Transform | None = None,
    cache: Cache = None,
    memory_mib: float | None = None,
    threads: int | None = None,
    tf_map: Callable[[dict[str, Any]], Any] | None = None,
    data_service: str | None = None,
) -> Any:
    """A `tf.data.Dataset` of dicts, with its cardinality set. The arguments up to `threads` are `feed`'s.

    `tf_map` is a function of TensorFlow ops that is mapped over the batches in parallel. With `data_service`, the
    address of a tf.data service, its workers do the reading, the parsing and `tf_map`.
    """
    if data_service is not None and cache is not None:
        raise InputError("a cache belongs to this process, which reads nothing when data_service is set; give one.")
    batches = feed(
        path,
        batch_size,
        shuffle=shuffle,
        seed=seed,
        epochs=epochs,
        shard=shard,
        last_batch=last_batch,
        start_batch=start_batch,
        sticky=sticky,
        window_mib=window_mib,
        features=features,
        only=only,
        transform=transform,
        cache=cache,
        memory_mib=memory_mib,
        threads=threads,
    )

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
    options = untuned()
    if batches.plan.order.shard[1] > 1:
        # A distribution strategy would otherwise split this worker's share again, and drop the rest.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return RelayingDataset(dataset.with_options(options), lambda: batches.input_identity)
