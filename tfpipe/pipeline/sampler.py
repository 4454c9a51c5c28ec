"""The plan as lists of record numbers, for loaders that fetch and collate by themselves."""

from collections.abc import Iterator
from typing import Any

from tfpipe.errors import InputError
from tfpipe.pipeline.source import extent_of
from tfpipe.plan import Order, Plan, Slot
from tfpipe.plan.plan import Chunk
from tfpipe.records import Records
from tfpipe.records.features import VALID


class Sampler:
    """A `batch_sampler` for PyTorch's `DataLoader`: the batches of `tfpipe.read` for the same `order`.

    Under `last_batch="pad"` the numbers carry their validity, and `Records` adds `valid` to each record.
    """

    def __init__(self, records: Records, batch_size: int, **order: Any) -> None:
        self._settings = Order(batch_size, **order)
        if not len(records):
            raise InputError(f"{records!r} holds no records.")
        if self._settings.pads and VALID in records.features:
            raise InputError(f"last_batch='pad' adds {VALID!r} to each record, but a feature has that name.")
        self._plan = Plan([extent_of(records)], self._settings)

    def __len__(self) -> int:
        return self._plan.length()

    def __repr__(self) -> str:
        return f"Sampler({self._settings})"

    def __iter__(self) -> Iterator[list[int]]:
        # A generator, so that a pass counts only once it is read: `DataLoader` makes an iterator that it never uses.
        plan = self._plan.next_pass()
        for chunk in plan.chunks(1):
            yield self._numbers(plan, chunk)

    def __getitem__(self, index: int) -> list[int]:
        return self._numbers(self._plan, self._plan.chunk_at(index))

    def _numbers(self, plan: Plan, chunk: Chunk) -> list[int]:
        windows = plan.take(0, chunk.first, chunk.rows_a_batch)
        numbers = [number for window in windows for number in window.records.tolist()]
        if not self._settings.pads:
            return numbers
        padding = [Slot(0, valid=False)] * (self._settings.batch_size - len(numbers))
        return [*(Slot(number, valid=True) for number in numbers), *padding]
