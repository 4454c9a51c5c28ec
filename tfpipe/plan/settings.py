"""The settings that decide order."""

from dataclasses import dataclass
from typing import Literal

from tfpipe._common.validation import is_whole, require_choice, require_positive, whole_number
from tfpipe.errors import InputError

LastBatch = Literal["partial", "drop", "pad", "wrap"]
_EPOCHS_OF_AN_ENDLESS_PASS = 1 << 24


@dataclass(frozen=True)
class Order:
    """`shard` is (this worker's index, the number of workers); `sticky` keeps each worker on the same records.

    `window_mib` is how much is shuffled together, and `epochs=None` repeats for ever with every batch full.
    """

    batch_size: int
    shuffle: bool = False
    seed: int = 0
    epochs: int | None = 1
    shard: tuple[int, int] = (0, 1)
    last_batch: LastBatch = "partial"
    start_batch: int = 0
    sticky: bool = False
    window_mib: float = 32

    def __post_init__(self) -> None:
        minimums = {"batch_size": 1, "seed": 0, "start_batch": 0} | ({} if self.epochs is None else {"epochs": 1})
        for name, minimum in minimums.items():
            object.__setattr__(self, name, whole_number(name, getattr(self, name), minimum))
        is_pair = isinstance(self.shard, (tuple, list)) and len(self.shard) == 2
        if not is_pair or not all(map(is_whole, self.shard)) or not 0 <= self.shard[0] < self.shard[1]:
            raise InputError(f"shard is {self.shard!r}; it is (index, count), with 0 <= index < count.")
        object.__setattr__(self, "shard", tuple(map(int, self.shard)))
        require_choice("last_batch", self.last_batch, LastBatch)
        require_positive("window_mib", self.window_mib)

    @property
    def pads(self) -> bool:
        return self.last_batch == "pad"

    @property
    def identity(self) -> list[object]:
        """What decides the order of all workers' batches, wherever they start and end. It can be written as JSON."""
        shuffle = (self.seed, float(self.window_mib)) if self.shuffle else None
        return [self.batch_size, shuffle, None if self.epochs is None else self.last_batch, bool(self.sticky)]

    def first_epoch(self, pass_number: int) -> int:
        """Under a shuffle, each pass over a reader goes on to the epochs that follow those of the pass before."""
        return pass_number * (self.epochs or _EPOCHS_OF_AN_ENDLESS_PASS) if self.shuffle else 0
