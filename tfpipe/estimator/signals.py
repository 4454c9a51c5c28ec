"""Ctrl-C and SIGTERM, held back until the run can save."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn


@dataclass
class HeldSignal:
    number: int = 0


@contextlib.contextmanager
def held_signals() -> Iterator[HeldSignal]:
    """The first signal is only noted. A second one ends the wait."""
    held = HeldSignal()

    def note(number: int, frame: object) -> None:
        if held.number:
            leave(number)
        held.number = number

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, note) for number in numbers if is_main}
    try:
        yield held
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
