"""`check`: runs an iterable until it can tell whether it leaks, then finds out where."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.memory.judge.growth import MIB
from tfpipe.memory.judge.verdict import WORTH_NAMING_BYTES, judge
from tfpipe.memory.locate import stage_search
from tfpipe.memory.locate.causes import Cause
from tfpipe.memory.locate.holders import find_holder, find_line
from tfpipe.memory.measure.recording import Findings, Recorder, append_recording
from tfpipe.memory.measure.tensorflow_internals import (
    Buffer,
    describe_stage,
    is_dataset,
    is_endless,
    list_buffers,
    list_stages,
)
from tfpipe.memory.report.files import recording_in, write_report
from tfpipe.memory.report.report import Report
from tfpipe.memory.trial import EPOCHS_FOR_STEADY, Caps, Factory, Steps, Trial

_logger = logging.getLogger(__name__)

REBUILDING = "building the pipeline again each epoch"
# A part of the pipeline runs until the leak, were it there, would have grown by this much.
_MIB_TO_SEE = 4
_SHORTEST_PART_SECONDS = 1.5
_SHORTEST_GAP_SECONDS = 0.2

OnLeak = Callable[[Report], object]


def _log_leak(report: Report) -> None:
    _logger.info("%s; looking for where", report.headline)


def check(
    make_iterable: Factory,
    *,
    seconds: float = Caps.seconds,
    memory_mib: float = Caps.memory_mib,
    out: PathLike | None = None,
    on_leak: OnLeak = _log_leak,
) -> Report:
    """`make_iterable` returns a tf.data data set or any iterable, perhaps endless, and is called for each epoch.

    The run ends once it can tell, after `seconds`, or when memory has grown by `memory_mib`. Locating a leak takes a
    little more of each, and before that `on_leak` is given the report so far. With `out`, the recording, a picture
    and a page go into that folder.
    """
    if not callable(make_iterable):
        found = type(make_iterable).__name__
        raise InputError(f"found {found}; give a function that returns the iterable, such as `lambda: dataset`.")
    caps = Caps(seconds, memory_mib)
    name = getattr(make_iterable, "__name__", "<lambda>").replace("<lambda>", "the iterable")
    path = None if out is None else recording_in(out)
    recorder = Recorder(name, path)
    with contextlib.closing(Steps(make_iterable, name)) as steps:
        is_building_unchecked = _run_and_locate(steps, recorder, caps, on_leak)
    if is_building_unchecked and (rebuilds := _try_rebuilding(steps, caps, on_leak)):
        first, recorder = recorder.recording.findings, rebuilds
        recorder.add(recorder.recording.findings._replace(shuffle=first.shuffle, shuffle_bytes=first.shuffle_bytes))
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


def _run_and_locate(steps: Steps, recorder: Recorder, caps: Caps, on_leak: OnLeak) -> bool:
    """Records the run and its findings. True if it saw no leak, but too few epochs to rule out one in building."""
    is_tf_data = is_dataset(steps.build())
    # Pickled now, since afterwards the factory may hold all that it has leaked.
    packed = stage_search.pack(steps.make_iterable) if is_tf_data else None
    # An iterator that is dropped half way may leave threads behind that a whole epoch would not.
    is_reusable = not isinstance(steps.iterable, Iterator) and not is_endless(steps.iterable)
    trial = Trial(steps, recorder, caps)
    # After the first step a shuffle buffer is full.
    shuffles = list_buffers(steps.iterator, "shuffle", 1) if is_tf_data else []
    caches = list_buffers(steps.iterator, "cache", 1) if is_tf_data else []
    if any(cache.is_endless for cache in caches):
        trial.verdict_after = _SHORTEST_PART_SECONDS
    cause, findings = _run_until_clear(trial) or (None, None)
    report = judge(recorder.recording)
    if findings and report.verdict == "leak":
        # The search for the stage may yet show that native growth is only a cache's.
        if cause or not (caches and report.kind == "native"):
            on_leak(report)
        findings = findings._replace(line=find_line(trial, cause, findings))
        steps.close()
        recorder.add(findings)
        seconds = _seconds_to_see(report, longest=trial.seconds)
        if named := [cache for cache in caches if cache.stage == findings.stage]:
            recorder.add(findings._replace(line=stage_search.line_of_stage(steps.make_iterable, named[0].position)))
        elif is_tf_data:
            recorder.add(_with_stage(findings, steps, caps, seconds, packed))
        elif is_reusable and steps.epoch and not stage_search.leaks_when_built_once(steps.build(), caps, seconds):
            recorder.add(findings._replace(stage=REBUILDING))
    steps.close()
    _name_the_largest(shuffles, steps.make_iterable, recorder)
    return findings is None and is_reusable and steps.epoch < EPOCHS_FOR_STEADY and not trial.hit_memory_cap


def _name_the_largest(shuffles: list[Buffer], make_iterable: Factory, recorder: Recorder) -> None:
    largest = max(shuffles, key=lambda each: each.full_bytes or 0, default=None)
    if largest and largest.full_bytes and largest.full_bytes >= WORTH_NAMING_BYTES:
        line = stage_search.line_of_stage(make_iterable, largest.position)
        name = f"buffer of {largest.capacity:,} elements in the {largest.stage}{f' ({line})' if line else ''},"
        recorder.add(recorder.recording.findings._replace(shuffle=name, shuffle_bytes=largest.full_bytes))


def _seconds_to_see(leak: Report, longest: float) -> float:
    """How long a part of the pipeline must run to show this leak."""
    if leak.handles_per_hour:
        return _SHORTEST_PART_SECONDS
    if leak.mib_per_hour is None or leak.mib_per_hour.value <= 0:
        return longest
    needed = _MIB_TO_SEE / leak.mib_per_hour.value * 3600
    return min(max(needed, _SHORTEST_PART_SECONDS), longest)


def _run_until_clear(trial: Trial) -> tuple[Cause | None, Findings] | None:
    """Finds and records what holds the growth. None where there is no leak."""
    # A second run follows only if the growth turns out to be a buffer's, to see whether it fills.
    for to_a_cap in (False, True):
        is_leak = trial.run(to_a_cap=to_a_cap) == "leak"
        trial.recorder.add(Findings(hit_memory_cap=trial.hit_memory_cap))
        if not is_leak:
            return None
        _logger.info("Memory grows with each step; looking for the cause")
        cause, findings = find_holder(trial)
        findings = findings._replace(hit_memory_cap=trial.hit_memory_cap)
        trial.recorder.add(findings)
        if not findings.filling or trial.hit_memory_cap or trial.hit_time_cap:
            break
    return cause, findings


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
    stage = describe_stage(stages, found)
    line = findings.line or stage_search.line_of_stage(steps.make_iterable, found)
    is_filling = caches[found] and not findings.cause
    return findings._replace(stage=stage, line=line, filling=f"The {stage}, is still filling." if is_filling else None)


def _try_rebuilding(steps: Steps, caps: Caps, on_leak: OnLeak) -> Recorder | None:
    """Looks for a leak in building the pipeline, with epochs of one step. Returns its recorder, or None if clean."""
    name = f"{steps.name}, built again for each step,"
    recorder = Recorder(name, None)
    with contextlib.closing(Steps(lambda: itertools.islice(steps.make_iterable(), 1), name)) as builds:
        for seconds in (caps.seconds / 4, caps.seconds):
            trial = Trial(builds, recorder, replace(caps, seconds=seconds))
            if found := _run_until_clear(trial):
                cause, findings = found
                if findings.filling:
                    return None
                on_leak(judge(recorder.recording))
                recorder.add(findings._replace(stage=REBUILDING, line=find_line(trial, cause, findings)))
                return recorder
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
            step = sum(each.step for each in readers)
            if reader is not readers[-1]:
                # So that what this reader left behind is not put down to the next.
                recorder.read(step, epoch, collect=True, reader=reader.name)
        recorder.count_objects(step, epoch)
        reading = recorder.read(step, epoch, epoch_end=True, reader=readers[-1].name)
        _logger.info("Epoch %d/%d: %d steps so far, RSS %.0f MiB", epoch + 1, epochs, step, reading.rss / MIB)
    return write_report(path)


def _run_epoch(reader: Steps, recorder: Recorder, other_steps: int) -> None:
    due = 0.0
    while not reader.advance():
        if time.monotonic() >= due:
            recorder.read(other_steps + reader.step, reader.epoch, reader=reader.name)
            due = time.monotonic() + max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS)
