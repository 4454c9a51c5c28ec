"""Runs a leaking iterable a little further, to learn which objects grow, what holds them and where they are made."""

import collections
import contextlib
import inspect
import itertools
import sys
import time
import tracemalloc
import types
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.memory.judge.verdict import decide, judge
from tfpipe.memory.locate.causes import Cause, Signs, find_filling_cache, find_iterators, makers_of
from tfpipe.memory.locate.users_code import CallSpy, describe_line, is_users
from tfpipe.memory.measure.objects import live_objects, referents_of, weigh
from tfpipe.memory.measure.recording import Findings
from tfpipe.memory.report.report import Report
from tfpipe.memory.trial import EPOCHS_FOR_STEADY, Steps, Trial

_SHARE_OF_RUN = 0.15
_FEWEST_STEPS = 10
_TRACED_SECONDS, _TRACED_FRAMES = 0.4, 12
_SPIED_SECONDS = 10
_TARGETS = 32
_OWN_FOLDER = str(Path(__file__).parents[1])
_LONGEST_CHAIN = 9
_LONGEST_KEY = 40

Chain = list[Any]
"""The objects that keep one alive, each referring to the next."""


def find_holder(trial: Trial) -> tuple[Cause | None, Findings]:
    """Takes the two censuses that give a leak's kind, types and cause, then finds what holds the newest objects."""
    steps, recorder = trial.steps, trial.recorder
    leak = decide(recorder.recording.readings, trial.hit_memory_cap)[1]
    # Both censuses are taken at the same point of an epoch.
    _run_on(trial, 0)
    found = live_objects()
    recorder.count_objects(steps.step, steps.epoch, found)
    cache = leak and find_filling_cache(find_iterators(found), leak, steps.step)
    old, old_signs = _addresses(found), Signs(found, steps.step)
    del found
    _run_on(trial, max(_SHARE_OF_RUN * steps.step, _fewest_steps(trial)))
    found = live_objects()
    recorder.count_objects(steps.step, steps.epoch, found)
    report = judge(recorder.recording)
    cause, findings = Signs(found, steps.step).explain(old_signs)
    if cache and not cause and report.kind == "native":
        return None, cache
    text, chain = _chain_to_newest(trial, report, found, old) or (None, [])
    if cause and any(_package_of(link) in cause.holders for link in chain[:-1]):
        return cause, findings
    if cause and cause.holders and chain and _is_users(chain[0]):
        # The habit is there, but most of the growth is in something else that the user keeps.
        cause, findings = None, Findings()
    return cause, findings._replace(chain=text, filling=_describe_filling(trial, chain))


def find_line(trial: Trial, cause: Cause | None, findings: Findings) -> str | None:
    """The user's line: where the cause is set off, or else where the objects at the end of the chain are made."""
    with CallSpy(makers_of(cause), seconds=_SPIED_SECONDS) as spy:
        while spy.is_on:
            trial.steps.advance()
    return spy.line or (_line_that_allocates(trial) if findings.chain else None)


def _is_users(root: object) -> bool:
    return not isinstance(root, types.ModuleType) or is_users(getattr(root, "__file__", None) or "<frozen")


def _package_of(link: object) -> str:
    home = link.__name__ if isinstance(link, types.ModuleType) else type(link).__module__
    return str(home).partition(".")[0]


