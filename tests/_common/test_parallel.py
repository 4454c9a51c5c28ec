import importlib
import itertools
import math
import os
import subprocess
import sys
import time

import psutil
import pytest

from tfpipe._common.parallel import map_in_order
from tfpipe.errors import TfpipeError

both_kinds = pytest.mark.parametrize("processes", [False, True], ids=["threads", "processes"])


@both_kinds
def test_results_keep_their_order_and_an_error_keeps_its_type(processes):
    results = map_in_order(math.factorial, [20_000, 3, 4, -1, 5], 2, processes=processes)
    assert list(itertools.islice(results, 3)) == [math.factorial(20_000), 6, 24]
    with pytest.raises(ValueError, match="negative"):
        next(results)


@both_kinds
def test_only_a_few_tasks_run_ahead_and_closing_ends_the_workers(processes):
    before, tasks = psutil.Process().children(), itertools.count()
    results = map_in_order(abs, tasks, 2, processes=processes)
    next(results)
    results.close()
    assert next(tasks) < 10
    assert psutil.Process().children() == before


def test_what_a_worker_prints_does_not_get_among_the_results():
    assert list(map_in_order(print, "ab", 2, processes=True)) == [None, None]


def test_a_worker_that_dies_is_an_error_and_not_a_hang():
    with pytest.raises(TfpipeError, match="ended with status 7"):
        list(map_in_order(os._exit, [7] * 5, 2, processes=True))


def test_a_worker_that_dies_half_way_through_sending_a_result_is_an_error_too(tmp_path, monkeypatch):
    (tmp_path / "dying.py").write_text(
        "import os\n"
        "class Fatal:\n"
        "    def __reduce__(self): os._exit(7)\n"
        "def result(size): return bytes(size), Fatal()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(TfpipeError, match="ended with status 7"):
        list(map_in_order(importlib.import_module("dying").result, [1_000_000] * 5, 2, processes=True))


def test_workers_need_no_main_guard_and_end_when_their_caller_is_killed(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from tfpipe._common.parallel import map_in_order\n"
        "results = map_in_order(abs, range(99), 2, processes=True)\n"
        "print(next(results), flush=True)\n"
        "input()\n"
    )
    with subprocess.Popen([sys.executable, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as caller:
        assert caller.stdout.readline() == b"0\n"
        workers = psutil.Process(caller.pid).children()
        caller.kill()
    assert len(workers) == 2
    deadline = time.monotonic() + 30
    while any(map(is_alive, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
