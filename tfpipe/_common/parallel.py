"""One function over many tasks on every core, with the results in order and few of them held at a time."""

import collections
import contextlib
import itertools
import os
import pickle
import queue
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from tfpipe._common.machine import usable_cores
from tfpipe.errors import TfpipeError

_TASKS_AHEAD_PER_WORKER = 3
_ONE_THREAD = dict.fromkeys(("OPENCV_FOR_THREADS_NUM", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1")


def map_in_order[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int | None = None, *, processes: bool = False
) -> Generator[Result]:
    """Threads start at once but share the GIL; processes take about a second to start. Close it to stop early."""
    workers = workers or usable_cores()
    with contextlib.ExitStack() as stack:
        threads = ThreadPoolExecutor(workers)
        stack.callback(threads.shutdown, cancel_futures=True)
        if processes and workers > 1:
            started = []
            for _ in range(workers):
                started.append(stack.enter_context(WorkerProcess(function, _ONE_THREAD)))
                stack.callback(started[-1].kill)  # Nothing that it is still working on is wanted.
            function = _on_an_idle_one(started)
        submitted = (threads.submit(function, task) for task in tasks)
        ahead = collections.deque(itertools.islice(submitted, _TASKS_AHEAD_PER_WORKER * workers))
        while ahead:
            result = ahead.popleft().result()
            ahead.extend(itertools.islice(submitted, 1))
            yield result


class WorkerProcess[Task, Result]:
    """Called like `function`, which it runs in a new interpreter, one task at a time. Use it in a `with` block.

    It is safe to start beside TensorFlow, never runs the caller's script again, and has pipes of its own, so either
    side notices when the other is killed. The pools of `multiprocessing` and loky share one pipe: their workers
    outlive a killed caller, and they can hang if a worker is killed half way through sending a result.
    """

    def __init__(
        self, function: Callable[[Task], Result], environment: Mapping[str, str], *, quiet: bool = False
    ) -> None:
        # Sent with the first task, since a write waits for the process to start, and several can start at once.
        self._unsent = pickle.dumps(function)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if quiet else None,
            env={**os.environ, **environment, "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the caller alone, which then stops its workers.
        )

    def __call__(self, task: Task) -> Result:
        tasks, results = self._process.stdin, self._process.stdout
        assert tasks is not None
        assert results is not None
        message, self._unsent = self._unsent + pickle.dumps(task), b""
        try:
            tasks.write(message)
            tasks.flush()
            result, error = pickle.load(results)
        except BrokenPipeError, EOFError, pickle.UnpicklingError:
            raise TfpipeError(
                f"a worker process ended with status {self._process.wait()}; if it ran out of memory, give the job "
                "more memory or fewer cores."
            ) from None
        if error is not None:
            raise error
        return result

    def kill(self) -> None:
        """Also the processes that it has started."""
        with contextlib.suppress(ProcessLookupError, PermissionError):  # Linux's and macOS's word for "it has ended".
            os.killpg(self._process.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None:
            self.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)  # Closes the pipes, which tells the worker to end, and waits.


def _on_an_idle_one[Task, Result](workers: Sequence[Callable[[Task], Result]]) -> Callable[[Task], Result]:
    idle: queue.SimpleQueue[Callable[[Task], Result]] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Task) -> Result:
        worker = idle.get()
        try:
            return worker(task)
        finally:
            idle.put(worker)

    return run


def _serve() -> None:
    # Whatever a library prints must not get among the results.
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with contextlib.suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), results:
        function = pickle.load(sys.stdin.buffer)
        while True:
            task = pickle.load(sys.stdin.buffer)
            outcome: tuple[object, Exception | None]
            try:
                outcome = function(task), None
            except Exception as error:
                error.add_note(traceback.format_exc())
                outcome = None, error
            pickle.dump(outcome, results)
            results.flush()