def _chain_to_newest(trial: Trial, report: Report, found: list[object], old: np.ndarray) -> tuple[str, Chain] | None:
    if not report.types:
        return None
    steps, recorder = trial.steps, trial.recorder
    leader = report.types[0].name
    found = [each for each in found if type(each).__name__ == leader]
    new = list(itertools.compress(found, ~np.isin(_addresses(found), old)))
    targets = new[:: max(len(new) // _TARGETS, 1)]
    # Where new objects do not explain their type's growth, an old one swells: the largest.
    grown_bytes = recorder.recording.censuses[-1].growth[leader][1]
    if report.kind == "python" and weigh(type(found[0]), new) < grown_bytes / 4:
        targets = [max(found, key=lambda each: weigh(type(each), [each]))]
    roots = {"the iterator": steps.iterator, "the iterable": steps.iterable, steps.name: steps.make_iterable}
    return find_chain(targets, roots)


def _line_that_allocates(trial: Trial) -> str | None:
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
        # Stopping while one of the pipeline's threads allocates has crashed Python.
        trial.steps.close()
        if not was_tracing:
            tracemalloc.stop()
    frame = max(grown, key=grown.__getitem__, default=None)
    # Growth that is spread over many lines points at none of them.
    if frame is None or grown[frame] < grown.total() / 3:
        return None
    return describe_line(frame.filename, frame.lineno)


def _addresses(objects: list[object]) -> np.ndarray:
    """As an array, which neither keeps the objects alive nor adds any to the next census."""
    return np.fromiter(map(id, objects), np.uintp, len(objects))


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
        # Of this package's frames, only those in the file of `Steps` lead into the pipeline.
        ours = next((frame for frame in frames if frame.filename.startswith(_OWN_FOLDER)), None)
        frames = frames[: frames.index(ours)] if ours else frames
        if frames and (ours is None or ours.filename == inspect.getfile(Steps)):
            users = (frame for frame in frames if is_users(frame.filename))
            sizes[next(users, frames[0])] += statistic.size
    return sizes


def find_chain(targets: list[Any], roots: Mapping[str, object]) -> tuple[str, Chain] | None:
    """The commonest way to the targets from a module or a named root: (its text, its objects).

    It searches forwards, since the collector cannot name the referrers of what sits in an untracked dict or tuple.
    """
    named = {f"module {name}": module for name, module in sys.modules.copy().items()} | dict(roots)
    names = {id(root): name for name, root in reversed(named.items())}
    chains = list(_shortest_chains(list(named.values()), {id(target) for target in targets}))
    if not chains:
        return None
    shapes = [tuple(map(type, chain)) for chain in chains]
    ((commonest, _),) = Counter(shapes).most_common(1)
    chain = chains[shapes.index(commonest)]
    links = [names[id(chain[0])], *itertools.islice(_describe_links(chain), _LONGEST_CHAIN)]
    if len(links) > _LONGEST_CHAIN:
        links[-2:] = ["...", type(chain[-1]).__name__]
    return " -> ".join(links), chain


def find_bound(chain: Chain) -> tuple[str, int, int] | None:
    """(name, length, capacity) of a container on the chain that will stop growing."""
    for link in chain:
        with contextlib.suppress(Exception):  # Any object may compute its attributes.
            if isinstance(link, collections.deque):
                length, capacity = len(link), link.maxlen
            elif hasattr(link, "cache_info"):
                length, capacity = link.cache_info().currsize, link.cache_info().maxsize
            else:
                length, capacity = link.qsize() if hasattr(link, "qsize") else len(link), link.maxsize
            if capacity and 0 < length < capacity:
                return getattr(link, "__name__", type(link).__name__), length, capacity
    return None


def _shortest_chains(level: list[Any], wanted: set[int]) -> Iterator[Chain]:
    parents: dict[int, Any] = dict.fromkeys(map(id, level))
    # Half of the targets are enough to tell the commonest chain. The rest may be unreachable, which takes a full walk.
    missing = (len(wanted) + 1) // 2
    while level and missing > 0:
        reached = []
        for parent in level:
            for child in referents_of([parent]):
                if id(child) not in parents:
                    parents[id(child)] = parent
                    reached.append(child)
        for target in (each for each in reached if id(each) in wanted):
            missing -= 1
            chain = [target]
            while (holder := parents[id(chain[-1])]) is not None:
                chain.append(holder)
            yield chain[::-1]
        level = reached


def _describe_links(chain: Chain) -> Iterator[str]:
    owner = chain[0]
    for link in chain[1:]:
        # An object's __dict__ and a function's cells are how Python stores a name, not places that the user made.
        if link is not chain[-1] and _only_stores_names(link, owner):
            continue
        kind = type(link).__name__
        if isinstance(link, list | dict | set | collections.deque):
            kind += f" of {len(link):,}"
        name = next((name for name, value in _names_in(owner) if value is link), None)
        yield f"{name}: {kind}" if name else kind
        owner = link


def _only_stores_names(link: object, owner: object) -> bool:
    if isinstance(owner, types.FunctionType) and (link is owner.__closure__ or link is owner.__defaults__):
        return True
    if isinstance(owner, type):
        return type(link) is dict and link.keys() == vars(owner).keys()
    return isinstance(link, types.CellType) or link is getattr(owner, "__dict__", None)


def _names_in(owner: Any) -> Iterator[tuple[str, object]]:
    if isinstance(owner, dict):
        yield from ((repr(key[:_LONGEST_KEY]), value) for key, value in owner.copy().items() if isinstance(key, str))
    elif isinstance(owner, types.GeneratorType) and owner.gi_frame:
        yield from owner.gi_frame.f_locals.items()
    elif isinstance(owner, types.FunctionType):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            contents = [cell.cell_contents for cell in owner.__closure__ or ()]
            yield from zip(owner.__code__.co_freevars, contents, strict=True)
        yield from (("default argument", value) for value in owner.__defaults__ or ())
    yield from dict(getattr(owner, "__dict__", {})).items()
