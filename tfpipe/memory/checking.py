"""`check`: runs an iterable until it can tell whether it leaks, then finds out where."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.memory.judge.growth import MIB
from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.locate import stage_search
from tfpipe.memory.locate.holders import find_holder, find_line
from tfpipe.memory.measure.recording import Findings, Recorder, append_recording
from tfpipe.memory.measure.tensorflow_internals import is_dataset, is_endless, list_stages
from tfpipe.memory.report.files import recording_in, write_report
from tfpipe.memory.report.report import Report
from tfpipe.memory.trial import EPOCHS_FOR_STEADY, Caps, Factory, Steps, Trial

_logger = logging.getLogger(__name__)

REBUILDING = "building the pipeline again each epoch"
# A part of the pipeline runs until the leak, were it there, would have grown by this much.
_MIB_TO_SEE = 4
_SHORTEST_PART_SECONDS = 1.5
_SHORTEST_GAP_SECONDS = 0.2


def check(
    make_iterable: Factory,
    *,
    seconds: float = Caps.seconds,
    memory_mib: float = Caps.memory_mib,
    out: PathLike | None = None,
) -> Report:
    """`make_iterable` returns a tf.data data set or any iterable, perhaps endless, and is called for each epoch.

    The run ends once it can tell, after `seconds`, or when memory has grown by `memory_mib`. Locating a leak takes a
    little more of each. With `out`, the recording, a picture and a page go into that folder.
    """
    if not callable(make_iterable):
        found = type(make_iterable).__name__
        raise InputError(f"found {found}; give a function that returns the iterable, such as `lambda: dataset`.")
    caps = Caps(seconds, memory_mib)
    name = getattr(make_iterable, "__name__", "<lambda>").replace("<lambda>", "the iterable")
    path = None if out is None else recording_in(out)
    recorder = Recorder(name, path)
    with contextlib.closing(Steps(make_iterable, name)) as steps:
        is_building_unchecked = _run_and_locate(steps, recorder, caps)
    if is_building_unchecked and (rebuilds := _try_rebuilding(steps, caps)):
        recorder = rebuilds
        if path:
            append_recording(path, recorder.recording)
    return write_report(path) if path else judge(recorder.recording)


def assert_no_leak(
    make_iterable: Factory,
    *,
    seconds: float = Caps.seconds,
    memory_mib: float = Caps.memory_mib,
    out: PathLike | None = None,
) -> Report:
    """`check` for tests: raises AssertionError with the report on a leak, and where it cannot tell."""
    __tracebackhide__ = True
    report = check(make_iterable, seconds=seconds, memory_mib=memory_mib, out=out)
    if report.verdict == "leak":
        raise AssertionError(str(report))
    if report.verdict == "inconclusive":
        raise AssertionError(f"{report}\nA leak was not ruled out; give the check more `seconds`.")
    return report


def _run_and_locate(steps: Steps, recorder: Recorder, caps: Caps) -> bool:
    """Records the run and its findings. True if it saw no leak, but too few epochs to rule out one in building."""
    is_tf_data = is_dataset(steps.build())
    # Pickled now, since afterwards the factory may hold all that it has leaked.
    packed = stage_search.pack(steps.make_iterable) if is_tf_data else None
    # An iterator that is dropped half way may leave threads behind that a whole epoch would not.
    is_reusable = not isinstance(steps.iterable, Iterator) and not is_endless(steps.iterable)
    trial = Trial(steps, recorder, caps)
    findings = _run_until_clear(trial)
    if findings is None:
        return is_reusable and steps.epoch < EPOCHS_FOR_STEADY and not trial.hit_memory_cap
    if findings.chain:
        findings = findings._replace(line=find_line(trial))
    steps.close()
    recorder.add(findings)
    report = judge(recorder.recording)
    if report.verdict == "leak":
        seconds = _seconds_to_see(report, longest=trial.seconds)
        if is_tf_data:
            recorder.add(_with_stage(findings, steps, caps, seconds, packed))
        elif is_reusable and steps.epoch and not stage_search.leaks_when_built_once(steps.build(), caps, seconds):
            recorder.add(findings._replace(stage=REBUILDING))
    return False


def _seconds_to_see(leak: Report, longest: float) -> float:
    """How long a part of the pipeline must run to show this leak."""
    if leak.handles_per_hour:
        return _SHORTEST_PART_SECONDS
    if leak.mib_per_hour is None or leak.mib_per_hour.value <= 0:
        return longest
    needed = _MIB_TO_SEE / leak.mib_per_hour.value * 3600
    return min(max(needed, _SHORTEST_PART_SECONDS), longest)


def _run_until_clear(trial: Trial) -> Findings | None:
    """What holds the growth, or None where there is no leak."""
    # A second run follows only if the growth turns out to be a buffer's, to see whether it fills.
    for to_a_cap in (False, True):
        is_leak = trial.run(to_a_cap=to_a_cap) == "leak"
        trial.recorder.add(Findings(hit_memory_cap=trial.hit_memory_cap))
        if not is_leak:
            return None
        _logger.info("Memory grows with each step; looking for the cause")
        findings = find_holder(trial)._replace(hit_memory_cap=trial.hit_memory_cap)
        if not findings.filling or trial.hit_memory_cap or trial.hit_time_cap:
            break
    return findings


def _with_stage(findings: Findings, steps: Steps, caps: Caps, seconds: float, packed: bytes | None) -> Findings:
    stages = list_stages(steps.build())
    steps.close()
    _logger.info("Running parts of the pipeline's %d stages", len(stages))
    inputs, caches = [stage.inputs for stage in stages], [stage.method == "cache" for stage in stages]
    found = stage_search.find_stage(
        stage_search.Search(inputs, caches, steps.epoch > 0, caps, seconds), steps.make_iterable, packed
    )
    if found is None:
        return findings._replace(stage=REBUILDING)
    stage = f"{stages[found].label}, stage {found + 1} of {len(stages)}"
    return findings._replace(stage=stage, filling=f"The {stage}, is still filling." if caches[found] else None)


def _try_rebuilding(steps: Steps, caps: Caps) -> Recorder | None:
    """Looks for a leak in building the pipeline, with epochs of one step. Returns its recorder, or None if clean."""
    name = f"{steps.name}, built again for each step,"
    recorder = Recorder(name, None)
    with contextlib.closing(Steps(lambda: itertools.islice(steps.make_iterable(), 1), name)) as builds:
        for seconds in (caps.seconds / 4, caps.seconds):
            trial = Trial(builds, recorder, replace(caps, seconds=seconds))
            findings = _run_until_clear(trial)
            if findings is not None:
                recorder.add(findings._replace(stage=REBUILDING, line=find_line(trial) if findings.chain else None))
                return None if findings.filling else recorder
            if judge(recorder.recording).verdict == "steady":
                return None
            if trial.hit_memory_cap:
                break
    return recorder


def check_epochs(factories: Mapping[str, Factory], epochs: int, out: PathLike) -> Report:
    """Builds every iterable anew for each epoch, runs it to its end, and then counts memory and objects.

    The recording, picture and page go into `out`.
    """
    if epochs < 1 or not factories:
        raise InputError(f"found {epochs} epochs of {len(factories)} readers; give at least one of each.")
    path = recording_in(out)
    recorder = Recorder(" + ".join(factories), path)
    readers = [Steps(make_iterable, name) for name, make_iterable in factories.items()]
    for epoch in range(epochs):
        for reader in readers:
            with contextlib.closing(reader):
                _run_epoch(reader, recorder, sum(other.step for other in readers if other is not reader))
        step = sum(reader.step for reader in readers)
        recorder.count_objects(step, epoch)
        reading = recorder.read(step, epoch, epoch_end=True)
        _logger.info("Epoch %d/%d: %d steps so far, RSS %.0f MiB", epoch + 1, epochs, step, reading.rss / MIB)
    return write_report(path)


def _run_epoch(reader: Steps, recorder: Recorder, other_steps: int) -> None:
    due = 0.0
    while not reader.advance():
        if time.monotonic() >= due:
            recorder.read(other_steps + reader.step, reader.epoch)
            due = time.monotonic() + max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS)
