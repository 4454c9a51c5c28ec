"""Timing one row in a process of its own, with the peak memory of that process and its children."""

import contextlib
import importlib.util
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from tools.benchmarks.workspace import Workspace

_LEAST_SECONDS, _SECONDS_TOO_LONG_TO_REPEAT = 1.5, 4
_SECONDS_BETWEEN_READINGS = 0.04
_ROOT = Path(__file__).parents[2]


Work = Callable[[], float]


class Job(NamedTuple):
    """`work` does one pass and returns how many units that was. `note` is what else was found, such as a score.

    A note that is a function is called after the timing.
    """

    work: Work
    note: str | Callable[[], str] = ""


class Figure(NamedTuple):
    seconds: float  # for one unit
    peak_mib: float
    note: str = ""


class Call:
    """A row that times Python calls. `prepare(*arguments)` is not timed, and returns a `Job` or its `work`.

    A `peer` names the module that it needs. A `floor` is the part of the work that belongs to a library.
    """

    def __init__(self, name: str, prepare: Callable, *arguments: object, peer: str = "", floor: bool = False) -> None:
        self.name, self.prepare, self.arguments, self.peer, self.floor = name, prepare, arguments, peer, floor

    def measure(self, workspace: Workspace) -> Figure:
        order = pickle.dumps((self.prepare, workspace.resolved(self.arguments)))
        _, peak_mib, output = _run(["-c", f"from {__name__} import serve; serve()"], workspace, order)
        seconds, note = json.loads(output)
        return Figure(seconds, peak_mib, note)


class Command:
    """A row that times `python -m tfpipe WORDS...` from start to exit, in an empty folder."""

    peer, floor = "", False

    def __init__(self, name: str, *words: object, exit_code: int = 0) -> None:
        self.name, self.words, self.exit_code = name, words, exit_code

    def measure(self, workspace: Workspace) -> Figure:
        words, peaks = ["-m", "tfpipe", *map(str, workspace.resolved(self.words))], []

        def once() -> float:
            seconds, peak_mib, _ = _run(words, workspace, exit_code=self.exit_code)
            peaks.append(peak_mib)
            return seconds

        return Figure(_typical(once), peaks[-1])


class Table(NamedTuple):
    """Peers and floors are compared with the first row. `unit` is what the rows count; without one they give times."""

    title: str
    rows: Sequence[Call | Command]
    unit: str = ""


def print_table(table: Table, workspace: Workspace) -> None:
    is_compared = any(row.peer or row.floor for row in table.rows)
    columns = [table.title, f"{table.unit} a second" if table.unit else "Time", "Peak MiB"]
    print(_line([*columns, *["Time against the first row"] * is_compared]) + "\n|---|--:|--:|" + "--:|" * is_compared)
    first = None
    for row in table.rows:
        if row.peer and not importlib.util.find_spec(row.peer):
            print(_line([row.name, "not installed", "", ""]))
            continue
        figure = row.measure(workspace)
        first = first or figure
        ratio = figure.seconds / first.seconds
        comparison = f"{_rounded(ratio)}x" if row.peer else f"{ratio:.0%}" if row.floor else ""
        speed = _rounded(1 / figure.seconds) if table.unit else _duration(figure.seconds)
        name = f"{row.name} ({figure.note})" if figure.note else row.name
        print(_line([name, speed, f"{figure.peak_mib:,.0f}", *[comparison] * is_compared]), flush=True)
    print()


def serve() -> None:
    """The process of one `Call`."""
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    prepare, arguments = pickle.load(sys.stdin.buffer)
    job = prepare(*arguments)
    work, note = job if isinstance(job, Job) else Job(job)

    def once() -> float:
        started = time.perf_counter()
        units = work()
        return (time.perf_counter() - started) / units

    with results:
        json.dump([_typical(once), note() if callable(note) else note], results)
    # A job may go on in threads and processes of its own.
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)


def _typical(once: Callable[[], float]) -> float:
    """The median of the passes after the first, which warms up; or the first alone, if it is long."""
    started = time.perf_counter()
    first, later = once(), []
    warmed = time.perf_counter()
    while warmed - started < _SECONDS_TOO_LONG_TO_REPEAT and time.perf_counter() - warmed < _LEAST_SECONDS:
        later.append(once())
    return statistics.median(later or [first])


def _run(words: list[str], workspace: Workspace, order: bytes = b"", exit_code: int = 0) -> tuple[float, float, bytes]:
    """(seconds, peak MiB, stdout) of Python with these arguments."""
    paths = os.pathsep.join([str(_ROOT), *map(os.path.abspath, filter(None, [os.environ.get("PYTHONPATH")]))])
    # The peers that use ONNX Runtime would otherwise send its telemetry.
    environment = os.environ | {"PYTHONPATH": paths, "ORT_DISABLE_TELEMETRY": "1"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    readings, has_ended = [0], threading.Event()

    def read_memory() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_READINGS):
            with contextlib.suppress(psutil.NoSuchProcess):
                readings.append(sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))

    with tempfile.TemporaryDirectory(dir=workspace.folder) as folder:
        started = time.perf_counter()
        with psutil.Popen([sys.executable, *words], cwd=folder, env=environment, **pipes) as process:
            threading.Thread(target=read_memory, daemon=True).start()
            output, errors = process.communicate(order)
            seconds = time.perf_counter() - started
            has_ended.set()
    if process.returncode != exit_code:
        raise RuntimeError(f"python {' '.join(words)} exited with {process.returncode}:\n{errors.decode()}")
    return seconds, max(readings) / 2**20, output


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _rounded(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.10g}"


def _duration(seconds: float) -> str:
    return f"{_rounded(seconds)} s" if seconds >= 1 else f"{_rounded(seconds * 1000)} ms"
