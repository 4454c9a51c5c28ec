"""Opening the training input where the run left it. A position holds only for the input that it was counted in."""

import logging
import random
from typing import NamedTuple

import google_crc32c
import numpy as np

from tfpipe.estimator.backends.backend import backend
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.config import TrainSpec
from tfpipe.estimator.inputs import BatchStructure, Input, is_ragged, is_sparse, unpack
from tfpipe.estimator.types import Nest, Params, Tensor
from tfpipe.estimator.workers import Workers

_logger = logging.getLogger(__name__)

Fingerprint = list[str]


class InputPosition(NamedTuple):
    """The fields of `State` that say which input is being read, and from where."""

    position: int
    workers: int
    input_seed: int
    input_fingerprint: Fingerprint | None


class InputOpener:
    def __init__(self, spec: TrainSpec, params: Params, seed: int | None, workers: Workers, state: State) -> None:
        self._spec, self._params, self._seed, self._workers, self._state = spec, params, seed, workers, state
        count, fingerprint = workers.shard[1], state.input_fingerprint
        if state.position and state.workers != count:
            _logger.warning("resuming with %d workers after %d: some records may repeat", count, state.workers)
            fingerprint = None  # It is of the chief's first batch, which changes with the number of workers.
        self._saved = InputPosition(state.position * state.workers // count, count, state.input_seed, fingerprint)

    def open(self) -> tuple[Input, InputPosition]:
        """At the saved position if this is the input that was being read, and otherwise at its start."""
        saved, input_id = self._saved, self._spec.input_id
        if not saved.position:
            return self.open_afresh()
        if input_id is not None and saved.input_fingerprint in (None, [input_id]):
            return self._open_at(saved.position, saved.input_seed), saved._replace(input_fingerprint=[input_id])
        source = self._open_at(0, saved.input_seed)
        fingerprint = self._fingerprint(source)
        resumed = saved._replace(input_fingerprint=fingerprint)
        # The checkpoint's fingerprint is of the chief's shard, so the chief decides.
        if self._workers.gather(self._workers.is_chief and self._is_same(source, fingerprint))[0]:
            if not source.seeks:
                source.skip(saved.position)
                return source, resumed
            source.close()
            return self._open_at(saved.position, saved.input_seed), resumed
        _logger.info(
            "the input is not the one that was read up to batch %d, so it is read from its start", saved.position
        )
        if not source.can_reopen:
            return source, resumed._replace(position=0)
        source.close()
        return self.open_afresh()

    def open_afresh(self) -> tuple[Input, InputPosition]:
        """At its start, with a new seed, so that each pass over an unseeded shuffle has an order of its own."""
        rng = random.Random(None if self._seed is None else f"{self._seed} {self._state.step}")
        input_seed = self._workers.gather(rng.getrandbits(31))[0]
        source = self._open_at(0, input_seed)
        return source, InputPosition(0, self._saved.workers, input_seed, self._fingerprint(source))

    def first_batch(self) -> list[Nest]:
        """If the input has one."""
        with self._open_at(0, self._saved.input_seed) as source:
            return source.peek()

    def _open_at(self, start_batch: int, input_seed: int) -> Input:
        backend().seed_ops(input_seed)
        return Input(self._spec.input_fn, self._params, self._workers.shard, start_batch)

    def _is_same(self, source: Input, fingerprint: Fingerprint) -> bool:
        saved = self._saved.input_fingerprint
        if saved is None or saved == fingerprint:
            return True
        if not source.can_reopen or len(saved) != len(fingerprint):
            return False
        # An array that differs from one reading to the next, as under random augmentation, tells nothing.
        with self._open_at(0, self._saved.input_seed) as again:
            readings = zip(saved, fingerprint, self._fingerprint(again), strict=False)
        if any(first == second and first != before for before, first, second in readings):
            return False
        return source.seeks or not self._state.is_finished

    def _fingerprint(self, source: Input) -> Fingerprint:
        """What the input says of itself, then a checksum for each array of its first batch."""
        if self._spec.input_id is not None:
            return [self._spec.input_id]
        fingerprint = [source.description]
        try:
            for batch in map(unpack, source.peek()):
                fingerprint += map(_checksum, BatchStructure.of(batch).flatten(batch))
        except BaseException:
            source.close()
            raise
        return fingerprint


def _checksum(leaf: Tensor) -> str:
    if is_ragged(leaf):
        leaf = leaf.flat_values
    array = np.asarray(leaf.values if is_sparse(leaf) else leaf)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return f"{google_crc32c.value(content):08x}"
