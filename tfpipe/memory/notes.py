"""Names what looks like a leak and is not, and what the readings at hand could not tell apart."""

from collections.abc import Iterator

import numpy as np

from tfpipe.memory.growth import MIB, Growth, values
from tfpipe.memory.readings import Reading
from tfpipe.memory.recording import Findings
from tfpipe.memory.report import Note, Verdict

_WORTH_NAMING_BYTES = 16 * MIB
# Warm-up comes in a few jumps; a buffer or a cache fills bit by bit.
_WARM_UP_JUMPS = 3


def describe_look_alikes(
    readings: list[Reading], verdict: Verdict, growth: Growth | None, findings: Findings
) -> Iterator[Note]:
    if growth is None:
        yield Note("too-short", "The run was too short to judge: it needs 8 readings or 5 epochs. Let it run longer.")
        return
    if findings.filling:
        yield Note("filling", f"{findings.filling} Make it smaller, or allow the check more time and memory.")
    elif verdict == "inconclusive":
        slowing = "is slowing, as a cache's does" if growth.leading.is_slowing else "is uneven"
        yield Note("unsettled", f"Memory still grows, but the growth {slowing}. Let it run longer.")
    if verdict == "steady":
        yield from _early_growth(readings, growth)
        yield from _sawtooth(readings)
    yield from _kept_by_allocator(readings, growth)
    if (garbage := sum(reading.garbage for reading in readings)) > 4 * _WORTH_NAMING_BYTES:
        yield Note(
            "garbage",
            f"{garbage / MIB:.0f} MiB in all was in reference cycles, which Python frees late. "
            "Break the cycles, or call gc.collect() now and then.",
        )
    if (mapped := _rise(readings, "trimmed") - _rise(readings, "held")) > 4 * _WORTH_NAMING_BYTES:
        yield Note(
            "shared",
            f"{mapped / MIB:.0f} MiB of the rise in RSS is mapped files, which the system takes back when it needs to, "
            "or pages that several processes share. Nothing needs doing.",
        )


def describe_blind_spots(readings: list[Reading], verdict: Verdict) -> Iterator[Note]:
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


def _early_growth(readings: list[Reading], growth: Growth) -> Iterator[Note]:
    held = values(readings, "held") - readings[0].held
    level = min(reading.held for reading in growth.readings) - readings[0].held
    if level < _WORTH_NAMING_BYTES:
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
    if np.count_nonzero(falls > _WORTH_NAMING_BYTES) >= 2:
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
    if kept > _WORTH_NAMING_BYTES:
        yield Note(
            "allocator",
            f"The allocator kept up to {kept / MIB:.0f} MiB that the program had freed. If that is too much, set "
            "MALLOC_ARENA_MAX=2 and MALLOC_MMAP_THRESHOLD_=131072, or preload jemalloc.",
        )
