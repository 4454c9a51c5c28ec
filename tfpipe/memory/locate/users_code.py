"""Tells the user's code from its libraries, and finds the line of it that calls a library function."""

import inspect
import linecache
import math
import os
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, Self

_LIBRARY_FOLDERS = (
    *{sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")},
    f"{Path(__file__).parents[2]}{os.sep}",
    "<frozen",
)


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARY_FOLDERS) and "__autograph_generated_file" not in filename


def describe_line(filename: str, number: int) -> str:
    return f"{filename}:{number}: {linecache.getline(filename, number).strip()}"


class CallSpy:
    """Notes the user's line behind each of this thread's next calls to `functions`.

    It slows Python down, so it stops by itself after that many `calls` or `seconds`. Under a profiler it does nothing.
    """

    def __init__(self, functions: Iterable[Callable[..., Any]], calls: float = 1, seconds: float = math.inf) -> None:
        self.lines: dict[int, str] = {}
        """By the address of the call's `self`."""
        self._codes = {id(inspect.unwrap(function).__code__) for function in functions}
        self._calls, self._deadline = calls, time.monotonic() + seconds
        if self._codes and sys.getprofile() is None:
            sys.setprofile(self._on_event)

    @property
    def is_on(self) -> bool:
        return sys.getprofile() == self._on_event

    @property
    def line(self) -> str | None:
        return next(iter(self.lines.values()), None)

    def stop(self) -> None:
        if self.is_on:
            sys.setprofile(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        if event != "call":
            return
        if id(frame.f_code) in self._codes:
            callers = ((each.f_code.co_filename, number) for each, number in traceback.walk_stack(frame))
            if caller := next((each for each in callers if is_users(each[0])), None):
                self.lines[id(frame.f_locals.get("self"))] = describe_line(*caller)
        if len(self.lines) >= self._calls or time.monotonic() > self._deadline:
            self.stop()
