"""From a recording to a verdict. It reads nothing but the recording, so a saved one is judged as the live one was."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfpipe.memory.judge.growth import COUNTS, MIB, Growth, measure_growth, values
from tfpipe.memory.measure.readings import Reading
from tfpipe.memory.measure.recording import Census, Findings, Recording
from tfpipe.memory.report.report import EpochRow, Kind, Note, Rate, Report, TypeGrowth, Verdict

# Python objects or tensors are the leak if they explain this much of it.
_EXPLAINED = 0.3
_FEWEST_TENSORS = 4
# A small tensor's native handle and buffer cost several times what a census can weigh.
_TENSOR_OVERHEAD = 3
# A type that grew by less than both of these is noise.
_FEWEST_OBJECTS, _FEWEST_BYTES = 8, 1 << 16
_HANDLES_IN_1000_STEPS = 500
_TYPES_SHOWN = 3
WORTH_NAMING_BYTES = 16 * MIB
# Warm-up comes in a few jumps; a buffer or a cache fills bit by bit.
_WARM_UP_JUMPS = 3


def judge(recording: Recording) -> Report:
    readings, findings = judged_readings(recording), recording.findings
    verdict, growth = decide(readings, findings.hit_memory_cap)
    if verdict == "leak" and findings.filling and (findings.will_fit or not findings.hit_memory_cap):
        verdict = "inconclusive"
    leak = growth if verdict == "leak" else None
    kind = _kind(leak, recording.censuses) if leak else None
    has_steps = bool(readings) and readings[0].step is not None
    a_second = _pace(growth) if growth else 0
    return Report(
        name=recording.header.name,
        verdict=verdict,
        kind=kind,
        stage=findings.stage if leak else None,
        steps=(readings[-1].step or 0) - (readings[0].step or 0) if has_steps else None,
        seconds=readings[-1].seconds if readings else 0,
        peak_rss_mib=round(max((reading.rss for reading in readings), default=0) / MIB, 1),
        mib_per_1000_steps=_rate(growth, 1000) if growth and has_steps else None,
        mib_per_hour=_rate(growth, 3600 * a_second) if growth else None,
        handles_per_hour=round(leak.trends[kind].slope * 3600 * a_second) if leak and kind in COUNTS else None,
        seconds_to_limit=_seconds_to_limit(leak, kind, recording) if leak else None,
        types=_growing_types(recording.censuses, kind) if leak else (),
        line=findings.line if leak else None,
        chain=findings.chain if leak else None,
        cause=findings.cause if leak else None,
        cure=findings.cure if leak else None,
        notes=(*_look_alikes(readings, verdict, growth, findings), *_blind_spots(readings, verdict)),
        epochs=_epoch_rows(recording),
    )


def judged_readings(recording: Recording) -> list[Reading]:
    readings = recording.readings
    if readings and readings[0].step is None:
        # Seen from outside, a process that is ending gives its memory back, which says nothing about its run.
        ending = [reading for reading in readings if reading.seconds >= 0.9 * readings[-1].seconds]
        last_peak = max(reversed(ending), key=lambda reading: reading.held)
        return readings[: readings.index(last_peak) + 1]
    return readings


def decide(readings: list[Reading], hit_memory_cap: bool = False) -> tuple[Verdict, Growth | None]:
    half = measure_growth(readings)
    if half is None:
        return "inconclusive", None
    if half.leaking:
        return "leak", half
    if half.is_flat:
        return "steady", half
    # Something began or ended in the later half.
    quarter = measure_growth(readings, share=0.25)
    if quarter and quarter.is_flat and not any(map(quarter.has_grown, quarter.trends)):
        return "steady", quarter
    if hit_memory_cap and (end := measure_growth(readings, share=0)) and end.leaking:
        return "leak", quarter if quarter and quarter.leaking else end
    return "inconclusive", half


def _kind(leak: Growth, censuses: list[Census]) -> Kind | None:
    leaking = leak.leaking
    # A leaked thread or file brings a little memory with it; leaked memory brings neither.
    if "threads" in leaking:
        return "threads"
    if "files" in leaking:
        return "files"
    if "gpu" in leaking:
        return "tensors"
    if leak.readings[-1].step is None:
        return None
    enough = _EXPLAINED * leak.leading.slope
    if len(censuses) >= 2 and (steps := censuses[-1].step - censuses[-2].step):
        before, after = censuses[-2:]
        python = after.python_bytes - before.python_bytes
        has_more_tensors = after.tensors - before.tensors >= min(_FEWEST_TENSORS, steps / 2)
        tensors = _TENSOR_OVERHEAD * (after.tensor_bytes - before.tensor_bytes) if has_more_tensors else 0
        if max(python, tensors) >= enough * steps:
            return "tensors" if tensors > python else "python"
    if "python_blocks" in leaking and leak.trends["python_blocks"].slope >= enough:
        return "python"
    return "native" if len(censuses) >= 2 else None


def _pace(growth: Growth) -> float:
    """Steps a second, or 1 for a process that is seen from outside, whose trends are by the second."""
    return growth.leading.span / max(growth.readings[-1].seconds - growth.readings[0].seconds, 1e-3)


def _rate(growth: Growth, units: float) -> Rate:
    slope, margin = growth.leading.slope, growth.leading.margin
    return Rate(*(_rounded(each * units / MIB) for each in (slope, slope - margin, slope + margin)))


def _seconds_to_limit(leak: Growth, kind: Kind | None, recording: Recording) -> float | None:
    last, header = leak.readings[-1], recording.header
    if kind == "files" and header.file_limit:
        room, slope = header.file_limit - last.files, leak.trends["files"].slope
    elif kind == "threads" or "gpu" in leak.leaking:
        return None
    else:
        room, slope = header.memory_limit - last.held, leak.leading.slope
    return round(max(room, 0) / (slope * _pace(leak))) if slope > 0 else None


def _growing_types(censuses: list[Census], kind: Kind | None) -> tuple[TypeGrowth, ...]:
    if len(censuses) < 2 or censuses[-1].step == censuses[0].step:
        return ()
    thousands = (censuses[-1].step - censuses[0].step) / 1000
    largest = max((size for _, size in censuses[-1].growth.values()), default=0)
    types = [
        TypeGrowth(name, _rounded(objects / thousands), _rounded(size / thousands / MIB))
        for name, (objects, size) in censuses[-1].growth.items()
        if size >= largest / 20 and (objects >= _FEWEST_OBJECTS or size >= _FEWEST_BYTES)
    ]
    # Native memory is often held by a small Python object, such as an image, of which there is then one a step.
    fewest = _HANDLES_IN_1000_STEPS if kind == "native" else 0
    return tuple(each for each in types if each.objects_per_1000_steps >= fewest)[:_TYPES_SHOWN]


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _epoch_rows(recording: Recording) -> tuple[EpochRow, ...]:
    """For a run that counted its objects after every epoch."""
    ends = {reading.step: reading for reading in recording.readings if reading.epoch_end}
    if [census.step for census in recording.censuses] != list(ends):
        return ()
    rows = []
    # The first epoch is compared with itself.
    for before, census in itertools.pairwise(recording.censuses[:1] + recording.censuses):
        grown = {name: objects - before.growth.get(name, [0])[0] for name, (objects, _) in census.growth.items()}
        reading = ends[census.step]
        rows.append(
            EpochRow(
                epoch=(reading.epoch or 0) + 1,
                step=census.step,
                rss_mib=round(reading.rss / MIB, 1),
                held_mib=round(reading.held / MIB, 1),
                new_objects=census.python_objects - before.python_objects,
                tensors=census.tensors,
                growing={name: objects for name, objects in grown.items() if objects > 0},
            )
        )
    return tuple(rows)


def _look_alikes(
    readings: list[Reading], verdict: Verdict, growth: Growth | None, findings: Findings
) -> Iterator[Note]:
    """Notes on what looks like a leak and is not."""
    if growth is None:
        yield Note("too-short", "The run was too short to judge: it needs 8 readings or 5 epochs. Let it run longer.")
        return
    if verdict == "leak" and findings.cause:
        # Graphs, models and figures all leave garbage, but collecting it is no cure.
        return
    if findings.shuffle:
        yield Note(
            "shuffle",
            f"The {findings.shuffle} holds {findings.shuffle_bytes / MIB:,.0f} MiB when full. If that is too much, "
            "make the buffer smaller, or shuffle file names or records before they are decoded.",
        )
    if findings.filling and verdict != "steady":
        yield Note("filling", f"{findings.filling} Make it smaller, or allow it the time and memory to fill.")
    elif verdict == "inconclusive":
        slowing = "is slowing, as a cache's does" if growth.leading.is_slowing else "is uneven"
        yield Note("unsettled", f"Memory still grows, but the growth {slowing}. Let it run longer.")
    if verdict == "steady":
        yield from _early_growth(readings, growth, findings.shuffle_bytes)
        yield from _sawtooth(readings)
    yield from _kept_by_allocator(readings, growth)
    if (garbage := sum(reading.garbage for reading in readings)) > 4 * WORTH_NAMING_BYTES:
        yield Note(
            "garbage",
            f"{garbage / MIB:.0f} MiB in all was in reference cycles, which Python frees late. "
            "Break the cycles, or call gc.collect() now and then.",
        )
    if (mapped := _rise(readings, "trimmed") - _rise(readings, "held")) > 4 * WORTH_NAMING_BYTES:
        yield Note(
            "shared",
            f"{mapped / MIB:.0f} MiB of the rise in RSS is mapped files, which the system takes back when it needs to, "
            "or pages that several processes share. Nothing needs doing.",
        )


def _blind_spots(readings: list[Reading], verdict: Verdict) -> Iterator[Note]:
    """Notes on what these readings cannot tell apart."""
    if readings and readings[-1].step is None and verdict != "steady":
        yield Note(
            "unseen",
            "From outside a process, Python objects, tensors, native memory and memory that the allocator keeps cannot "
            "be told apart. `tfpipe memory check`, or a Watcher in the loop, can tell them apart.",
        )
    elif readings and readings[-1].step is not None and readings[-1].heap is None:
        yield Note(
            "unseen",
            "The allocator is not glibc's (2.33 or later), so a native leak cannot be told from memory that the "
            "allocator keeps, and growth under 4 MiB may go unseen.",
        )


def _rise(readings: list[Reading], name: str) -> int:
    """From the second reading, by which the libraries are loaded."""
    return (getattr(readings[-1], name) or 0) - (getattr(readings[1], name) or 0)


def _early_growth(readings: list[Reading], growth: Growth, named_bytes: int) -> Iterator[Note]:
    held = values(readings, "held") - readings[0].held
    level = min(reading.held for reading in growth.readings) - readings[0].held
    if level < max(WORTH_NAMING_BYTES, 2 * named_bytes):
        return
    done = int(np.argmax(held >= 0.9 * level))
    reading = readings[done]
    until = f"{reading.seconds:.0f} s" if reading.step is None else f"step {reading.step:,}"
    rise = f"Memory rose by {level / MIB:.0f} MiB until about {until}, then stayed level"
    if np.sort(np.diff(held[: done + 1]))[-_WARM_UP_JUMPS:].sum() >= 0.8 * level:
        yield Note("warm-up", f"{rise}: warm-up, or a buffer that fills at once. Allow for it in the memory limit.")
    else:
        yield Note("filling", f"{rise}: a buffer or cache filled. If that is too much, make it smaller.")


def _sawtooth(readings: list[Reading]) -> Iterator[Note]:
    held = values(readings, "held")
    falls = held[:-1] - held[1:]
    if np.count_nonzero(falls > WORTH_NAMING_BYTES) >= 2:
        height = np.max(np.maximum.accumulate(held) - held)
        yield Note(
            "sawtooth",
            f"Memory rises and falls by up to {height / MIB:.0f} MiB and its floor stays level. "
            "Allow for the peaks, or release it more often.",
        )


def _kept_by_allocator(readings: list[Reading], growth: Growth) -> Iterator[Note]:
    kept = max(reading.rss - (reading.trimmed or reading.rss) for reading in readings)
    if growth.is_fragmenting:
        kept = max(kept, growth.readings[-1].heap_free or 0)
    if kept > WORTH_NAMING_BYTES:
        yield Note(
            "allocator",
            f"The allocator kept up to {kept / MIB:.0f} MiB that the program had freed. If that is too much, set "
            "MALLOC_ARENA_MAX=2 and MALLOC_MMAP_THRESHOLD_=131072, or preload jemalloc.",
        )
