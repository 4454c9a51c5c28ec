"""The plan as lists of record numbers, for loaders that fetch and collate by themselves."""

from collections.abc import Iterator

from tfpipe.errors import InputError
from tfpipe.pipeline.source import extent_of
from tfpipe.plan import LastBatch, Order, Plan, Slot
from tfpipe.plan.plan import Chunk
from tfpipe.records import Records
from tfpipe.records.features import VALID


class Sampler:
    """A `batch_sampler` for PyTorch's `DataLoader`: the batches of `tfpipe.read` for the same arguments.

    Under `last_batch="pad"` the numbers carry their validity, and `Records` adds `valid` to each record.
    """

    def __init__(
        self,
        records: Records,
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
    ) -> None:
        self._order = Order(batch_size, shuffle, seed, epochs, shard, last_batch, start_batch, sticky, window_mib)
        if not len(records):
            raise InputError(f"{records!r} holds no records.")
        if self._order.pads and VALID in records.features:
            raise InputError(f"last_batch='pad' adds {VALID!r} to each record, but a feature has that name.")
        self._plan = Plan([extent_of(records)], self._order)

    def __len__(self) -> int:
        return self._plan.length()

    def __repr__(self) -> str:
        return f"Sampler({self._order})"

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
        if not self._order.pads:
            return numbers
        padding = [Slot(0, valid=False)] * (self._order.batch_size - len(numbers))
        return [*(Slot(number, valid=True) for number in numbers), *padding]
