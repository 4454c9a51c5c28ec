import json
import signal
import subprocess
import sys

import psutil
import pytest

from tfpipe import InputError
from tfpipe.memory import Report

# It grows by the clock and ends once it has been read often enough, so a busy machine changes nothing.
GROWING = """
import pathlib, sys, time
kept, started, recording = [], time.monotonic(), pathlib.Path(sys.argv[1], "memory.jsonl")
while (seconds := time.monotonic() - started) < 3 or len(recording.read_text().splitlines()) < 25:
    kept += [b"x" * 100_000 for _ in range(int(seconds * 100) - len(kept))]
    time.sleep(0.01)
print("its own output")
"""
IDLE = "import sys; print(flush=True); sys.stdin.read()"


def test_watch_catches_a_leak_in_a_command_and_keeps_stdout_for_json(tmp_path):
    command = ["memory", "watch", "--json", "--out", tmp_path, "--", sys.executable, "-c", GROWING, tmp_path]
    done = subprocess.run([sys.executable, "-m", "tfpipe", *command], capture_output=True, text=True)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], report["kind"]) == (1, "leak", None)
    assert report["mib_per_hour"]["value"] == pytest.approx(10e6 * 3600 / 2**20, rel=0.3)
    assert "unseen" in [note["topic"] for note in report["notes"]]
    assert "its own output" in done.stderr


def test_watch_leaves_a_process_given_by_id_running(cli):
    with subprocess.Popen([sys.executable, "-c", IDLE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as idle:
        idle.stdout.readline()
        result = cli("memory", "watch", "--pid", idle.pid, "--seconds", 1, "--json")
        assert idle.poll() is None
    assert (result.exit_code, result.json["verdict"]) in [(0, "steady"), (3, "inconclusive")]
    assert result.json["peak_rss_mib"] > 1


def test_watch_stops_its_command_when_the_time_is_up(cli):
    before = psutil.Process().children()
    result = cli("memory", "watch", "--seconds", 0.2, "--", sys.executable, "-c", "import time; time.sleep(600)")
    assert result.exit_code == 3
    assert set(psutil.Process().children()) <= set(before)


def test_a_killed_command_is_reported_and_so_is_its_recording_later(cli, tmp_path):
    code = f"import os; os.kill(os.getpid(), {int(signal.SIGKILL)})"
    result = cli("memory", "watch", "--out", tmp_path, sys.executable, "-c", code)
    assert result.exit_code == 2
    assert "killed by signal 9" in result.stdout
    later = cli("memory", "report", tmp_path, "--json")
    assert (later.exit_code, later.json["verdict"]) == (3, "inconclusive")


def test_a_command_that_fails_shows_in_the_exit_code(cli):
    result = cli("memory", "watch", "--json", "--", sys.executable, "-c", "raise SystemExit(7)")
    assert (result.exit_code, result.json["command_exit_code"]) == (2, 7)


def test_check_prints_the_verdict_before_it_locates_and_repeats_nothing(cli, tmp_path, monkeypatch):
    def check(target, out, on_leak, seconds=None):
        on_leak(Report("make", "leak"))
        if seconds:
            raise InputError("the search for the stage failed")
        return Report("make", "leak", stage="map")

    monkeypatch.setattr("tfpipe.memory.check", check)
    (tmp_path / "mine.py").touch()
    command = "memory", "check", f"{tmp_path}/mine.py:make"
    assert cli(*command, "--seconds", 1).stdout == f"{Report('make', 'leak')}\n"
    assert cli(*command).stdout == f"{Report('make', 'leak', stage='map')}\n"
    as_json = cli(*command, "--json")
    assert (as_json.json["stage"], "leak: make" in as_json.stderr) == ("map", True)


def test_a_check_that_cannot_tell_exits_with_3(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "slow.py").write_text("import time\ndef make():\n    while True:\n        yield time.sleep(0.05)\n")
    result = cli("memory", "check", f"{tmp_path}/slow.py:make", "--seconds", 0.1, "--json")
    del sys.modules["slow"]
    assert (result.exit_code, result.json["verdict"]) == (3, "inconclusive")


@pytest.mark.parametrize("name", ["memory.jsonl", "memory.png", "memory.html"])
def test_a_file_of_the_users_in_the_way_is_named_before_the_command_runs(cli, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = cli("memory", "watch", "--out", tmp_path, "--", "touch", tmp_path / "ran")
    assert result.exit_code == 2
    assert name in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "FILE"], "names no function"),
        (["check", "missing.py:make"], "no such Python file"),
        (["check", "FILE:make"], "has no function make; it has needs, fails"),
        (["check", "FILE:needs"], "missing a required argument: 'size'"),
        (["check", "FILE:fails"], ".py:4: ZeroDivisionError"),
        (["watch"], "give either"),
        (["watch", "--pid", "1", "--", "ls"], "give either"),
        (["watch", "--pid", str(2**30)], "no process"),
        (["watch", "--", "no-such-program"], "cannot be run"),
        (["report", "FILE"], "not a memory recording"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message(cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    file = tmp_path / "users_pipeline.py"
    file.write_text("def needs(size): ...\ndef fails():\n    yield 1\n    yield 1 / 0\n")
    result = cli("memory", *(argument.replace("FILE", str(file)) for argument in arguments))
    sys.modules.pop(file.stem, None)
    assert result.exit_code == 2
    assert message in result.stderr
