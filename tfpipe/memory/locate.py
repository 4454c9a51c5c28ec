"""Runs a leaking iterable a little further, to learn which objects grow, what holds them and where they are made."""

import inspect
import itertools
import linecache
import sysconfig
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np

from tfpipe.memory.holders import find_bound, find_chain
from tfpipe.memory.judge import judge
from tfpipe.memory.objects import live_objects, weigh
from tfpipe.memory.recording import Findings
from tfpipe.memory.steps import Steps
from tfpipe.memory.trial import EPOCHS_FOR_STEADY, Trial

_SHARE_OF_RUN = 0.15
_FEWEST_STEPS = 10
_TRACED_SECONDS, _TRACED_FRAMES = 0.4, 12
_TARGETS = 32
_LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OWN_FOLDER = str(Path(__file__).parent)


def find_holder(trial: Trial) -> Findings:
    """Takes the two censuses that give a leak's kind and types, then follows the references to the newest objects."""
    steps, recorder = trial.steps, trial.recorder
    # Both censuses are taken at the same point of an epoch.
    _run_on(trial, 0)
    found = live_objects()
    recorder.count_objects(steps.step, steps.epoch, found)
    old = np.fromiter(map(id, found), np.uintp, len(found))
    del found
    _run_on(trial, max(_SHARE_OF_RUN * steps.step, _fewest_steps(trial)))
    found = live_objects()
    recorder.count_objects(steps.step, steps.epoch, found)
    report = judge(recorder.recording)
    if not report.types:
        return Findings()
    leader = report.types[0].name
    found = [each for each in found if type(each).__name__ == leader]
    new = list(itertools.compress(found, ~np.isin(np.fromiter(map(id, found), np.uintp, len(found)), old)))
    targets = new[:: max(len(new) // _TARGETS, 1)]
    # Where new objects do not explain their type's growth, an old one swells: the largest.
    grown_bytes = recorder.recording.censuses[-1].growth[leader][1]
    if report.kind == "python" and weigh(type(found[0]), new) < grown_bytes / 4:
        targets = [max(found, key=lambda each: weigh(type(each), [each]))]
    roots = {"the iterator": steps.iterator, "the iterable": steps.iterable, steps.name: steps.make_iterable}
    text, chain = find_chain(targets, roots) or (None, [])
    return Findings(chain=text, filling=_describe_filling(trial, chain))


def find_line(trial: Trial) -> str | None:
    """The line of the user's code whose allocations grow most. This ends the trial's iterator."""
    was_tracing = tracemalloc.is_tracing()
    if not was_tracing:
        tracemalloc.start(_TRACED_FRAMES)
    try:
        # The first stretch fills queues and buffers with traced objects, so that they do not count as growth.
        more_steps = max(_SHARE_OF_RUN * trial.steps.step / 8, _fewest_steps(trial))
        _run_on(trial, more_steps, _TRACED_SECONDS)
        before = _traced_bytes_by_line()
        _run_on(trial, more_steps, _TRACED_SECONDS)
        grown = _traced_bytes_by_line() - before
    finally:
        # Stopping while one of the pipeline's threads allocates can crash Python 3.11.
        trial.steps.close()
        if not was_tracing:
            tracemalloc.stop()
    frame = max(grown, key=grown.__getitem__, default=None)
    # Growth that is spread over many lines points at none of them.
    if frame is None or grown[frame] < grown.total() / 3:
        return None
    return f"{frame.filename}:{frame.lineno}: {linecache.getline(frame.filename, frame.lineno).strip()}"


def _fewest_steps(trial: Trial) -> int:
    """Fewer still where a few steps filled the memory cap."""
    return min(_FEWEST_STEPS, trial.steps.step // 8 + 1)


def _run_on(trial: Trial, more_steps: float, seconds: float = np.inf) -> None:
    """Where epochs are short it ends at an epoch's end, as the readings that showed the leak did."""
    steps = trial.steps
    by_epoch = steps.epoch >= EPOCHS_FOR_STEADY - 1
    first, fewest, deadline = steps.step, _fewest_steps(trial), time.monotonic() + seconds
    while True:
        ended = steps.advance()
        taken = steps.step - first
        is_late = taken >= fewest and time.monotonic() > deadline
        if (taken >= more_steps or is_late) and (ended or not by_epoch):
            return


def _describe_filling(trial: Trial, chain: list[object]) -> str | None:
    if bound := find_bound(chain):
        name, length, capacity = bound
        readings = trial.recorder.recording.readings
        # A bound that the machine cannot hold is no bound.
        if (readings[-1].held - readings[0].held) * capacity / length < trial.recorder.recording.header.memory_limit:
            return f"{name} is still filling: it holds {length:,} of {capacity:,} items."
    return None


def _traced_bytes_by_line() -> Counter[tracemalloc.Frame]:
    sizes: Counter[tracemalloc.Frame] = Counter()
    for statistic in tracemalloc.take_snapshot().statistics("traceback"):
        frames = list(reversed(statistic.traceback))
        # Of this package's frames, only those in steps.py lead into the pipeline.
        ours = next((frame for frame in frames if frame.filename.startswith(_OWN_FOLDER)), None)
        frames = frames[: frames.index(ours)] if ours else frames
        if frames and (ours is None or ours.filename == inspect.getfile(Steps)):
            users = (frame for frame in frames if not frame.filename.startswith((*_LIBRARY_FOLDERS, "<frozen")))
            sizes[next(users, frames[0])] += statistic.size
    return sizes
