import math

import pytest

from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.measure.recording import Census, Findings

MIB = 1 << 20


def topics(report):
    return [note.topic for note in report.notes]


def test_a_leak_has_its_rate_and_its_time_to_the_limit(recording_of):
    report = judge(recording_of(heap=lambda step: 1024 * step))
    assert report.verdict == "leak"
    assert report.exit_code == 1
    assert report.mib_per_1000_steps.value == pytest.approx(1000 / 1024, rel=1e-3)
    assert report.seconds_to_limit == pytest.approx((4096 - 300 - 10_000 / 1024) * 1024 / 100, rel=1e-3)


def test_noise_neither_hides_a_leak_nor_makes_one_and_the_interval_covers_the_rate(recording_of):
    leaks = [judge(recording_of(heap=lambda step: 10 * 1024 * step, noise=8 * MIB, seed=seed)) for seed in range(100)]
    clean = [judge(recording_of(noise=8 * MIB, seed=seed)) for seed in range(100)]
    assert sum(report.verdict == "leak" for report in leaks) >= 95
    assert not any(report.verdict == "steady" for report in leaks)
    assert {report.verdict for report in clean} == {"steady"}
    rates = [report.mib_per_1000_steps for report in leaks]
    assert sum(rate.low <= 10_000 / 1024 <= rate.high for rate in rates) >= 85


@pytest.mark.parametrize(
    ("rises", "topic"),
    [
        ({"heap": lambda step: 200 * MIB * (step > 300)}, "warm-up"),
        ({"heap": lambda step: 20_000 * min(step, 4000)}, "filling"),
        ({"heap": lambda step: 20_000 * min(step, 7000)}, "filling"),
        ({"heap": lambda step: 100_000 * (step % 700)}, "sawtooth"),
        ({"held": lambda step: 10_000 * step, "heap_free": lambda step: 10_000 * step}, "allocator"),
    ],
)
def test_a_look_alike_is_steady_and_named(recording_of, rises, topic):
    report = judge(recording_of(**rises))
    assert (report.verdict, report.kind, report.exit_code) == ("steady", None, 0)
    assert topic in topics(report)


@pytest.mark.parametrize("period", [300, 700, 1300, 2100, 3400, 4900, 6000])
def test_no_sawtooth_is_a_leak(recording_of, period):
    assert judge(recording_of(heap=lambda step: 100_000 * (step % period))).verdict != "leak"


def test_a_leak_beneath_a_sawtooth_is_caught(recording_of):
    assert judge(recording_of(heap=lambda step: 100_000 * (step % 500) + 1024 * step)).verdict == "leak"


def test_growth_that_slows_is_inconclusive(recording_of):
    report = judge(recording_of(heap=lambda step: 500 * MIB * (1 - math.exp(-step / 5000))))
    assert report.verdict == "inconclusive"
    assert "slowing" in report.notes[0].text


def test_a_leak_that_starts_late_is_a_leak_at_the_memory_cap(recording_of):
    recording = recording_of(heap=lambda step: MIB * max(step - 9000, 0))
    assert judge(recording).verdict == "inconclusive"
    recording.findings = Findings(hit_memory_cap=True)
    assert judge(recording).verdict == "leak"


def test_a_buffer_known_to_be_filling_is_a_leak_only_at_the_memory_cap(recording_of):
    recording = recording_of(heap=lambda step: 50_000 * step)
    recording.findings = Findings(filling="deque is still filling.")
    assert judge(recording).verdict == "inconclusive"
    recording.findings = recording.findings._replace(hit_memory_cap=True)
    assert judge(recording).verdict == "leak"


def test_a_leak_once_an_epoch_shows_in_five_epochs(recording_of):
    assert judge(recording_of(epoch_steps=2000, heap=lambda step: 5 * MIB * (step // 2000))).verdict == "leak"


def test_what_tensorflow_keeps_for_each_iterator_is_no_leak(recording_of):
    run = {"steps": 1000, "epoch_steps": 1, "heap": lambda step: 2000 * step}
    assert judge(recording_of(**run, tensorflow=True)).verdict == "steady"
    assert judge(recording_of(**run)).verdict == "leak"


@pytest.mark.parametrize(
    ("python_bytes", "tensors", "tensor_bytes", "kind"),
    [(10**6, 0, 0, "python"), (10**5, 1000, 10**6, "tensors"), (10**4, 1, 0, "native")],
)
def test_the_kind_is_what_explains_the_growth(recording_of, python_bytes, tensors, tensor_bytes, kind):
    recording = recording_of(heap=lambda step: 1024 * step)
    recording.censuses = [
        Census(9000, 0, 0, 0, 0, 0, {}),
        Census(10_000, 0, 0, python_bytes, tensors, tensor_bytes, {}),
    ]
    assert judge(recording).kind == kind


@pytest.mark.parametrize("kind", ["threads", "files"])
def test_a_count_that_rises_is_a_leak_and_a_pool_that_fills_is_not(recording_of, kind):
    report = judge(recording_of(**{kind: lambda step: step // 100}))
    assert (report.kind, report.handles_per_hour) == (kind, 3600)
    assert judge(recording_of(**{kind: lambda step: min(step // 100, 32)})).verdict == "steady"


def test_without_a_heap_reading_rss_decides_and_the_report_says_what_is_unseen(recording_of):
    recording = recording_of(heap=lambda step: 10_000 * step)
    recording.readings = [each._replace(heap=None, heap_free=None, trimmed=None) for each in recording.readings]
    report = judge(recording)
    assert report.verdict == "leak"
    assert "unseen" in topics(report)


@pytest.mark.parametrize("readings", [0, 1, 7])
def test_a_short_run_is_inconclusive(recording_of, readings):
    recording = recording_of(heap=lambda step: MIB * step)
    del recording.readings[readings:]
    report = judge(recording)
    assert (report.verdict, topics(report)) == ("inconclusive", ["too-short"])
