"""Runs an iterable under a recorder until the readings can tell, or a cap is reached."""

import contextlib
import gc
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import dataclass
from typing import Any

from tfpipe.errors import InputError
from tfpipe.memory.judge.growth import MIB
from tfpipe.memory.judge.verdict import decide
from tfpipe.memory.measure.readings import Reading
from tfpipe.memory.measure.recording import Recorder
from tfpipe.memory.report.report import Verdict

Factory = Callable[[], Iterable[Any]]

_END = object()
# Readings also follow the step count, or a fast leak of files would reach the system's limit between two of them.
_STEP_SPACING = 1.12
_TIME_SPACING = 1 / 40
_LONGEST_GAP_SECONDS = 0.3
_FEWEST_READINGS = 9
_MOST_THREADS, _MOST_FILES = 512, 4096
# A census needs this much for each object, which the memory cap must leave room for.
_CENSUS_BYTES_A_BLOCK = 150
_SHARE_OF_ROOM = 0.25
# A buffer that is filling cannot be told from a leak until it is full, but few hold this many passes over its data.
_EPOCHS_FOR_LEAK, _STEPS_FOR_LEAK = 10, 10_000
EPOCHS_FOR_STEADY = 6
_SHORTEST_SECONDS = 4.0


class Steps:
    """An iterable's elements as one endless count of steps. It is built again for each epoch."""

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


def _known_length(iterable: object) -> int | None:
    # tf.data has __len__, and raises TypeError where the length is unknown or infinite.
    with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
        return len(iterable) if isinstance(iterable, Sized) else None
    return None


@dataclass(frozen=True)
class Caps:
    """The clock, and the growth in memory, count from the first step."""

    seconds: float = 25
    memory_mib: float = 1024

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise InputError(f"{name} is {value}; it must be more than 0.")


class Trial:
    """With `verdict_after`, a clear verdict is taken after that many seconds: for a leak that is known to exist."""

    def __init__(self, steps: Steps, recorder: Recorder, caps: Caps, verdict_after: float | None = None) -> None:
        self.steps, self.recorder, self._caps, self.verdict_after = steps, recorder, caps, verdict_after
        self.hit_memory_cap = self.hit_time_cap = False
        self._length = _known_length(steps.build())
        recorder.read(steps.step, steps.epoch)
        steps.advance()
        self._first = recorder.read(steps.step, steps.epoch)
        self._started = time.monotonic()
        self._highest = self._highs_over_cap = 0
        self._seconds_waited = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def run(self, *, to_a_cap: bool = False) -> Verdict:
        """`to_a_cap` is for growth that is known to be a buffer's: only its end is worth stopping for."""
        with _quick_collections():
            for reading in self._readings():
                self.hit_memory_cap = self._is_over_memory_cap(reading)
                self.hit_time_cap = self.seconds - self._seconds_waited >= self._caps.seconds
                shortest = self.verdict_after or min(_SHORTEST_SECONDS, self._caps.seconds / 2)
                if self.hit_memory_cap or self.hit_time_cap or (self.seconds >= shortest and self._can_tell(to_a_cap)):
                    break
        return decide(self.recorder.recording.readings, self.hit_memory_cap)[0]

    def _readings(self) -> Iterator[Reading]:
        steps = self.steps
        due, due_step, is_epoch_end_due = 0.0, 0.0, True
        while True:
            ended = steps.advance()
            if not (is_epoch_end_due if ended else steps.step >= due_step or time.monotonic() >= due):
                continue
            started, cpu_before = time.monotonic(), time.thread_time()
            epoch = steps.epoch - 1 if ended else steps.epoch
            reading = self.recorder.read(steps.step, epoch, epoch_end=ended, collect=True)
            # On a busy machine the readings' waits for a core would use up the time, and leave too few steps to judge.
            waited = max(time.monotonic() - started - (time.thread_time() - cpu_before), 0)
            self._seconds_waited += waited
            yield reading
            # The end of each early epoch is read, and later only that of an epoch in which a reading was due.
            is_epoch_end_due = not ended or steps.epoch < 2 * _EPOCHS_FOR_LEAK
            gap = min(self.seconds * _TIME_SPACING, _LONGEST_GAP_SECONDS)
            due = time.monotonic() + max(gap, 2 * (time.thread_time() - cpu_before), waited)
            due_step = steps.step * _STEP_SPACING

    def _can_tell(self, to_a_cap: bool) -> bool:
        verdict, growth = decide(self.recorder.recording.readings)
        step, epoch = self.steps.step, self.steps.epoch
        if verdict == "leak":
            is_past_any_buffer = epoch >= _EPOCHS_FOR_LEAK and step >= _STEPS_FOR_LEAK
            return self.verdict_after is not None or (is_past_any_buffer and not to_a_cap)
        if verdict == "inconclusive" or growth is None or not growth.is_settled:
            return False
        # What leaks once an epoch shows only after several, so wait for them where they fit in the time.
        length = self._length or (step / epoch if epoch else math.inf)
        steps_within_cap = step / self.seconds * self._caps.seconds
        return epoch >= EPOCHS_FOR_STEADY or EPOCHS_FOR_STEADY * length > steps_within_cap

    def _is_over_memory_cap(self, reading: Reading) -> bool:
        first, header = self._first, self.recorder.recording.header
        room = header.memory_limit - first.held
        cap = min(self._caps.memory_mib * MIB, _SHARE_OF_ROOM * room)
        # One jump past the cap that then stays level is no reason to stop, so it takes two new highs.
        if _footprint(reading) > max(_footprint(first) + cap, self._highest + cap / 1000):
            self._highest = _footprint(reading)
            self._highs_over_cap += 1
        most_files = min(_MOST_FILES, ((header.file_limit or math.inf) - first.files) / 2)
        return (
            (self._highs_over_cap >= 2 and len(self.recorder.recording.readings) >= _FEWEST_READINGS)
            or reading.held - first.held > 2 * _SHARE_OF_ROOM * room
            or reading.threads - first.threads > _MOST_THREADS
            or reading.files - first.files > most_files
        )


def _footprint(reading: Reading) -> int:
    return reading.held + _CENSUS_BYTES_A_BLOCK * (reading.python_blocks or 0)


@contextlib.contextmanager
def _quick_collections() -> Iterator[None]:
    """Each reading collects garbage first, which takes 0.2 s beside TensorFlow unless the old objects are set aside."""
    is_ours_to_freeze = gc.get_freeze_count() == 0
    if is_ours_to_freeze:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours_to_freeze:
            gc.unfreeze()
