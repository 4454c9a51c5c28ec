"""Finds the stage of a tf.data pipeline that leaks, by bisecting over its prefixes, each in a fresh process."""

import bisect
import concurrent.futures
import contextlib
import functools
import logging
import math
import multiprocessing
import pickle
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import cloudpickle

from tfpipe._common.parallel import WorkerProcess
from tfpipe.memory.locate.users_code import CallSpy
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
        """The first leaking stage, or None where the whole pipeline is clean once it is built only once.

        `leaks(stage, seconds)` runs the pipeline up to that stage.
        """
        found = None
        branch_ends = [len(self.inputs) - 1]
        end_is_known_to_leak = not self.was_rebuilt
        while branch_ends:
            branch = self._branch_ending_at(branch_ends.pop(0))
            place = self._first_leaking(branch, end_is_known_to_leak, leaks)
            end_is_known_to_leak = False
            if place < len(branch):
                found = branch[place]
                # Where the branch's first stage joins several inputs, the leak may lie in one of them.
                branch_ends = list(self.inputs[found]) if place == 0 else []
        return found

    def _branch_ending_at(self, stage: int) -> list[int]:
        """The stages back to a source or a join, in the order that data passes them."""
        branch = [stage]
        while len(self.inputs[branch[0]]) == 1:
            branch.insert(0, self.inputs[branch[0]][0])
        return branch

    def _first_leaking(self, branch: list[int], end_is_known_to_leak: bool, leaks: Callable[[int, float], bool]) -> int:
        """A place in `branch`, or its length if no stage leaks."""

        def leaks_up_to(stage: int) -> bool:
            # A cache has to fill before anything after it can be cleared.
            has_cache = any(self.caches[: stage + 1])
            return leaks(stage, self.caps.seconds if has_cache else self.seconds_each)

        candidates = branch[:-1] if end_is_known_to_leak else branch
        return bisect.bisect_left(candidates, True, key=leaks_up_to)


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
        except Exception as error:  # The user's code may fail in any way in another process.
            _logger.debug("The search for the stage goes on in this process: %s", error)
    return search.run(lambda stage, seconds: _prefix_leaks(make_iterable, stage, search.caps, seconds))


def line_of_stage(make_iterable: Factory, position: int) -> str | None:
    """Builds the pipeline again to see which line adds the stage. None if it was built before the call."""
    with CallSpy([sys.modules["tensorflow"].data.Dataset.__init__], calls=math.inf) as spy:
        dataset = make_iterable()
    return spy.lines.get(id(list_stages(dataset)[position].dataset))


def leaks_when_built_once(iterable: Iterable[object], caps: Caps, seconds: float) -> bool:
    steps = Steps(lambda: iterable, "a part of the pipeline")
    try:
        return Trial(steps, Recorder(steps.name, None), caps, verdict_after=seconds).run() == "leak"
    finally:
        steps.close()


def _prefix_leaks(make_iterable: Factory, stage: int, caps: Caps, seconds: float) -> bool:
    caps = replace(caps, seconds=min(caps.seconds, 4 * seconds))
    return leaks_when_built_once(list_stages(make_iterable())[stage].dataset, caps, seconds)


def _search_in_fresh_processes(search: Search, packed: bytes) -> int | None:
    # `multiprocessing` is used only from a worker: from here it would run the user's script again in each process.
    run_prefix = functools.partial(_prefix_leaks_in_a_fork, packed, search.caps)
    # This process may hold the GPU's memory, and tf.data needs none.
    with WorkerProcess(run_prefix, {"CUDA_VISIBLE_DEVICES": "-1"}, quiet=True) as worker:
        longest = len(search.inputs) * (search.caps.seconds + _START_UP_SECONDS)
        time_limit = threading.Timer(min(longest, threading.TIMEOUT_MAX), worker.kill)
        time_limit.start()
        try:
            return search.run(lambda stage, seconds: worker((stage, seconds)))
        finally:
            time_limit.cancel()


def _prefix_leaks_in_a_fork(packed: bytes, caps: Caps, task: tuple[int, float]) -> bool:
    stage, seconds = task
    # Each process is forked from one that has imported TensorFlow and run nothing, which saves seconds apiece.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(["tensorflow", __name__])
    with concurrent.futures.ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(_packed_prefix_leaks, packed, stage, caps, seconds).result()


def _packed_prefix_leaks(packed: bytes, stage: int, caps: Caps, seconds: float) -> bool:
    return _prefix_leaks(pickle.loads(packed), stage, caps, seconds)
