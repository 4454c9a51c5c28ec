"""`watch`: records a command or a running process from outside, whatever it is written in."""

import contextlib
import math
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.memory.judge import judge
from tfpipe.memory.processes import stop_tree
from tfpipe.memory.readings import read_from_outside
from tfpipe.memory.recorder import Recorder
from tfpipe.memory.recording import FILE_NAME
from tfpipe.memory.report import Note, Report
from tfpipe.memory.report_files import write_report

_SHORTEST_GAP_SECONDS = 0.05
_SHARE_OF_TIME = 0.02
_STDERR = 2


def watch(
    target: Sequence[str] | int, *, seconds: float = math.inf, out: PathLike | None = None, keep_stdout: bool = True
) -> Report:
    """Runs a command, or follows a process id, until it ends, `seconds` pass or Ctrl-C is pressed.

    A command that is still running then is stopped; a process given by its id is left alone. Without `keep_stdout`
    the command's output goes to stderr.
    """
    if not seconds > 0:
        raise InputError(f"seconds is {seconds}; it must be more than 0.")
    path = None if out is None else Path(out) / FILE_NAME
    if path:
        # Before the command starts, or a folder that cannot be made would cut it short.
        path.parent.mkdir(parents=True, exist_ok=True)
    exit_code = None
    if isinstance(target, int):
        process = _find(target)
        recorder = _record(f"{process.name()} (process {target})", process, seconds, path)
    else:
        command = _start(target, keep_stdout)
        try:
            recorder = _record(shlex.join(target), psutil.Process(command.pid), seconds, path)
            exit_code = command.poll()
        finally:
            stop_tree(command)
    report = write_report(path) if path else judge(recorder.recording)
    if exit_code:
        how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"failed with exit code {exit_code}"
        report = replace(report, notes=(Note("command", f"The command {how}."), *report.notes))
    return report


def _find(pid: int) -> psutil.Process:
    try:
        process = psutil.Process(pid)
        process.memory_info()
    except psutil.AccessDenied:
        raise InputError(f"process {pid} belongs to another user; run the watch as that user.") from None
    except (psutil.Error, ValueError, OverflowError):
        raise InputError(f"there is no process {pid}; give the id of one that is running.") from None
    return process


def _start(command: Sequence[str], keep_stdout: bool) -> subprocess.Popen[bytes]:
    if isinstance(command, str) or not command:
        raise InputError(f"found {command!r}; give the command as a list of words, such as ['python', 'train.py'].")
    try:
        return subprocess.Popen(command, stdout=None if keep_stdout else _STDERR)
    except OSError as error:
        raise InputError(f"{command[0]}: cannot be run ({error.strerror}); check its name and its path.") from None


def _record(name: str, process: psutil.Process, seconds: float, path: Path | None) -> Recorder:
    recorder = Recorder(name, path, process)
    with contextlib.suppress(KeyboardInterrupt, psutil.NoSuchProcess):
        while recorder.seconds < seconds:
            started = time.thread_time()
            reading = read_from_outside(process, recorder.seconds)
            if _has_ended(process):
                break
            recorder.add(reading)
            gap = max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS, (time.thread_time() - started) / _SHARE_OF_TIME)
            due = min(recorder.seconds + gap, seconds)
            while recorder.seconds < due and not _has_ended(process):
                time.sleep(_SHORTEST_GAP_SECONDS)
    return recorder


def _has_ended(process: psutil.Process) -> bool:
    # Process.wait would reap a command of ours, and lose its exit code.
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
