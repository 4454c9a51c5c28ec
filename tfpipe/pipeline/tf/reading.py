"""Batches as a `tf.data.Dataset`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfpipe._common.machine import usable_cores
from tfpipe._common.validation import whole_number
from tfpipe.errors import InputError
from tfpipe.pipeline.collate import Transform
from tfpipe.pipeline.feeding import feed
from tfpipe.pipeline.source import Cache, Data
from tfpipe.plan import LastBatch, Order
from tfpipe.records.random_access import FeaturesOption


def read(
    path: Data,
    batch_size: int | None,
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
    ragged: bool = False,
    tf_map: Callable[[dict[str, Any]], Any] | None = None,
    data_service: str | None = None,
) -> Any:
    """A `tf.data.Dataset` of dicts. The arguments up to `threads` are `feed`'s, and so are the batches.

    `batch_size=None` gives single records, unpadded, and `ragged` gives features of variable shape as ragged tensors.
    `tf_map` is a function of TensorFlow ops that is mapped over the elements in parallel. With `data_service`, the
    address of a tf.data service, its workers do the reading, the parsing and `tf_map`.
    """
    if data_service is not None and cache is not None:
        raise InputError("a cache belongs to this process, which reads nothing when data_service is set; give one.")
    rows = 1 if batch_size is None else batch_size
    order = Order(rows, shuffle, seed, epochs, shard, last_batch, start_batch, sticky, window_mib)
    threads = usable_cores() if threads is None else whole_number("threads", threads, 1)

    from tfpipe.frameworks import tf
    from tfpipe.pipeline.tf.finishing import Finisher, Form
    from tfpipe.pipeline.tf.graph import Graph
    from tfpipe.pipeline.tf.service import through_service
    from tfpipe.pipeline.tf.streaming import Streaming, files_to_stream
    from tfpipe.pipeline.tf.tensorflow_internals import with_autograph

    def given_as(spec: type) -> frozenset[str]:
        entries = features.items() if isinstance(features, Mapping) else ()
        return frozenset(name for name, entry in entries if isinstance(entry, spec))

    unpadded = given_as(tf.io.RaggedFeature), given_as(tf.io.VarLenFeature)
    tf_map = tf_map and with_autograph(tf_map)
    form = Form(batch_size is None, ragged, *unpadded, tf_map, threads if data_service is None else tf.data.AUTOTUNE)
    may_stream = features is not None and transform is None and cache is None and data_service is None
    if may_stream and (files := files_to_stream(path, order)):
        stream = Streaming(files, order, features, only, form)
        return _presented(stream.dataset, order, None, lambda: stream.input_identity)

    batches = feed(
        path,
        **vars(order),
        features=features,
        only=only,
        transform=transform,
        cache=cache,
        memory_mib=memory_mib,
        threads=threads,
    )
    collator, is_short = batches.collator, batches.plan.has_short_batches
    kinds = {name: kind for source in batches.sources for name, kind in source.store.schema.stored_kinds.items()}
    finisher = Finisher(form, order, collator.decoder, kinds, is_short, None if transform is None else collator)
    if data_service is not None:
        served = through_service(batches, data_service, finisher)
        return _presented(served, order, batches.plan.batches, lambda: batches.input_identity)
    graph = Graph(batches, finisher)
    return _presented(graph.dataset, order, batches.plan.batches, lambda: graph.input_identity)


def _presented(dataset: Any, order: Order, count: int | None, identify: Callable[[], str]) -> Any:
    """With its cardinality where that is known, and raising the reader's own errors."""
    from tfpipe.frameworks import tf
    from tfpipe.pipeline.tf.tensorflow_internals import RelayingDataset

    count = tf.data.INFINITE_CARDINALITY if order.epochs is None else count
    if count is not None:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(count))
    # A distribution strategy would split a worker's share again, or take the graph's inner lists for lists of files.
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policies.OFF if order.shard[1] > 1 else policies.DATA
    return RelayingDataset(dataset.with_options(options), identify)
