"""What `train` asks of a task.

A task's module loads Keras only inside its methods, so that wrong settings and data are refused without that wait.
"""

import abc
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tfpipe.estimator import Hook
from tfpipe.estimator.exporters import exported_evaluation, write_saved_model
from tfpipe.estimator.types import Counts, Json, Metrics, Nest, WorkerShard
from tfpipe.records import Records
from tfpipe.tasks.recipe import Recipe

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

Weights = Mapping[str, np.ndarray]
"""Arrays by `layer/variable`."""


class Task[AnyRecipe: Recipe](abc.ABC):
    metric: ClassVar[str]
    """The evaluation's figure that chooses the best model. Higher is better."""
    next_command: ClassVar[str] = ""
    """What to suggest after training, with `{model_dir}` in it."""

    def __init__(self, recipe: AnyRecipe, training: Mapping[Records, float], validation: Records) -> None:
        self._recipe, self._training, self._validation = recipe, training, validation

    @classmethod
    @abc.abstractmethod
    def default_recipe(cls) -> AnyRecipe: ...

    @classmethod
    def fine_tune_recipe(cls, recipe: AnyRecipe, training: Mapping[Records, float]) -> AnyRecipe | None:
        """What takes the default's place if `recipe` starts from a trained model, which training could make worse."""
        return None

    @classmethod
    def completed_recipe(cls, recipe: AnyRecipe, training: Mapping[Records, float]) -> AnyRecipe:
        """With the settings that a new run takes from its starting model, which a resume then needs no more."""
        return recipe

    @classmethod
    def upgraded_settings(cls, saved: dict[str, Json]) -> dict[str, Json]:
        """The values of a recipe that an earlier release may have saved, as they are written today."""
        return saved

    @property
    @abc.abstractmethod
    def identity(self) -> dict[str, str]:
        """The `network` in words, and whatever else must be the same for a run to resume."""

    @property
    def fills_a_cache(self) -> bool:
        """Whether memory is meant to grow through the first epoch."""
        return False

    @property
    def evaluation_cost(self) -> float:
        """About how many records could be trained on in the time of one evaluation; 0 if too few to matter."""
        return 0

    def initial_weights(self) -> Weights | None:
        """For `model_fn`. They are asked for only where there is no checkpoint to resume from."""
        return None

    @abc.abstractmethod
    def model_fn(self, weights: Weights | None = None) -> "keras.Model": ...

    @abc.abstractmethod
    def train_input(self, shard: WorkerShard, start_batch: int, data_service: str | None = None) -> Iterable[Nest]: ...

    def eval_input(self, shard: WorkerShard) -> Iterable[Nest]:
        """Validation batches, which give the loss and go through `count`."""
        return []

    def count(self, predictions: Nest, labels: Nest) -> Counts:
        return {}

    def validate(self, model: "keras.Model", shard: WorkerShard) -> Iterable[Counts]:
        """Counts for each example of the shard, from a task that runs the model in its own way."""
        return []

    @abc.abstractmethod
    def summarize(self, counts: Counts) -> Mapping[str, float]: ...

    def export(self, model: "keras.Model", folder: Path, metrics: Metrics) -> None:
        if runs_on_tensorflow():
            write_saved_model(model, folder)

    def scores_of(self, export: Path) -> Metrics:
        """Comparable with this run's evaluations, even if an earlier release wrote the export."""
        return exported_evaluation(export)

    def hooks(self) -> Sequence[Hook]:
        return ()


def runs_on_tensorflow() -> bool:
    from tfpipe.frameworks import keras

    return keras.backend.backend() == "tensorflow"
