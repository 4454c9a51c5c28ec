import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from tfpipe import InputError
from tfpipe._common.files import as_path
from tfpipe.memory import Watcher, write_report
from tfpipe.memory.judge.verdict import judge
from tfpipe.memory.measure.recording import Findings, append_recording, load_recording
from tfpipe.memory.report.plot import draw

MARKUP = "<script>document.title='ran'</script><img src=x> $\\frac$ 数据 &amp;"


@pytest.fixture
def path(tmp_path, recording_of):
    recording = recording_of(name=MARKUP, heap=lambda step: 10_000 * step)
    recording.findings = Findings(line=MARKUP, chain=MARKUP, stage=MARKUP)
    append_recording(tmp_path / "memory.jsonl", recording)
    return tmp_path / "memory.jsonl"


def test_a_recording_cut_by_a_kill_is_read_and_can_be_resumed(path, recording_of):
    path.write_bytes(path.read_bytes()[:-1000])
    assert len(load_recording(path).readings) > 90
    append_recording(path, recording_of(name="resumed"))
    assert load_recording(path).header.name == "resumed"


def test_version_1_stays_readable(tmp_path):
    (tmp_path / "memory.jsonl").write_text(
        '{"run":{"name":"training","memory_limit":1000,"file_limit":null,"version":1}}\n'
        '{"reading":{"seconds":0.5,"step":1,"epoch":null,"rss":9,"held":8,"threads":1,"files":3,"heap":7,"heap_free":1,'
        '"trimmed":9,"python_blocks":2,"gpu":null,"garbage":0,"epoch_end":false,"tensorflow":true}}\n'
        '{"census":{"step":1,"epoch":null,"python_objects":1,"python_bytes":2,"tensors":3,"tensor_bytes":4,"growth":{}}}\n'
        '{"findings":{"hit_memory_cap":true,"line":null,"chain":null,"stage":"map","filling":null}}\n'
    )
    recording = load_recording(tmp_path / "memory.jsonl")
    assert (recording.readings[0].heap, recording.censuses[0].tensors, recording.findings.stage) == (7, 3, "map")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a memory recording"),
        (b"\x89PNG\x00\xff", "not a memory recording"),
        (b'{"step": 1, "loss": 2}\n', "not a memory recording"),
        (b'{"run": {"name": "a", "memory_limit": "b", "file_limit": 1, "version": 1}}\n', r"jsonl:1: not a line"),
        (b'{"run": {"version": 3}}\n', "newer"),
    ],
)
def test_another_file_is_refused(tmp_path, content, message):
    (tmp_path / "memory.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=message):
        write_report(tmp_path)


def test_an_earlier_report_is_replaced_even_without_a_ledger_but_an_edited_one_is_not(path, recording_of):
    page = write_report(path).page
    (path.parent / ".tfpipe-written").unlink(missing_ok=True)
    append_recording(path, recording_of(name="resumed"))
    assert "resumed" in write_report(path).page.read_text()
    page.write_text(page.read_text() + "my notes")
    with pytest.raises(InputError, match="changed since"):
        write_report(path)
    assert page.read_text().endswith("my notes")


def test_a_recording_in_a_bucket_is_written_and_reported(bucket):
    Watcher(as_path(bucket) / "memory.jsonl", name="remote").step()
    report = write_report(bucket)
    assert (report.name, report.steps) == ("remote", 0)
    assert (as_path(bucket) / "memory.png").read_bytes().startswith(b"\x89PNG")


def share_of_the_height(recording):
    """That the judged readings cover in the picture's main panel."""
    axes = draw(recording, judge(recording)).axes[0]
    steps, change = axes.lines[0].get_data()
    return np.ptp(change[steps >= steps[-1] / 2]) / np.ptp(axes.get_ylim())


def test_a_slow_leak_climbs_the_picture_even_after_a_large_warm_up(recording_of):
    assert share_of_the_height(recording_of(heap=lambda step: 200 * step + (500 << 20) * (step > 300))) > 0.35


def test_noise_lies_flat_in_the_picture(recording_of):
    assert share_of_the_height(recording_of(noise=500_000)) < 0.1


def test_names_stay_text_and_the_page_needs_no_other_file(path, tmp_path):
    report = write_report(path, tmp_path / "out")
    page = report.page.read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 5
    assert page.count("<img") == page.count('src="data:image/png') == 1
    assert json.loads(json.dumps(report.to_dict()))["page"] == str(tmp_path / "out" / "memory.html")


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_shows_names_as_text(path, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += f" disable-sync dump-dom{' no-sandbox' if hasattr(os, 'geteuid') and os.geteuid() == 0 else ''}"
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run([*command, write_report(path).page.as_uri()], capture_output=True, check=True).stdout.decode()
    assert "<title>leak: &lt;script&gt;" in dom
    assert dom.count("<img") == 1
