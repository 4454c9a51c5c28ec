"""Carrying a plan out ahead of the consumer: windows are fetched, and batches collated, by pools of threads."""

import collections
import os
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tfpipe.errors import InputError
from tfpipe.pipeline.collate import Collator, WindowSlice
from tfpipe.pipeline.source import Source
from tfpipe.plan import Plan, Window
from tfpipe.plan.plan import Chunk
from tfpipe.records.codec.decoding import Batches
from tfpipe.records.codec.framing import Frames

# Batches are parsed together up to this size, which spreads Python's cost for each call.
_CHUNK_BYTES = 8 << 20
_CHUNK_RECORDS = 1 << 14
_PARSING_THREADS = 4  # Without a transform, more would only hold more memory.


def prefetched_chunks(
    plan: Plan, sources: Sequence[Source], collator: Collator, threads: int, budget_bytes: int
) -> Generator[Batches]:
    """Chunks of batches, in the plan's order. Closing the generator stops the threads.

    They are Python's own threads, which the interpreter waits for before it shuts down, so a transform is never
    caught inside a native library at exit.
    """
    if collator.transform is None:
        threads = min(threads, _PARSING_THREADS)
    fetchers = ThreadPoolExecutor(len(sources), "tfpipe-fetch")
    collators = ThreadPoolExecutor(threads, "tfpipe-batch")
    pending: collections.deque[Future[Batches]] = collections.deque()
    depth = min(2, threads)  # Until the size of a result is known.
    process = os.getpid()

    def hand_over(result: Batches) -> Iterator[Batches]:
        yield result
        if os.getpid() != process:
            raise InputError(
                "this iterator was started before the process forked, and its threads stayed in the parent; "
                "start iterating the feed in the child."
            )

    try:
        cursors = [_Cursor(plan, number, source, fetchers) for number, source in enumerate(sources)]
        for chunk in plan.chunks(_longest_chunk(plan, sources, collator)):
            slots = plan.sources(chunk)
            counts = source_counts(chunk, slots, len(sources))
            slices = [part for cursor, count in zip(cursors, counts, strict=True) for part in cursor.take(count)]
            pending.append(collators.submit(_collate, collator, chunk, slices, slots))
            while len(pending) > depth:
                result = pending.popleft().result()
                size = sum(array.nbytes for array in result.values())
                depth = min(2 * threads, budget_bytes // max(1, size))
                yield from hand_over(result)
        while pending:
            yield from hand_over(pending.popleft().result())
    finally:
        if os.getpid() == process:  # A child may have inherited the pools' locks while they were held.
            # Waiting could deadlock, since the garbage collector may close the generator on one of these threads.
            collators.shutdown(wait=False, cancel_futures=True)
            fetchers.shutdown(wait=False, cancel_futures=True)


def source_counts(chunk: Chunk, slots: np.ndarray | None, sources: int) -> list[int]:
    """How many of the chunk's records each source gives. `slots` has each row's source, or is None without a mix."""
    if slots is None:
        return [chunk.batches * chunk.rows_a_batch]
    return np.bincount(slots, minlength=sources).tolist()


class _PendingSlice(NamedTuple):
    """A part of a window that may still be on its way."""

    source: int
    window: Window
    frames: Future[Frames]
    part: slice


class _Cursor:
    """Hands out one source's records in order, with the next window always being fetched."""

    def __init__(self, plan: Plan, number: int, source: Source, fetchers: Executor) -> None:
        self._windows: Iterator[_PendingSlice] = (
            _PendingSlice(number, window, fetchers.submit(source.fetch, window.records), slice(0))
            for window in plan.windows(number, plan.order.start_batch)
        )
        self._current, self._taken = next(self._windows, None), 0
        self._upcoming = next(self._windows, None)

    def take(self, count: int) -> Iterator[_PendingSlice]:
        while count:
            assert self._current
            available = len(self._current.window.records) - self._taken
            if not available:
                self._current, self._taken = self._upcoming, 0
                self._upcoming = next(self._windows, None)
                continue
            size = min(count, available)
            yield self._current._replace(part=slice(self._taken, self._taken + size))
            self._taken, count = self._taken + size, count - size


def _collate(collator: Collator, chunk: Chunk, pending: list[_PendingSlice], slots: np.ndarray | None) -> Batches:
    slices = [
        WindowSlice(source, window.epoch, window.records[part], frames.result().select(part))
        for source, window, frames, part in pending
    ]
    return collator.collate(chunk, slices, slots)


def _longest_chunk(plan: Plan, sources: Sequence[Source], collator: Collator) -> int:
    """How many batches may be parsed together."""
    if collator.transform is not None:
        return 1
    record_bytes = max(source.records.mean_record_bytes for source in sources)
    # A small data set would need a fetch for each of the many epochs in a long chunk.
    epoch_records = min(len(source.records) for source in sources) // plan.order.shard[1]
    return max(1, int(min(_CHUNK_BYTES / record_bytes, _CHUNK_RECORDS, epoch_records)) // plan.order.batch_size)
