"""`watch`: records a command or a running process from outside, whatever it is written in."""

import contextlib
import logging
import math
import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace

import psutil

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.memory.judge.verdict import decide, judge
from tfpipe.memory.measure.readings import process_tree, read_from_outside
from tfpipe.memory.measure.recording import Recorder
from tfpipe.memory.report.files import recording_in, write_report
from tfpipe.memory.report.report import Note, Report

_logger = logging.getLogger(__name__)

# For a verdict on a process that is still running.
_SHORTEST_SECONDS, _LONGEST_SECONDS = 25, 600
_SHORTEST_GAP_SECONDS = 0.05
_SHARE_OF_TIME = 0.02
_GRACE_SECONDS = 30
_STDERR = 2


def watch(
    target: Sequence[str] | int, *, seconds: float | None = None, out: PathLike | None = None, keep_stdout: bool = True
) -> Report:
    """Runs a command to its end, or follows a process id until it can tell. Ctrl-C ends either early.

    With `seconds` it watches for that long, then stops the command; a process given by its id is always left alone.
    Without `keep_stdout` the command's output goes to stderr.
    """
    if seconds is not None and not seconds > 0:
        raise InputError(f"seconds is {seconds}; it must be more than 0.")
    path = None if out is None else recording_in(out)
    exit_code = None
    if isinstance(target, int):
        process = _find(target)
        recorder = Recorder(f"{process.name()} (process {target})", path, process)
        with contextlib.suppress(KeyboardInterrupt):
            _record(recorder, process, seconds or _LONGEST_SECONDS, until_clear=seconds is None)
    else:
        if isinstance(target, str) or not target:
            raise InputError(f"found {target!r}; give the command as a list of words, such as ['python', 'train.py'].")
        recorder = Recorder(shlex.join(target), path)
        exit_code = _run(target, recorder, seconds or math.inf, keep_stdout)
    report = write_report(path) if path else judge(recorder.recording)
    if exit_code:
        how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"failed with exit code {exit_code}"
        report = replace(report, notes=(Note("command", f"The command {how}."), *report.notes))
    return replace(report, command_exit_code=exit_code)


def _find(pid: int) -> psutil.Process:
    try:
        process = psutil.Process(pid)
        process.memory_info()
    except psutil.AccessDenied:
        raise InputError(f"process {pid} belongs to another user; run the watch as that user.") from None
    except psutil.Error, ValueError, OverflowError:
        raise InputError(f"there is no process {pid}; give the id of one that is running.") from None
    return process


def _run(words: Sequence[str], recorder: Recorder, seconds: float, keep_stdout: bool) -> int | None:
    """The command's exit code, if it ended by itself."""
    try:
        command = subprocess.Popen(words, stdout=None if keep_stdout else _STDERR)
    except OSError as error:
        raise InputError(f"{words[0]}: cannot be run ({error.strerror}); check its name and its path.") from None
    try:
        _record(recorder, psutil.Process(command.pid), seconds, until_clear=False)
        return command.poll()
    except KeyboardInterrupt:
        # The terminal has interrupted the command too, and a second signal could cut its last checkpoint short.
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            command.wait(_GRACE_SECONDS)
        return None
    except OSError as error:
        _logger.warning("Memory is no longer watched: %s", error)
        return command.wait()
    finally:
        _stop_with_children(command)


def _stop_with_children(command: subprocess.Popen[bytes]) -> None:
    """Asks first, so that a training job can save its checkpoint."""
    if command.poll() is not None:
        return
    with contextlib.suppress(psutil.Error):
        tree = process_tree(psutil.Process(command.pid))
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            command.wait(_GRACE_SECONDS)
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.kill()
    command.wait()


def _record(recorder: Recorder, process: psutil.Process, seconds: float, until_clear: bool) -> None:
    has_warned = False
    with contextlib.suppress(psutil.NoSuchProcess):
        while recorder.seconds < seconds:
            started = time.thread_time()
            reading = read_from_outside(process, recorder.seconds)
            if _has_ended(process):
                return
            recorder.add(reading)
            if recorder.seconds >= _SHORTEST_SECONDS and not has_warned:
                verdict, growth = decide(recorder.recording.readings)
                if until_clear and verdict != "inconclusive":
                    return
                if growth is not None and growth.is_worrying:
                    has_warned = True
                    _logger.warning("So far, %s", judge(recorder.recording))
            gap = max(recorder.gap_seconds, _SHORTEST_GAP_SECONDS, (time.thread_time() - started) / _SHARE_OF_TIME)
            due = min(recorder.seconds + gap, seconds)
            while recorder.seconds < due and not _has_ended(process):
                time.sleep(_SHORTEST_GAP_SECONDS)


def _has_ended(process: psutil.Process) -> bool:
    # Process.wait would reap a command of ours, and lose its exit code.
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
