"""Which data set fills each slot of a mix."""

from collections.abc import Sequence

import numpy as np

from tfpipe.plan.keys import Purpose, permutation
from tfpipe.plan.settings import Order

# Every period holds each source's exact quota, so resuming never has to count the slots before its own period.
_PERIOD = 1 << 16


class Mix:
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
        if not (last := self._last) or last[0] != period:
            shuffled = permutation(_PERIOD, self._order.seed, Purpose.MIX, period, self._order.shard[0])
            last = self._last = period, np.repeat(np.arange(len(self._quotas)), self._quotas)[shuffled]
        return last[1]
