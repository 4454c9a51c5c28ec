"""Batches as NumPy arrays, without TensorFlow."""

import contextlib
import json
from collections.abc import Iterator, Sequence

from tfpipe._common.machine import memory_budget_bytes, usable_cores
from tfpipe._common.validation import whole_number
from tfpipe.pipeline.collate import Batch, Collator, Transform, WindowSlice, first_batch
from tfpipe.pipeline.prefetch import prefetched_chunks, source_counts
from tfpipe.pipeline.source import Cache, Data, Source, extent_of, open_data
from tfpipe.plan import LastBatch, Order, Plan
from tfpipe.records.random_access import FeaturesOption

_CACHE_SHARE = 0.75  # Of the budget; prefetching has the rest.


class Feed:
    """Iterating gives the batches from `start_batch`, made ahead by threads. Under a shuffle each pass has a new order.

    `feed[i]` makes the first pass's i-th batch alone, so a feed is also a source for PyTorch's `DataLoader` and Grain.
    """

    def __init__(
        self, plan: Plan, sources: Sequence[Source], collator: Collator, threads: int, prefetch_bytes: int
    ) -> None:
        self.plan, self.sources, self.collator = plan, sources, collator
        self.threads, self._prefetch_bytes = threads, prefetch_bytes

    @property
    def input_identity(self) -> str:
        """Equal for readers of the same records in the same order, wherever they start and end and whoever reads."""
        order, weights = self.plan.order, self.plan.weights
        data = [
            (source.records.fingerprint, weight / sum(weights))
            for source, weight in zip(self.sources, weights, strict=True)
        ]
        return json.dumps([data, *order.identity], default=float)

    def __len__(self) -> int:
        return self.plan.length()

    def __bool__(self) -> bool:
        return self.plan.batches != 0

    def __repr__(self) -> str:
        return f"Feed({[source.records for source in self.sources]}, {self.plan.order})"

    def __iter__(self) -> Iterator[Batch]:
        chunks = prefetched_chunks(
            self.plan.next_pass(), self.sources, self.collator, self.threads, self._prefetch_bytes
        )
        with contextlib.closing(chunks):
            for chunk in chunks:
                for arrays in zip(*chunk.values(), strict=True):
                    yield dict(zip(chunk, arrays, strict=True))

    def __getitem__(self, index: int) -> Batch:
        chunk = self.plan.chunk_at(index)
        slots = self.plan.sources(chunk)
        slices = [
            WindowSlice(source, epoch, records, self.sources[source].fetch(records))
            for source, count in enumerate(source_counts(chunk, slots, len(self.sources)))
            for epoch, records in self.plan.take(source, chunk.first, count)
        ]
        return first_batch(self.collator.collate(chunk, slices, slots))


def feed(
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
) -> Feed:
    """The batches of `tfpipe.read`, for the same arguments, as dicts of NumPy arrays.

    `path` is a file, folder, glob, list, `Records`, or a mix {path: weight}. The arguments from `shuffle` to
    `window_mib` are `Order`'s. `only` names the features to parse. `cache` is "memory" or a local folder.
    """
    order = Order(batch_size, shuffle, seed, epochs, shard, last_batch, start_batch, sticky, window_mib)
    budget = memory_budget_bytes(memory_mib)
    threads = usable_cores() if threads is None else whole_number("threads", threads, 1)
    data_sets, weights = open_data(path, features)
    extents = [extent_of(records) for records in data_sets]
    sizes = [extent.records * extent.mean_record_bytes for extent in extents]
    cache_bytes = int(budget * _CACHE_SHARE) if cache == "memory" else 0
    sources = [
        Source(records, cache, int(cache_bytes * size / sum(sizes)))
        for records, size in zip(data_sets, sizes, strict=True)
    ]
    collator = Collator(data_sets, order, only, transform)
    return Feed(Plan(extents, order, weights), sources, collator, threads, budget - cache_bytes)
