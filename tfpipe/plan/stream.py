"""The records that one worker takes from one data set, epoch after epoch.

An epoch's order is made in two steps. Blocks of neighbouring records are permuted, and the result is cut into one
share for each worker. A share is cut into windows, and the records of each window are permuted. So storage sees
only reads of whole blocks, and any position is reached without going through those before it.
"""

import math
from typing import NamedTuple

import numpy as np

from tfpipe.errors import InputError
from tfpipe.plan.keys import Purpose, permutation
from tfpipe.plan.settings import Order

_BLOCKS_A_WINDOW = 256
_MAX_WINDOW_RECORDS = 1 << 18  # Bounds the plan's own arrays where records are tiny.


class Extent(NamedTuple):
    """All that the plan knows of a data set; how it is cut into files changes nothing."""

    records: int
    mean_record_bytes: float


class Window(NamedTuple):
    """Records that are fetched together, in the order of their use."""

    epoch: int
    records: np.ndarray


class Stream:
    """`rows_an_epoch` is the number of positions in each epoch, or None where epochs join without a last batch."""

    def __init__(self, extent: Extent, order: Order, source: int, rows_an_epoch: int | None, first_epoch: int) -> None:
        self._records, self._order, self._source, self._rows_an_epoch = extent.records, order, source, rows_an_epoch
        (self._worker, self._workers), self._first_epoch = order.shard, first_epoch
        if order.sticky and rows_an_epoch is None and self._records < self._workers:
            raise InputError(f"{self._workers} sticky workers cannot share {self._records} records; use sticky=False.")
        fitting = int(order.window_mib * 2**20 / extent.mean_record_bytes)
        self._window_records = max(1, min(fitting, _MAX_WINDOW_RECORDS))
        self._block_records = max(1, min(self._window_records, self._records // self._workers) // _BLOCKS_A_WINDOW)
        self._last_blocks: tuple[int, np.ndarray, np.ndarray] | None = None
        self._last_window: tuple[tuple[int, int], np.ndarray] | None = None

    @property
    def window_size(self) -> int:
        """Of most windows, give or take a record."""
        return self._even_size(max(1, self._records // self._workers))

    def window_at(self, position: int) -> Window:
        """What is left of the window that holds this position of the worker's stream."""
        epoch, share_start, share_count, place, left = self._locate(position)
        size = self._even_size(share_count)
        first = place - place % size
        records = self._window(epoch, share_start, share_count, first, min(size, share_count - first))
        return Window(epoch, records[place - first :][:left])

    def window_end(self, position: int) -> int:
        """Where the window after the one that holds this position begins. It shuffles nothing."""
        return position + self._locate(position)[-1]

    def _locate(self, position: int) -> tuple[int, int, int, int, int]:
        """(epoch, the start and size of the worker's share in it, the place in that share, rows left in the window)."""
        rows = self._rows_an_epoch
        if rows is not None:
            epoch, place = divmod(position, rows)
            # Under `wrap`, a worker that has no record of its own repeats another's.
            start, count = self._share(self._worker % self._records, 0)
            place %= count
        elif self._order.sticky:
            start, count = self.own_share()
            epoch, place = divmod(position, count)
        else:
            epoch = (position * self._workers + self._worker) // self._records
            start, count = self._share(self._worker, epoch)
            place = position - share_size(epoch * self._records, self._worker, self._workers)
        size = self._even_size(count)
        left = min(size - place % size, count - place, size if rows is None else rows - position % rows)
        return self._first_epoch + epoch, start, count, place, left

    def _even_size(self, share_count: int) -> int:
        return math.ceil(share_count / math.ceil(share_count / self._window_records))

    def own_share(self) -> tuple[int, int]:
        """(first record, count) of a worker that keeps to the same records."""
        return self._share(self._worker, 0)

    def _share(self, worker: int, epoch: int) -> tuple[int, int]:
        """(start, count) in the epoch's order. Records left over go to the workers in turn, as epochs pass."""
        each, extra = divmod(self._records, self._workers)
        has_extra = (np.arange(worker + 1) - epoch * extra % self._workers) % self._workers < extra
        return worker * each + int(has_extra[:-1].sum()), each + int(has_extra[-1])

    def _window(self, epoch: int, share_start: int, share_count: int, first: int, size: int) -> np.ndarray:
        start = share_start + first
        if not self._order.shuffle:
            return np.arange(start, start + size)
        if (last := self._last_window) and last[0] == (epoch, start):
            return last[1]
        if self._order.sticky:
            records = share_start + self._through_blocks(epoch, share_count, first, size, self._worker)
        else:
            records = self._through_blocks(epoch, self._records, start, size, 0)
        records = records[permutation(size, self._order.seed, Purpose.WINDOW, epoch, self._source, start)]
        self._last_window = (epoch, start), records
        return records

    def _through_blocks(self, epoch: int, total: int, start: int, size: int, owner: int) -> np.ndarray:
        """The records at `size` places from `start`, once the blocks of `total` records are permuted."""
        block = self._block_records
        last = self._last_blocks  # Read once, since another thread may replace it.
        if last is None or last[0] != epoch:
            blocks = permutation(math.ceil(total / block), self._order.seed, Purpose.BLOCKS, epoch, self._source, owner)
            # Each block's first record, and its place in the new order.
            firsts = blocks * block
            places = np.append(0, np.cumsum(np.minimum(block, total - firsts)))
            last = self._last_blocks = epoch, firsts, places
        _, firsts, places = last
        low, high = np.searchsorted(places, start, "right") - 1, np.searchsorted(places, start + size)
        shifts = np.repeat(firsts[low:high] - places[low:high], np.diff(places[low : high + 1]))
        return np.arange(start, start + size) + shifts[start - places[low] :][:size]


def share_size(records: int, worker: int, workers: int) -> int:
    """How many a worker gets when records are dealt in turn."""
    return (records - worker + workers - 1) // workers
