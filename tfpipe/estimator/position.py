"""Opening the training input where the run left it. A position holds only for the input that it was counted in."""

import logging
import random
from typing import Any

import google_crc32c
import numpy as np

from tfpipe.estimator.backend import backend
from tfpipe.estimator.batches import BatchStructure, unpack
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.inputs import Input
from tfpipe.estimator.specs import TrainSpec
from tfpipe.estimator.workers import Workers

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
