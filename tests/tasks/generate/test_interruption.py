import signal
import subprocess
import sys
import time

import pytest

from tfpipe.errors import InputError
from tfpipe.records import Records
from tfpipe.tasks.generate import DataRequest, generate

# Forks a writer for each number read, which dies just before that many-th change to the file system.
DYING_WRITER = """
import os, sys
from tfpipe.tasks.generate import DataRequest, generate

request = DataRequest(dataset="numpy", count=8, split={"train": 0.5, "val": 0.5})
generate(request, sys.argv[1] + "-warm-up")
for line in sys.stdin:
    if os.fork() == 0:
        left = int(line)
        def die(event, arguments):
            global left
            if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") or event == "open" and arguments[2] & 3:
                left -= 1
                if left < 0:
                    os._exit(9)
        sys.addaudithook(die)
        generate(request, sys.argv[1], delete=True)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
OLD = DataRequest(dataset="numpy", count=6, split={"train": 0.5, "val": 0.5})


def readable_rows(folder):
    try:
        records = Records(folder)
    except InputError:
        return None
    return len([records[number] for number in range(len(records))])


def test_killed_at_any_step_it_leaves_the_old_data_set_the_new_one_or_none(tmp_path):
    out, states = tmp_path / "out", set()
    command = [sys.executable, "-c", DYING_WRITER, out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        for step in range(1000):
            generate(OLD, out, delete=True)
            assert sorted(path.name for path in out.iterdir() if path.is_dir()) == ["train", "val"]
            print(step, file=writer.stdin, flush=True)
            status = int(writer.stdout.readline())
            states.add((readable_rows(out / "train"), readable_rows(out / "val")))
            if status != 9:
                break
    assert status == 0
    assert {(3, 3), (4, 4)} <= states <= {(3, 3), (None, None), (4, 4)}


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_stopped_among_its_workers_it_keeps_the_old_data_set_and_prints_no_traceback(tmp_path, stop):
    generate(OLD, tmp_path)
    command = [sys.executable, "-m", "tfpipe.gen_data", "--out", tmp_path, "--delete", "--count", "100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
        while not any(tmp_path.glob(".*/**/.part-*")):
            assert job.poll() is None
            time.sleep(0.05)
        job.send_signal(stop)
        # The workers share this pipe, so it ends only when they all have.
        assert "Traceback" not in job.communicate(timeout=60)[1]
    assert job.returncode == (130 if stop == signal.SIGINT else -stop)
    assert readable_rows(tmp_path / "train") == 3
    assert stop == signal.SIGKILL or not any(tmp_path.glob(".*"))
