"""Takes readings and censuses into a recording, and says when the next reading is due."""

import gc
import time

import psutil

from tfpipe.files import PathLike, local_path
from tfpipe.machine import memory_limit_bytes
from tfpipe.memory import allocator
from tfpipe.memory.objects import ObjectCounts, count_objects, live_objects
from tfpipe.memory.readings import Reading, file_limit, read_from_inside
from tfpipe.memory.recording import Census, Findings, Recording, RecordingHeader, append_entry, check_appendable

# Readings are spaced by a share of the time gone by, so that the later half of any run holds about 28 of them.
_SPACING = 1 / 40
_LONGEST_GAP_SECONDS = 30
_READINGS_IN_MEMORY = 600
_TYPES_IN_CENSUS = 8


class Recorder:
    def __init__(self, name: str, path: PathLike | None, process: psutil.Process | None = None) -> None:
        self.recording = Recording(RecordingHeader(name, memory_limit_bytes(), file_limit(process or psutil.Process())))
        self._path = None if path is None else local_path(path).absolute()
        self._first_tally: ObjectCounts | None = None
        self._started = time.monotonic()
        if self._path:
            check_appendable(self._path)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            append_entry(self._path, self.recording.header)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def gap_seconds(self) -> float:
        """From this reading to the next."""
        return min(self.seconds * _SPACING, _LONGEST_GAP_SECONDS)

    def add(self, entry: Reading | Census | Findings) -> None:
        self.recording.add(entry)
        readings = self.recording.readings
        # The file keeps them all. A leak finder that grew without end would find itself.
        if len(readings) > _READINGS_IN_MEMORY:
            gaps = [after.seconds - before.seconds for before, after in zip(readings, readings[2:], strict=False)]
            del readings[1 + gaps.index(min(gaps))]
        if self._path:
            append_entry(self._path, entry)

    def read(self, step: int, epoch: int | None, *, epoch_end: bool = False, collect: bool = False) -> Reading:
        garbage = _collect_garbage() if collect and gc.isenabled() else 0
        reading = read_from_inside(self.seconds, step, epoch)._replace(epoch_end=epoch_end, garbage=garbage)
        self.add(reading)
        return reading

    def count_objects(self, step: int, epoch: int | None, found: list[object] | None = None) -> None:
        tally = count_objects(found or live_objects(), leaving_out=[self.recording, self._first_tally])
        first = self._first_tally = self._first_tally or tally
        objects, sizes = tally.objects - first.objects, tally.sizes - first.sizes
        growth = {name: [objects[name], size] for name, size in sizes.most_common(_TYPES_IN_CENSUS)}
        self.add(Census(step, epoch, *tally.python, *tally.tensors, growth))
        # Otherwise the next reading would blame the program for the lists that the census has just freed.
        allocator.trim()


def _collect_garbage() -> int:
    """The heap bytes that were waiting in reference cycles."""
    before = allocator.read_heap()
    found = gc.collect()
    after = allocator.read_heap()
    return max(before.live - after.live, 0) if found and before and after else 0
