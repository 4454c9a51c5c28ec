"""One function over many tasks on every core, with the results in order and few of them held at a time.

The processes are plain subprocesses on pipes. Unlike `multiprocessing`'s, they are safe to start beside TensorFlow,
never run the caller's script again, and end by themselves when the caller is killed.
"""

import collections
import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import psutil

from tfpipe._common.machine import usable_cores
from tfpipe.errors import TfpipeError

_Task = TypeVar("_Task")
_Result = TypeVar("_Result")

_TASKS_AHEAD_PER_WORKER = 3
_ONE_THREAD = dict.fromkeys(("OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def map_in_order(
    function: Callable[[_Task], _Result], tasks: Iterable[_Task], workers: int | None = None, *, processes: bool = False
) -> Generator[_Result, None, None]:
    """Threads start at once but share the GIL; processes take about a second to start. Close it to stop early."""
    workers = workers or usable_cores()
    with contextlib.ExitStack() as stack:
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        if processes and workers > 1:
            function = _Processes(function, [stack.enter_context(_worker()) for _ in range(workers)])
        submitted = (threads.submit(function, task) for task in tasks)
        ahead = collections.deque(itertools.islice(submitted, _TASKS_AHEAD_PER_WORKER * workers))
        while ahead:
            result = ahead.popleft().result()
            ahead.extend(itertools.islice(submitted, 1))
            yield result


class _Processes:
    """Called like the function, from as many threads as there are workers."""

    def __init__(self, function: Callable[[Any], Any], workers: list[subprocess.Popen]) -> None:
        self._idle: queue.SimpleQueue[tuple[subprocess.Popen, bytes]] = queue.SimpleQueue()
        greeting = pickle.dumps(function)
        for worker in workers:
            self._idle.put((worker, greeting))

    def __call__(self, task: Any) -> Any:
        worker, greeting = self._idle.get()
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            worker.stdin.write(greeting + pickle.dumps(task))
            worker.stdin.flush()
            result, error = pickle.load(worker.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise TfpipeError(
                f"a worker process ended with status {worker.wait()}; if it ran out of memory, give the job more "
                "memory or fewer cores."
            ) from None
        finally:
            self._idle.put((worker, b""))
        if error is not None:
            raise error
        return result


@contextlib.contextmanager
def _worker() -> Generator[subprocess.Popen, None, None]:
    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
        process_group=0,  # Ctrl-C is for the caller alone, which then stops its workers.
    )
    try:
        yield worker
    finally:
        worker.kill()
        with contextlib.suppress(BrokenPipeError):
            worker.__exit__(None, None, None)


def _serve() -> None:
    # Whatever a library prints must not get among the results.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), results:
        function = pickle.load(sys.stdin.buffer)
        while True:
            task = pickle.load(sys.stdin.buffer)
            outcome: tuple[Any, Exception | None]
            try:
                outcome = function(task), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = None, error
            pickle.dump(outcome, results)
            results.flush()


# Ending a process that we started, with its children.

GRACE_SECONDS = 30


def stop_tree(started: subprocess.Popen[Any]) -> None:
    """Asks first, so that a training job can save its checkpoint."""
    if started.poll() is not None:
        return
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(started.pid)
        tree = [root, *root.children(recursive=True)]
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            started.wait(GRACE_SECONDS)
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.kill()
    started.wait()
