"""Progress on stderr: a bar on a terminal, a plain line now and then elsewhere.

It shows only while the `tfpipe` logger lets INFO through, as it does under the command line.
"""

import contextlib
import datetime
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import Protocol

_logger = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 15
_LONGEST_SILENCE_SECS = 20


class _Heartbeat(logging.Handler):
    """What the process is doing, innermost last, and when it last logged a line or moved a bar."""

    def __init__(self) -> None:
        super().__init__()
        self.activities: list[str] = []
        self.shown_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.shown_at = time.monotonic()

    def beat_until(self, done: threading.Event) -> None:
        started = self.shown_at = time.monotonic()
        while not done.wait(self.shown_at + _LONGEST_SILENCE_SECS - time.monotonic()):
            if (now := time.monotonic()) - self.shown_at >= _LONGEST_SILENCE_SECS:
                self.shown_at = now
                for activity in self.activities[-1:]:  # A slice, since another thread may just have emptied it.
                    _logger.info("still %s, %s in all", activity, datetime.timedelta(seconds=round(now - started)))


_HEARTBEAT = _Heartbeat()


@contextlib.contextmanager
def doing(activity: str) -> Iterator[None]:
    """For work that cannot count its progress: a line says "still `activity`" whenever it has long been silent."""
    done = threading.Event()
    if not _HEARTBEAT.activities and _logger.isEnabledFor(logging.INFO):
        logging.getLogger("tfpipe").addHandler(_HEARTBEAT)
        threading.Thread(target=_HEARTBEAT.beat_until, args=(done,), daemon=True).start()
    _HEARTBEAT.activities.append(activity)
    try:
        yield
    finally:
        _HEARTBEAT.activities.remove(activity)
        done.set()
        if not _HEARTBEAT.activities:
            logging.getLogger("tfpipe").removeHandler(_HEARTBEAT)


class Advance(Protocol):
    def __call__(self, count: int = 1, note: str = "") -> None: ...


@contextlib.contextmanager
def progress(description: str, total: int | None, done: int = 0) -> Iterator[Advance]:
    """Yields `advance(count, note)`. The last note stays beside the count until another replaces it."""
    if _logger.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        with _bar(description, total, done) as advance:
            yield advance
    else:
        yield _Lines(description, total, done)


@contextlib.contextmanager
def _bar(description: str, total: int | None, done: int) -> Iterator[Advance]:
    from rich import progress as columns
    from rich.console import Console

    with columns.Progress(
        columns.TextColumn("{task.description}", markup=False),
        columns.BarColumn(bar_width=20),
        columns.MofNCompleteColumn(),
        columns.TimeRemainingColumn(),
        columns.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(description, total=total, completed=done, note="")

        def advance(count: int = 1, note: str = "") -> None:
            _HEARTBEAT.shown_at = time.monotonic()
            bar.update(task, advance=count, note=note or bar.tasks[0].fields["note"])

        yield advance


class _Lines:
    def __init__(self, description: str, total: int | None, done: int) -> None:
        self._description, self._total, self._note = description, total, ""
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()

    def __call__(self, count: int = 1, note: str = "") -> None:
        self._done += count
        self._note = note or self._note
        now = time.monotonic()
        if now - self._last_line < _SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        state = str(self._done)
        if self._total and self._done > self._done_at_start:
            seconds_each = (now - self._started) / (self._done - self._done_at_start)
            seconds = seconds_each * max(self._total - self._done, 0)
            state += f"/{self._total}, {datetime.timedelta(seconds=round(seconds))} left"
        _logger.info("%s %s%s", self._description, state, f", {self._note}" if self._note else "")
