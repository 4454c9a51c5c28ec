"""What `train` asks of a task."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from tfpipe.estimator import Hook
from tfpipe.estimator.exporters import write_saved_model
from tfpipe.frameworks import keras
from tfpipe.records import Records

WorkerShard = tuple[int, int]


class Task(abc.ABC):
    metric: ClassVar[str]
    """The evaluation's figure that chooses the best model. Higher is better."""

    @abc.abstractmethod
    def __init__(self, recipe: Any, training: Mapping[Records, float], validation: Records) -> None: ...

    @property
    def fills_a_cache(self) -> bool:
        """Whether memory is meant to grow through the first epoch."""
        return False

    @property
    @abc.abstractmethod
    def network(self) -> str:
        """In words. A run resumes only with the same."""

    def prepare_first_run(self) -> None:  # noqa: B027
        """Called before `model_fn` where there is no checkpoint to resume from."""

    @abc.abstractmethod
    def model_fn(self) -> keras.Model: ...

    @abc.abstractmethod
    def train_input(self, shard: WorkerShard, start_batch: int, **reader_options: Any) -> Iterable[Any]: ...

    def eval_input(self, shard: WorkerShard) -> Iterable[Any]:
        """Validation batches, which give the loss and go through `count`."""
        return []

    def count(self, predictions: Any, labels: Any) -> Mapping[str, Any]:
        return {}

    def validate(self, model: keras.Model, shard: WorkerShard) -> Iterable[Mapping[str, Any]]:
        """Counts for each example of the shard, from a task that runs the model in its own way."""
        return []

    @abc.abstractmethod
    def summarize(self, counts: Mapping[str, Any]) -> Mapping[str, float]: ...

    def export(self, model: keras.Model, folder: Path, metrics: Mapping[str, float]) -> None:
        if runs_on_tensorflow():
            write_saved_model(model, folder)

    def hooks(self) -> Sequence[Hook]:
        return ()


def runs_on_tensorflow() -> bool:
    return keras.backend.backend() == "tensorflow"
