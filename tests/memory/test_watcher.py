import logging
from types import SimpleNamespace

import pytest

from tfpipe.memory import Watcher, watcher
from tfpipe.memory.measure import recording
from tfpipe.memory.measure.recording import load_recording


@pytest.fixture
def loop(monkeypatch, recording_of, caplog):
    """Runs a watcher over made-up readings, on a clock where a step takes 0.1 s."""
    clock = SimpleNamespace(now=0.0, cpu=0.0, censuses=0)
    fake_time = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: clock.cpu)
    monkeypatch.setattr(watcher, "time", fake_time)
    monkeypatch.setattr(recording, "time", fake_time)

    def live_objects():
        clock.censuses += 1
        return []

    monkeypatch.setattr(watcher, "live_objects", live_objects)

    def run(heap, reading_seconds=0.01, **options):
        readings = recording_of(steps=2000, points=2000, heap=heap).readings

        def read(seconds, step, epoch):
            clock.cpu += reading_seconds
            return readings[step]._replace(seconds=seconds)

        monkeypatch.setattr(recording, "read_from_inside", read)
        monkeypatch.setattr(watcher, "own_rss", lambda: readings[round(10 * clock.now)].rss)
        with caplog.at_level(logging.WARNING, "tfpipe"), Watcher(**options) as watching:
            for _ in range(2000):
                clock.now += 0.1
                watching.step()
        return SimpleNamespace(report=watching.report(), warnings=caplog.messages, **vars(clock))

    return run


def test_a_leak_draws_one_warning(loop):
    run = loop(lambda step: 200_000 * step)
    assert run.report.verdict == "leak"
    assert [message.splitlines()[0] for message in run.warnings] == ["leak: training leaks native memory"]
    assert run.censuses == 2


def test_a_fast_leak_is_caught_even_where_readings_are_too_dear_to_take_often(loop):
    assert len(loop(lambda step: 1_000_000 * step, reading_seconds=5).warnings) == 1


def test_a_clean_loop_is_sampled_within_its_budget_and_never_counted(loop):
    run = loop(lambda step: 0)
    assert (run.report.verdict, run.warnings, run.censuses) == ("steady", [], 0)
    assert run.cpu < 0.01 * run.now + 0.15


def test_a_cache_that_is_expected_to_fill_draws_no_warning(loop):
    run = loop(lambda step: 2_000_000 * min(step, 600), warm_up_steps=600)
    assert (run.report.verdict, run.warnings) == ("steady", [])


@pytest.mark.parametrize(("warm_up_steps", "verdict"), [(5000, "inconclusive"), (300, "leak")])
def test_growth_is_judged_a_leak_only_after_the_warm_up(loop, warm_up_steps, verdict):
    run = loop(lambda step: 200_000 * step, warm_up_steps=warm_up_steps)
    assert (run.report.verdict, len(run.warnings)) == (verdict, verdict == "leak")


def test_the_file_is_readable_while_the_loop_runs_and_a_second_run_keeps_the_first(tmp_path):
    path = tmp_path / "new" / "memory.jsonl"
    Watcher(path, name="first").step(7, epoch=2)
    assert [(each.step, each.epoch) for each in load_recording(path).readings] == [(7, 2)]
    first = path.read_text()
    Watcher(path, name="second").step(8)
    assert path.read_text().startswith(first)
    assert load_recording(path).header.name == "second"


@pytest.mark.parametrize("fails_from_the_start", [True, False])
def test_a_path_that_cannot_be_written_never_stops_the_loop(tmp_path, caplog, fails_from_the_start):
    path = tmp_path / "memory.jsonl"
    if fails_from_the_start:
        path.mkdir()
    with Watcher(path) as watching:
        if not fails_from_the_start:
            path.unlink()
            path.mkdir()
        for step in range(100):
            watching.step(step)
    assert watching.report().verdict == "inconclusive"
    assert len(caplog.messages) == 1
    assert "no longer watched" in caplog.messages[0]


@pytest.mark.parametrize("path", ["s3://bucket/memory.jsonl", "notes.jsonl"])
def test_a_watcher_writes_neither_at_a_url_nor_into_another_file(tmp_path, monkeypatch, caplog, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.jsonl").write_text('{"mine": 1}')
    Watcher(path).step()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes.jsonl", '{"mine": 1}')]
    assert path in caplog.text
