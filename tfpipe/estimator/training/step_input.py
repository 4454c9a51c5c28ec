"""The batches of each training step, read on from where the run left its input and agreed among the workers."""

import itertools
import logging
import random
import time
from typing import Any, NamedTuple, Self

import google_crc32c
import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.backends.backend import backend
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.config import RunConfig, TrainSpec
from tfpipe.estimator.inputs import BatchStructure, Input, count_rows, shapes_of, unpack, widen
from tfpipe.estimator.workers import Workers

# Opening the training input where the run left it. A position holds only for the input that it was counted in.

_logger = logging.getLogger(__name__)


class InputPosition:
    """Keeps the part of `state` that says which input is being read, and from where."""

    def __init__(self, spec: TrainSpec, params: Any, seed: int | None, workers: Workers, state: State) -> None:
        self._spec, self._params, self._seed, self._workers, self._state = spec, params, seed, workers, state
        count = workers.shard[1]
        if state.position and state.workers != count:
            _logger.warning("resuming with %d workers after %d: some records may repeat", count, state.workers)
            state.input_fingerprint = None  # The chief's first batch is another now.
        state.position, state.workers = state.position * state.workers // count, count

    def open(self) -> Input:
        state = self._state
        if not state.position:
            return self._open_afresh()
        if self._spec.input_id is not None and state.input_fingerprint in (None, [self._spec.input_id]):
            state.input_fingerprint = [self._spec.input_id]
            return self._open_at(state.position)
        source = self._open_at(0)
        fingerprint = self._fingerprint(source)
        # The checkpoint's fingerprint is of the chief's shard.
        if self._workers.gather(self._workers.is_chief and self._is_same(source, fingerprint))[0]:
            state.input_fingerprint = fingerprint
            if not source.seeks:
                source.skip(state.position)
                return source
            source.close()
            return self._open_at(state.position)
        _logger.info(
            "the input is not the one that was read up to batch %d, so it is read from its start", state.position
        )
        state.position, state.input_fingerprint = 0, fingerprint
        if not source.can_reopen:
            return source
        source.close()
        return self._open_afresh()

    def _open_afresh(self) -> Input:
        state = self._state
        drawn = random.Random(None if self._seed is None else f"{self._seed} {state.step}").getrandbits(31)
        state.input_seed = self._workers.gather(drawn)[0]
        source = self._open_at(0)
        state.input_fingerprint = self._fingerprint(source)
        return source

    def _open_at(self, start_batch: int) -> Input:
        backend().seed_ops(self._state.input_seed)
        return Input(self._spec.input_fn, self._params, self._workers.shard, start_batch)

    def _is_same(self, source: Input, fingerprint: list[str]) -> bool:
        saved = self._state.input_fingerprint
        if saved in (None, fingerprint):
            return True
        if not source.can_reopen or len(saved or ()) != len(fingerprint):
            return False
        # An array that differs from one reading to the next, as under random augmentation, tells nothing.
        with self._open_at(0) as again:
            readings = zip(saved or (), fingerprint, self._fingerprint(again), strict=False)
        if any(before != first == second for before, first, second in readings):
            return False
        return source.seeks or not self._state.is_finished

    def _fingerprint(self, source: Input) -> list[str]:
        """What the input says of itself, then a checksum for each array of its first batch."""
        if self._spec.input_id is not None:
            return [self._spec.input_id]
        try:
            batches = map(unpack, source.peek())
            return [
                source.description,
                *(_checksum(leaf) for each in batches for leaf in BatchStructure.of(each).flatten(each)),
            ]
        except BaseException:
            source.close()
            raise


def _checksum(leaf: Any) -> str:
    if hasattr(leaf, "row_splits"):
        leaf = leaf.flat_values
    array = np.asarray(leaf.values if hasattr(leaf, "dense_shape") else leaf)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{google_crc32c.value(content):08x}"


# The batches of each training step, agreed among the workers.


class StepBatches(NamedTuple):
    structure: BatchStructure
    batches: list[list[Any]]  # this worker's, flat
    rows: list[int]
    all_rows: int  # of every worker
    seconds_waited: float


class StepInput:
    """Reads on from the position in `state`."""

    def __init__(self, spec: TrainSpec, params: Any, config: RunConfig, workers: Workers, state: State) -> None:
        self._config, self._workers, self._state = config, workers, state
        self._position = InputPosition(spec, params, config.tf_random_seed, workers, state)
        self._structure: BatchStructure | None = None
        self._input: Input | None = None
        self.stop_reasons: list[Any] = []

    def next(self, stop_reason: Any = None) -> StepBatches | None:
        """None once any worker's input has ended, or any has a reason to stop; `stop_reasons` then lists those."""
        is_first = self._input is None
        group = self._agree(stop_reason)
        if group or self.stop_reasons or not is_first:
            return group
        if not self._state.position:
            raise InputError("the training input has too few batches for one step; check its files and filters.")
        if not self._state.is_finished:
            return None
        # The call before this one took exactly all there was, so a new pass begins.
        self.close()
        self._state.position = 0
        return self.next()

    def _agree(self, stop_reason: Any) -> StepBatches | None:
        replicas, state = self._workers.local_replicas, self._state
        started = time.perf_counter()
        self._input = self._input or self._position.open()
        wanted = 0 if stop_reason else self._config.step.accumulate * replicas
        batches = list(map(unpack, itertools.islice(self._input, wanted)))
        seconds_waited = time.perf_counter() - started
        if batches and self._structure is None:
            self._structure = BatchStructure.of(batches[0])
            if self._structure.description == state.layout:
                self._structure = self._structure.with_shapes(widen(None, state.shapes))
        flat = [self._structure.flatten(batch) for batch in batches] if self._structure else []
        own = (stop_reason, [count_rows(leaves) for leaves in flat], [shapes_of(leaves) for leaves in flat])
        reasons, rows, shapes = zip(*self._workers.gather(own), strict=True)
        self.stop_reasons = [reason for reason in reasons if reason]
        count = min(map(len, rows)) // replicas * replicas
        if not count or self._structure is None:
            return None
        if not all(map(all, rows)):
            raise InputError(f"training batch {state.position} has no rows; filter empty batches out.")
        # All workers trace at the same steps, or their collective ops would no longer pair up.
        for batch_shapes in (each for of_worker in shapes for each in of_worker):
            if batch_shapes != self._structure.shapes:
                self._structure = self._structure.with_shapes(widen(self._structure.shapes, batch_shapes))
        all_rows = sum(sum(of_worker[:count]) for of_worker in rows)
        return StepBatches(self._structure, flat[:count], own[1][:count], all_rows, seconds_waited)

    def close(self) -> None:
        if self._input:
            self._input.close()
        self._input = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
