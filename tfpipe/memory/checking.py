"""`check`: runs an iterable until it can tell whether it leaks, then finds out where."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.memory import prefixes
from tfpipe.memory.judge import judge
from tfpipe.memory.locate import find_holder, find_line
from tfpipe.memory.recorder import Recorder
from tfpipe.memory.recording import Findings, append_recording
from tfpipe.memory.report import Report
from tfpipe.memory.report_files import recording_in, write_report
from tfpipe.memory.steps import Factory, Steps
from tfpipe.memory.tensorflow_internals import is_dataset, is_endless, list_stages
from tfpipe.memory.trial import EPOCHS_FOR_STEADY, Caps, Trial

_logger = logging.getLogger(__name__)

REBUILDING = "building the pipeline again each epoch"
# A part of the pipeline runs until the leak, were it there, would have grown by this much.
_MIB_TO_SEE, _SHORTEST_PART_SECONDS = 4, 1.5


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
        may_be_rebuilt = _run_and_locate(steps, recorder, caps)
    if may_be_rebuilt and (rebuilds := _try_rebuilding(steps, caps)):
        recorder = rebuilds
        if path:
            append_recording(path, recorder.recording)
    return write_report(path) if path else judge(recorder.recording)


def assert_no_leak(make_iterable: Factory, **options: Any) -> Report:
    """`check` for tests: raises AssertionError with the report on a leak, and where it cannot tell."""
    __tracebackhide__ = True
    report = check(make_iterable, **options)
    if report.verdict == "leak":
        raise AssertionError(str(report))
    if report.verdict == "inconclusive":
        raise AssertionError(f"{report}\nA leak was not ruled out; give the check more `seconds`.")
    return report


def _run_and_locate(steps: Steps, recorder: Recorder, caps: Caps) -> bool:
    """Whether the run found no leak but saw too few epochs to clear the building of the pipeline."""
    is_tf_data = is_dataset(steps.build())
    # Packed now, since afterwards the factory may hold all that it has leaked.
    packed = prefixes.pack(steps.make_iterable) if is_tf_data else None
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
        mib_a_second = max(report.mib_per_hour.value / 3600 if report.mib_per_hour else 0, 1e-9)
        seconds = min(max(_MIB_TO_SEE / mib_a_second, _SHORTEST_PART_SECONDS), trial.seconds)
        seconds = _SHORTEST_PART_SECONDS if report.handles_per_hour else seconds
        if is_tf_data:
            recorder.add(_with_stage(findings, steps, caps, seconds, packed))
        elif is_reusable and steps.epoch and not prefixes.leaks_when_built_once(steps.build(), caps, seconds):
            recorder.add(findings._replace(stage=REBUILDING))
    return False


def _run_until_clear(trial: Trial) -> Findings | None:
    """What holds the growth, or None where there is no leak."""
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
    found = prefixes.find_stage(
        prefixes.Search(inputs, caches, steps.epoch > 0, caps, seconds), steps.make_iterable, packed
    )
    if found is None:
        return findings._replace(stage=REBUILDING)
    stage = f"{stages[found].label}, stage {found + 1} of {len(stages)}"
    return findings._replace(stage=stage, filling=f"The {stage}, is still filling." if caches[found] else None)


def _try_rebuilding(steps: Steps, caps: Caps) -> Recorder | None:
    """Epochs of one step each show in seconds what whole epochs would take hours to. The recorder, unless cleared."""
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
