"""The batches of each training step, agreed among the workers."""

import itertools
import time
from typing import Any, NamedTuple, Self

from tfpipe.errors import InputError
from tfpipe.estimator.batches import BatchStructure, count_rows, shapes_of, unpack, widen
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.inputs import Input
from tfpipe.estimator.position import InputPosition
from tfpipe.estimator.specs import RunConfig, TrainSpec
from tfpipe.estimator.workers import Workers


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
