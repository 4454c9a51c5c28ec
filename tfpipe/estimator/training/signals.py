"""Ctrl-C and SIGTERM, held back until the run can save."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import NoReturn


class HeldSignal:
    """The first signal is only noted, as `number`. A second one ends the wait."""

    number = 0

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        handlers_before = {}
        # Python lets only the main thread set handlers.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) != signal.SIG_IGN:
                    handlers_before[number] = signal.signal(number, self._note)
        try:
            yield
        finally:
            for number, handler in handlers_before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if self.number:
            leave(number)
        self.number = number


def leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
