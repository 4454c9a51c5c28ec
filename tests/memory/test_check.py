"""Leaks here end at a small memory cap, so a busy machine changes how long a test takes and not its result."""

import collections
import gc
import itertools
import os
import time
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from tfpipe import InputError
from tfpipe.memory import assert_no_leak, check, check_epochs, write_report
from tfpipe.memory.measure.readings import read_from_inside
from tfpipe.memory.measure.recording import Recorder, load_recording
from tfpipe.memory.report.plot import draw
from tfpipe.memory.trial import Caps, Steps, Trial


@pytest.fixture
def kept(few_objects):
    objects = []
    yield objects
    objects.clear()


def test_a_planted_leak_is_located_and_its_recording_gives_the_same_report(kept, tmp_path):
    def samples():
        while True:
            kept.append(np.ones(50_000, np.uint8))
            yield

    report = check(samples, seconds=300, memory_mib=200, out=tmp_path)
    assert (report.verdict, report.kind, report.types[0].name) == ("leak", "python", "ndarray")
    assert report.mib_per_1000_steps.value == pytest.approx(50_000 * 1000 / 2**20, rel=0.1)
    assert report.line.endswith("kept.append(np.ones(50_000, np.uint8))")
    assert "kept: list of" in report.chain
    assert len(kept) * 50_000 < 2 * 200 * 2**20
    assert write_report(tmp_path) == report
    assert not tracemalloc.is_tracing()


def test_the_verdict_is_given_before_the_line_is_sought(kept, no_modules):
    def samples():
        while True:
            yield kept.append(np.ones(200_000, np.uint8))

    heard = []
    report = check(samples, seconds=300, memory_mib=40, on_leak=lambda so_far: heard.append((so_far, len(kept))))
    ((so_far, steps_by_then),) = heard
    assert (so_far.headline, so_far.line) == ("leak: samples leaks Python objects", None)
    assert steps_by_then < len(kept)
    assert "kept.append" in report.line


def test_a_check_leaves_no_objects_hidden_from_the_collector():
    check(lambda: range(10), seconds=0.05)
    assert gc.get_freeze_count() == 0


def test_assert_no_leak_fails_on_a_leak_and_passes_its_clean_twin(kept):
    def samples(store):
        return (store.append(b"x" * size) for size in itertools.repeat(200_000))

    with pytest.raises(AssertionError, match="leaks Python objects"):
        assert_no_leak(lambda: samples(kept), seconds=300, memory_mib=200)
    recent = collections.deque(maxlen=3)
    assert assert_no_leak(lambda: samples(recent), seconds=300).verdict == "steady"


def test_assert_no_leak_fails_where_it_cannot_tell():
    with pytest.raises(AssertionError, match="may or may not leak"):
        assert_no_leak(lambda: (time.sleep(0.05) for _ in itertools.count()), seconds=0.1)


def test_time_that_readings_spend_waiting_for_a_core_is_not_taken_from_the_run(monkeypatch):
    clock = SimpleNamespace(now=0.0)

    def read_slowly(*arguments):
        clock.now += 0.5
        return read_from_inside(*arguments)

    def steps_of_10_ms():
        while True:
            clock.now += 0.01
            yield

    monkeypatch.setattr("tfpipe.memory.measure.recording.read_from_inside", read_slowly)
    monkeypatch.setattr("tfpipe.memory.trial.time", SimpleNamespace(monotonic=lambda: clock.now, thread_time=float))
    steps = Steps(steps_of_10_ms, "steps")
    Trial(steps, Recorder("steps", None), Caps(seconds=0.2), verdict_after=300).run()
    assert 20 <= steps.step <= 25


def test_a_leak_in_building_is_found_though_no_epoch_ends(kept):
    def make_dataset():
        kept.append(b"x" * (len(kept) + 2**20))
        return range(10**15)

    report = check(make_dataset, seconds=300, memory_mib=100)
    assert (report.verdict, report.kind) == ("leak", "python")
    assert "building" in report.stage
    assert len(kept) < 300


def test_a_pipeline_too_slow_to_build_often_is_not_cleared():
    def make_dataset():
        time.sleep(0.5)
        return range(10**15)

    assert check(make_dataset, seconds=1).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("make_iterable", "options", "message"),
    [
        ([1, 2], {}, "give a function"),
        (lambda: None, {}, "returned NoneType"),
        (list, {}, "gave nothing in epoch 1"),
        (lambda once=iter([1]): once, {}, "gave nothing in epoch 2"),  # noqa: B008
        (lambda: [1], {"seconds": 0}, "seconds is 0"),
        (lambda: [1], {"memory_mib": float("nan")}, "memory_mib is nan"),
    ],
)
def test_bad_input_is_named(make_iterable, options, message):
    with pytest.raises(InputError, match=message):
        check(make_iterable, **options)
    assert gc.get_freeze_count() == 0


def test_epochs_are_reported_one_by_one(kept, tmp_path):
    def train():
        return (kept.append(bytearray(os.urandom(8)) * 50_000) for _ in range(20))

    report = check_epochs({"train": train, "val": lambda: range(5)}, 5, tmp_path)
    assert (report.verdict, report.kind) == ("leak", "python")
    assert [(row.epoch, row.step) for row in report.epochs] == [(epoch, 25 * epoch) for epoch in range(1, 6)]
    assert [row.growing["bytearray"] for row in report.epochs[1:]] == [20] * 4
    assert "bytearray +20" in str(report)
    assert report.picture.read_bytes().startswith(b"\x89PNG")
    figure = draw(load_recording(tmp_path / "memory.jsonl"), report)
    lines = {line.get_label(): line.get_ydata() for axes in figure.axes for line in axes.lines}
    assert list(lines["bytearray"]) == [0, 20, 40, 60, 80]
    assert lines["train"][-1] == pytest.approx(80 * 400_000 / 2**20, rel=0.1)
    assert abs(lines["val"][-1]) < 2
