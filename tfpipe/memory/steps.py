"""An iterable's elements as one endless count of steps, built again for each epoch."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from tfpipe.errors import InputError

Factory = Callable[[], Iterable[Any]]

_END = object()


class Steps:
    def __init__(self, make_iterable: Factory, name: str) -> None:
        self.make_iterable, self.name = make_iterable, name
        self.step = self.epoch = self._epoch_start = 0
        self.iterable: Any = None
        self.iterator: Iterator[Any] | None = None

    def build(self) -> Any:
        """This epoch's iterable."""
        if self.iterable is None:
            self.iterable = self.make_iterable()
            if not isinstance(self.iterable, Iterable) and not hasattr(self.iterable, "__getitem__"):
                found = type(self.iterable).__name__
                raise InputError(f"{self.name} returned {found}; it must return a data set or another iterable.")
        return self.iterable

    def advance(self) -> bool:
        """Takes one step. At an epoch's end it drops the iterable instead, and returns True."""
        if self.iterator is None:
            self.iterator = iter(self.build())
        if next(self.iterator, _END) is not _END:
            self.step += 1
            return False
        if self.step == self._epoch_start:
            raise InputError(
                f"{self.name} gave nothing in epoch {self.epoch + 1}; each call must return new data that is not empty."
            )
        self.epoch, self._epoch_start = self.epoch + 1, self.step
        self.close()
        return True

    def close(self) -> None:
        self.iterable = self.iterator = None


def known_length(iterable: object) -> int | None:
    # tf.data has __len__, and raises TypeError where the length is unknown or infinite.
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return len(iterable) if isinstance(iterable, Sized) else None
    return None
