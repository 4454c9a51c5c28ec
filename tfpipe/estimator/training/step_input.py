"""The batches of each training step, agreed among the workers."""

import itertools
import time
from typing import NamedTuple, Self

from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.config import RunConfig, TrainSpec
from tfpipe.estimator.inputs import (
    BatchStructure,
    Input,
    UnpackedBatch,
    count_rows,
    shapes_of,
    unpack,
    weighed_by_class,
    widen,
)
from tfpipe.estimator.training.input_position import InputOpener, InputPosition
from tfpipe.estimator.types import Nest, Params, Tensor
from tfpipe.estimator.workers import Workers

_TOO_FEW = "the training input has too few batches for one step; check its files and filters."


class StepBatches(NamedTuple):
    structure: BatchStructure
    batches: list[list[Tensor]]  # this worker's, flat
    rows: list[int]
    all_rows: int  # of every worker
    position_after: InputPosition
    asked_at: float  # by `time.perf_counter`
    seconds_waited: float


class StepInput:
    """Reads on from the position in `state`."""

    _position: InputPosition

    def __init__(self, spec: TrainSpec, params: Params, config: RunConfig, workers: Workers, state: State) -> None:
        self._workers, self._start = workers, state
        self._batches_a_step = config.step.accumulate * workers.local_replicas
        self._opener = InputOpener(spec, params, config.tf_random_seed, workers, state)
        self._class_weight = {int(number): weight for number, weight in (spec.class_weight or {}).items()}
        self._structure: BatchStructure | None = None
        self._input: Input | None = None
        self._has_read = False
        self.stop_reasons: list[int] = []

    def open(self) -> BatchStructure | None:
        """-> what its batches are like. None where it was read to its end and cannot be read again."""
        self._input, self._position = self._opener.open()
        ahead = self._input.peek() or (self._opener.first_batch() if self._position.position else [])
        if all(self._workers.gather(bool(ahead))):
            self._structure = self._first_structure(self._unpack(ahead[0]))
        elif not self._position.position:
            raise InputError(_TOO_FEW)
        return self._structure

    def next(self, stop_reason: int) -> StepBatches | None:
        """None once any worker's input has ended, or any has a reason to stop; `stop_reasons` then lists those."""
        asked_at = time.perf_counter()
        assert self._input, "it must be opened first"
        batches = self._read(self._input, stop_reason, asked_at)
        if self._has_read:
            return batches
        self._has_read = True
        if not batches and not self.stop_reasons and self._position.position and self._start.is_finished:
            # The call before this one took exactly all there was, so a new pass begins.
            self._input.close()
            self._input, self._position = self._opener.open_afresh()
            batches = self._read(self._input, stop_reason, asked_at)
        if not batches and not self.stop_reasons and not self._position.position:
            raise InputError(_TOO_FEW)
        return batches

    def _read(self, source: Input, stop_reason: int, asked_at: float) -> StepBatches | None:
        batches = list(map(self._unpack, itertools.islice(source, 0 if stop_reason else self._batches_a_step)))
        seconds_waited = time.perf_counter() - asked_at
        flat = [self._structure.flatten(batch) for batch in batches] if self._structure else []
        own_rows = [count_rows(leaves) for leaves in flat]
        own_shapes = [shapes_of(leaves) for leaves in flat]

        reasons, rows, shapes = zip(*self._workers.gather((stop_reason, own_rows, own_shapes)), strict=True)
        self.stop_reasons = [reason for reason in reasons if reason]
        # Every replica of every worker takes the same number of batches.
        replicas = self._workers.local_replicas
        count = min(map(len, rows)) // replicas * replicas
        if not count or self._structure is None:
            return None
        if any(0 in of_worker for of_worker in rows):
            raise InputError(f"training batch {self._position.position} has no rows; filter empty batches out.")
        # All workers trace at the same steps, or their collective ops would no longer pair up.
        for batch_shapes in itertools.chain.from_iterable(shapes):
            if batch_shapes != self._structure.shapes:
                self._structure = self._structure.with_shapes(widen(self._structure.shapes, batch_shapes))
        all_rows = sum(sum(of_worker[:count]) for of_worker in rows)
        self._position = self._position._replace(position=self._position.position + count)
        return StepBatches(
            self._structure, flat[:count], own_rows[:count], all_rows, self._position, asked_at, seconds_waited
        )

    def _unpack(self, batch: Nest) -> UnpackedBatch:
        return weighed_by_class(unpack(batch), self._class_weight) if self._class_weight else unpack(batch)

    def _first_structure(self, batch: UnpackedBatch) -> BatchStructure:
        """A resumed run traces for the shapes that it had come to, since another trace may round differently."""
        structure = BatchStructure.of(batch)
        count_rows(structure.flatten(batch))  # It refuses a single example more clearly than the model would.
        if structure.description == self._start.layout and self._start.shapes is not None:
            return structure.with_shapes(tuple(map(tuple, self._start.shapes)))
        return structure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._input:
            self._input.close()
