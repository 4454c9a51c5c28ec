"""A recording and its file: one JSON object a line, flushed as it goes, so that a killed process leaves it readable."""

import contextlib
import gc
import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from tfpipe._common.files import PathLike, as_path, naming_errors, output_path
from tfpipe._common.machine import memory_limit_bytes
from tfpipe._common.output_folder import NotOursError, inside
from tfpipe.errors import InputError
from tfpipe.memory.measure import readings
from tfpipe.memory.measure.objects import ObjectCounts, count_objects, live_objects
from tfpipe.memory.measure.readings import Reading, file_limit, read_from_inside

FORMAT_VERSION = 2
FILE_NAME = "memory.jsonl"
_RUN_START = '{"run":'
_FILE_START = b'{"run":{"name":'
# Readings are spaced by a share of the time gone by, so that the later half of any run holds about 28 of them.
_SPACING = 1 / 40
_LONGEST_GAP_SECONDS = 30
_READINGS_IN_MEMORY = 600
_TYPES_IN_CENSUS = 8


class RecordingHeader(NamedTuple):
    """The first line of a recording. A file may hold several, as a resumed job appends to it."""

    name: str
    memory_limit: int
    file_limit: int | None
    version: int = FORMAT_VERSION


class Census(NamedTuple):
    """Live objects and bytes. `growth` has [objects, bytes] since the first census for the types that grew most."""

    step: int
    epoch: int | None
    python_objects: int
    python_bytes: int
    tensors: int
    tensor_bytes: int
    growth: dict[str, list[int]]


class Findings(NamedTuple):
    """What a check learnt beyond its readings."""

    hit_memory_cap: bool = False
    line: str | None = None
    chain: str | None = None
    stage: str | None = None
    filling: str | None = None
    # What is filling has a known size, for which the machine has room.
    will_fit: bool = False
    cause: str | None = None
    cure: str | None = None
    # The largest shuffle buffer, and its size when full.
    shuffle: str | None = None
    shuffle_bytes: int = 0


Entry = RecordingHeader | Reading | Census | Findings

_ENTRIES: dict[str, type[Entry]] = {"run": RecordingHeader, "reading": Reading, "census": Census, "findings": Findings}
_STORED_NAMES = {kind: name for name, kind in _ENTRIES.items()}
_JSON_TYPES: dict[Any, Any] = {float: int | float, dict[str, list[int]]: dict}


@dataclass
class Recording:
    header: RecordingHeader
    readings: list[Reading] = field(default_factory=list)
    censuses: list[Census] = field(default_factory=list)
    findings: Findings = field(default_factory=Findings)

    def add(self, entry: Reading | Census | Findings) -> None:
        if isinstance(entry, Reading):
            self.readings.append(entry)
        elif isinstance(entry, Census):
            self.censuses.append(entry)
        else:
            self.findings = entry


def check_appendable(path: Path) -> None:
    """Refuses a file that is not a recording. It goes by the first bytes, since a growing file has no fixed digest."""
    with contextlib.suppress(FileNotFoundError), inside(path.parent, path.name).open("rb") as file:
        if not _FILE_START.startswith(file.read(len(_FILE_START))):
            raise NotOursError(f"{path}: is not a memory recording, so it is kept; move it, or record somewhere else.")


def append_entry(path: Path, entry: Entry) -> None:
    line = json.dumps({_STORED_NAMES[type(entry)]: entry._asdict()}, separators=(",", ":"))
    with naming_errors(path), path.open("a", encoding="utf-8") as file:
        # A killed run may have left half a line.
        file.write(f"\n{line}\n" if isinstance(entry, RecordingHeader) and file.tell() else f"{line}\n")


def append_recording(path: Path, recording: Recording) -> None:
    entries: list[Entry] = [recording.header, *recording.readings, *recording.censuses, recording.findings]
    for entry in entries:
        append_entry(path, entry)


def load_recording(path: PathLike) -> Recording:
    """The last run in the file. A line that a kill cut short is passed over."""
    lines: list[tuple[str, str]] = []
    with as_path(path).open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            if line.startswith(_RUN_START):
                lines.clear()
            if lines or line.startswith(_RUN_START):
                lines.append((line, f"{path}:{number}"))
    entries = [entry for line, place in lines if (entry := _parse(line, place))]
    if not entries or not isinstance(entries[0], RecordingHeader):
        raise InputError(f"{path}: not a memory recording. Give the {FILE_NAME} that a check or a training run wrote.")
    recording = Recording(entries[0])
    for entry in entries[1:]:
        if not isinstance(entry, RecordingHeader):
            recording.add(entry)
    return recording


def _parse(line: str, place: str) -> Entry | None:
    try:
        parsed = json.loads(line)
    except ValueError, RecursionError:
        return None
    try:
        ((name, fields),) = parsed.items()
        if name == "run" and fields["version"] > FORMAT_VERSION:
            raise InputError(f"{place}: format version {fields['version']} is newer than this tfpipe; upgrade it.")
        entry = _ENTRIES[name](**fields)
        for field_name, kind in type(entry).__annotations__.items():
            if not isinstance(getattr(entry, field_name), _JSON_TYPES.get(kind) or kind):
                raise TypeError
        return entry
    except InputError:
        raise
    except AttributeError, KeyError, TypeError, ValueError:
        raise InputError(f"{place}: not a line of a memory recording. Give an unedited {FILE_NAME}.") from None


class Recorder:
    """Takes readings and censuses into a recording, and says when the next reading is due."""

    def __init__(self, name: str, path: PathLike | None, process: psutil.Process | None = None) -> None:
        self.recording = Recording(RecordingHeader(name, memory_limit_bytes(), file_limit(process or psutil.Process())))
        self._path = None if path is None else output_path(path).absolute()
        self._first_counts: ObjectCounts | None = None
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
        # Thinned where they lie closest, or the list would itself be a leak. The file keeps them all.
        if len(readings) > _READINGS_IN_MEMORY:
            gaps = [after.seconds - before.seconds for before, after in zip(readings, readings[2:], strict=False)]
            del readings[1 + gaps.index(min(gaps))]
        if self._path:
            append_entry(self._path, entry)

    def read(
        self, step: int, epoch: int | None, *, epoch_end: bool = False, collect: bool = False, reader: str | None = None
    ) -> Reading:
        garbage = _collect_garbage() if collect and gc.isenabled() else 0
        reading = read_from_inside(self.seconds, step, epoch)
        reading = reading._replace(epoch_end=epoch_end, garbage=garbage, reader=reader)
        self.add(reading)
        return reading

    def count_objects(self, step: int, epoch: int | None, found: list[object] | None = None) -> None:
        counts = count_objects(
            live_objects() if found is None else found, leaving_out=[self.recording, self._first_counts]
        )
        if self._first_counts is None:
            self._first_counts = counts
        first = self._first_counts
        objects, sizes = counts.objects - first.objects, counts.sizes - first.sizes
        growth = {name: [objects[name], size] for name, size in sizes.most_common(_TYPES_IN_CENSUS)}
        self.add(Census(step, epoch, *counts.python, *counts.tensors, growth))
        # Otherwise the next reading would blame the program for the lists that the census has just freed.
        readings.trim()


def _collect_garbage() -> int:
    """The heap bytes that were waiting in reference cycles."""
    before = readings.read_heap()
    found = gc.collect()
    after = readings.read_heap()
    return max(before.live - after.live, 0) if found and before and after else 0
