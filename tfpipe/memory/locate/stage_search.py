"""Finds the stage of a tf.data pipeline that leaks, by bisecting over its prefixes, each in a fresh process."""

import concurrent.futures
import contextlib
import logging
import multiprocessing
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from tfpipe._common.parallel import stop_tree
from tfpipe.memory.measure.recording import Recorder
from tfpipe.memory.measure.tensorflow_internals import list_stages
from tfpipe.memory.trial import Caps, Factory, Steps, Trial

_logger = logging.getLogger(__name__)
_START_UP_SECONDS = 120


@dataclass(frozen=True)
class Search:
    # For each stage, the positions of its inputs and whether it is a cache.
    inputs: list[tuple[int, ...]]
    caches: list[bool]
    # Whether the leak was seen while the pipeline was built again and again, which may be its cause.
    was_rebuilt: bool
    caps: Caps
    seconds_each: float

    def run(self, leaks: Callable[[int, float], bool]) -> int | None:
        """The first leaking stage, or None where the whole pipeline is clean once it is built only once."""

        def first_leaking(line: list[int], known: int) -> int:
            low, high = 0, len(line) - known
            while low < high:
                middle = (low + high) // 2
                # A cache has to fill before anything after it can be cleared.
                seconds = self.caps.seconds if any(self.caches[: line[middle] + 1]) else self.seconds_each
                low, high = (low, middle) if leaks(line[middle], seconds) else (middle + 1, high)
            return low

        found, ends, known = None, [len(self.inputs) - 1], int(not self.was_rebuilt)
        while ends:
            line = [ends.pop(0)]
            while len(self.inputs[line[0]]) == 1:
                line.insert(0, self.inputs[line[0]][0])
            position, known = first_leaking(line, known), 0
            if position < len(line):
                found = line[position]
                ends = list(self.inputs[found]) if position == 0 else []
        return found


def pack(make_iterable: Factory) -> bytes | None:
    """The factory for another process, or None where it holds what cannot be sent, such as a built data set."""
    module = sys.modules.get(getattr(make_iterable, "__module__", ""))
    # The user's module may be a test file that no other process can import.
    by_value = module and hasattr(make_iterable, "__code__") and not module.__name__.startswith("tfpipe.")
    try:
        if by_value:
            cloudpickle.register_pickle_by_value(module)
        return cloudpickle.dumps(make_iterable)
    except Exception:
        return None
    finally:
        if by_value:
            with contextlib.suppress(ValueError):
                cloudpickle.unregister_pickle_by_value(module)


def find_stage(search: Search, make_iterable: Factory, packed: bytes | None) -> int | None:
    if packed:
        try:
            return _search_in_fresh_processes(search, packed)
        except subprocess.SubprocessError as error:
            _logger.debug("The search for the stage goes on in this process: %s", error)
    return search.run(lambda stage, seconds: _prefix_leaks(make_iterable, stage, search.caps, seconds))


def leaks_when_built_once(iterable: Any, caps: Caps, seconds: float) -> bool:
    steps = Steps(lambda: iterable, "a part of the pipeline")
    try:
        return Trial(steps, Recorder(steps.name, None), caps, verdict_after=seconds).run() == "leak"
    finally:
        steps.close()


def _prefix_leaks(make_iterable: Factory, stage: int, caps: Caps, seconds: float) -> bool:
    caps = replace(caps, seconds=min(caps.seconds, 4 * seconds))
    return leaks_when_built_once(list_stages(make_iterable())[stage].dataset, caps, seconds)


def _search_in_fresh_processes(search: Search, packed: bytes) -> int | None:
    # Not multiprocessing from here: it would run the user's script again in each process.
    with tempfile.TemporaryDirectory() as folder:
        message = Path(folder) / "message"
        message.write_bytes(pickle.dumps((search, packed)))
        command = [sys.executable, "-c", f"import sys, {__name__} as m; m._serve(sys.argv[1])", str(message)]
        # This process may hold the GPU's memory, and tf.data needs none.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": "-1"}
        quiet = subprocess.DEVNULL
        server = subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet)
        try:
            if server.wait(len(search.inputs) * (search.caps.seconds + _START_UP_SECONDS)):
                raise subprocess.CalledProcessError(server.returncode, command)
        finally:
            stop_tree(server)
        return pickle.loads(message.read_bytes())


def _serve(path: str) -> None:
    search, packed = pickle.loads(Path(path).read_bytes())
    # Each process is forked from one that has imported TensorFlow and run nothing, which saves seconds apiece.
    context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload(["tensorflow", __name__])

    def leaks(stage: int, seconds: float) -> bool:
        with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
            return pool.submit(_packed_prefix_leaks, packed, stage, search.caps, seconds).result()

    Path(path).write_bytes(pickle.dumps(search.run(leaks)))


def _packed_prefix_leaks(packed: bytes, stage: int, caps: Caps, seconds: float) -> bool:
    return _prefix_leaks(pickle.loads(packed), stage, caps, seconds)
