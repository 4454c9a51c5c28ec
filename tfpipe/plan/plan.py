"""From batch numbers to records. Batches count from the first of all, whatever `start_batch` is."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tfpipe.errors import InputError
from tfpipe.plan.keys import Purpose, permutation
from tfpipe.plan.settings import Order
from tfpipe.plan.stream import Extent, Stream, Window, share_size

# Every period holds each source's exact quota, so resuming never has to count the slots before its own period.
_PERIOD = 1 << 16


class Mix:
    """Which data set fills each slot of a mix."""

    def __init__(self, weights: Sequence[float], order: Order) -> None:
        self._order = order
        shares = np.cumsum(weights) / np.sum(weights)
        self._quotas = 1 + np.diff(np.round(shares * (_PERIOD - len(weights))).astype(np.int64), prepend=0)
        self._last: tuple[int, np.ndarray] | None = None

    def sources(self, first_slot: int, count: int) -> np.ndarray:
        periods = range(first_slot // _PERIOD, (first_slot + count - 1) // _PERIOD + 1)
        parts = [self._period(period)[max(0, first_slot - period * _PERIOD) :][:count] for period in periods]
        return np.concatenate(parts)[:count]

    def taken_before(self, slot: int) -> list[int]:
        """How many records each source has given."""
        period, place = divmod(slot, _PERIOD)
        return (period * self._quotas + np.bincount(self._period(period)[:place], minlength=len(self._quotas))).tolist()

    def _period(self, period: int) -> np.ndarray:
        last = self._last  # Read once, since another thread may replace it.
        if last is None or last[0] != period:
            shuffled = permutation(_PERIOD, self._order.seed, Purpose.MIX, period, self._order.shard[0])
            last = self._last = period, np.repeat(np.arange(len(self._quotas)), self._quotas)[shuffled]
        return last[1]


class Chunk(NamedTuple):
    """Consecutive batches that hold the same number of real records."""

    first: int
    batches: int
    rows_a_batch: int


class Plan:
    """One pass over the data. Its epochs are numbered from `first_epoch`, which changes only the random draws."""

    def __init__(
        self, extents: Sequence[Extent], order: Order, weights: Sequence[float] = (1,), first_epoch: int = 0
    ) -> None:
        self.order, self.weights, self.first_epoch = order, weights, first_epoch
        self._extents, self._passes = extents, 0
        self._mix = Mix(weights, order) if len(extents) > 1 else None
        self.steps_an_epoch = self._rows_an_epoch = self._end = None
        if order.epochs is not None:
            if self._mix:
                raise InputError("a mix has no epochs, since each data set repeats at its own pace; pass epochs=None.")
            self.steps_an_epoch, self._rows_an_epoch = _epoch_length(extents[0].records, order)
            self._end = self.steps_an_epoch * order.epochs
        self.streams = [
            Stream(extent, order, source, self._rows_an_epoch, first_epoch) for source, extent in enumerate(extents)
        ]

    def next_pass(self) -> "Plan":
        """This plan at the first call, and at each later one that of the pass that follows."""
        number, self._passes = self._passes, self._passes + 1
        return self.from_epoch(self.order.first_epoch(number))

    def from_epoch(self, first_epoch: int) -> "Plan":
        return self if first_epoch == self.first_epoch else Plan(self._extents, self.order, self.weights, first_epoch)

    @property
    def batches(self) -> int | None:
        """How many are left from `start_batch`, or None if there is no end."""
        return None if self._end is None else max(0, self._end - self.order.start_batch)

    @property
    def has_short_batches(self) -> bool:
        return self.order.last_batch == "partial" and bool((self._rows_an_epoch or 0) % self.order.batch_size)

    def length(self) -> int:
        if self.batches is None:
            raise TypeError("with epochs=None there is no end, and so no length")
        return self.batches

    def chunks(self, longest: int) -> Iterator[Chunk]:
        """All batches from `start_batch`."""
        batch = self.order.start_batch
        while self._end is None or batch < self._end:
            chunk = self._chunk(batch, longest)
            yield chunk
            batch += chunk.batches

    def chunk_at(self, index: int) -> Chunk:
        """The one batch that is `index` after `start_batch`."""
        index = operator.index(index)
        place = index + (self.batches or 0) if index < 0 else index
        if place < 0 or (self.batches is not None and place >= self.batches):
            raise IndexError(f"there is no batch {index}")
        return self._chunk(self.order.start_batch + place, 1)

    def sources(self, chunk: Chunk) -> np.ndarray | None:
        """The source of each of the chunk's records, or None where there is only one."""
        if self._mix is None:
            return None
        return self._mix.sources(chunk.first * chunk.rows_a_batch, chunk.batches * chunk.rows_a_batch)

    def windows(self, source: int, batch: int) -> Iterator[Window]:
        """Every record that a source gives from this batch on."""
        position = self.position(source, batch)
        end = None if self._end is None else self.position(source, self._end)
        while end is None or position < end:
            window = self.streams[source].window_at(position)
            yield window
            position += len(window.records)

    def take(self, source: int, batch: int, count: int) -> list[Window]:
        """The first `count` of those records."""
        taken, windows = [], self.windows(source, batch)
        while count:
            epoch, records = next(windows)
            taken.append(Window(epoch, records[:count]))
            count -= len(taken[-1].records)
        return taken

    def _chunk(self, batch: int, longest: int) -> Chunk:
        size = self.order.batch_size
        if self._end is None or self.steps_an_epoch is None or self._rows_an_epoch is None:
            return Chunk(batch, longest, size)
        rows_left = max(0, self._rows_an_epoch - batch % self.steps_an_epoch * size)
        if rows_left < size:
            return Chunk(batch, 1, rows_left)
        return Chunk(batch, min(longest, rows_left // size), size)

    def position(self, source: int, batch: int) -> int:
        """How many records a source has given before this batch."""
        size = self.order.batch_size
        if self._mix:
            return self._mix.taken_before(batch * size)[source]
        if self.steps_an_epoch is None or self._rows_an_epoch is None:
            return batch * size
        epoch, step = divmod(batch, max(1, self.steps_an_epoch))
        return epoch * self._rows_an_epoch + min(step * size, self._rows_an_epoch)


def _epoch_length(records: int, order: Order) -> tuple[int, int]:
    """This worker's (steps, real rows) in one epoch."""
    (worker, workers), size = order.shard, order.batch_size
    own, most, fewest = (share_size(records, index, workers) for index in (worker, 0, workers - 1))
    if order.last_batch == "drop":
        if fewest < size:
            shared = f" among {workers} workers" if workers > 1 else ""
            raise InputError(
                f"last_batch='drop' leaves no batch: {records} records{shared} do not fill one of {size}. "
                "Use a smaller batch_size, last_batch='pad', or epochs=None."
            )
        return fewest // size, fewest // size * size
    steps = math.ceil((own if order.last_batch == "partial" else most) / size)
    rows = steps * size if order.last_batch == "wrap" else own
    return steps, rows
