"""Classifying rows with the feed-forward net."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.errors import InputError
from tfpipe.estimator.types import Counts, Metrics, Nest, Tensor, WorkerShard
from tfpipe.inference.model_file import MODELS_FOLDER
from tfpipe.tasks.batches import batches, for_training
from tfpipe.tasks.numpy.rows import CLASS_COUNT, FEATURE_COUNT
from tfpipe.tasks.recipe import RECIPE_FILE, Recipe, with_file
from tfpipe.tasks.task import Task, Weights, runs_on_tensorflow

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

_EVALUATION_ROWS = 2048


@dataclass(frozen=True)
class NumpyRecipe(Recipe):
    hidden_units: tuple[int, ...] = (128, 64)

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(units < 1 for units in self.hidden_units):
            raise InputError(f"`hidden_units` is {list(self.hidden_units)}; each must be above 0.")


class NumpyTask(Task[NumpyRecipe]):
    metric = "accuracy"

    @classmethod
    def default_recipe(cls) -> NumpyRecipe:
        return with_file(NumpyRecipe(), MODELS_FOLDER / "numpy" / RECIPE_FILE)

    @property
    def identity(self) -> dict[str, str]:
        return {"network": f"feed-forward {list(self._recipe.hidden_units)}"}

    def model_fn(self, weights: Weights | None = None) -> "keras.Model":
        from tfpipe.frameworks import keras
        from tfpipe.networks.feed_forward import build_feed_forward

        model = build_feed_forward(FEATURE_COUNT, self._recipe.hidden_units, CLASS_COUNT)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(self._recipe.optimizer.build(model), loss)
        return model

    def train_input(self, shard: WorkerShard, start_batch: int, data_service: str | None = None) -> Iterable[Nest]:
        rows = batches(
            self._training,
            self._recipe.batch_size,
            _arrange,
            runs_on_tensorflow(),
            shuffle=True,
            seed=self._recipe.seed,
            epochs=None,
            shard=shard,
            start_batch=start_batch,
            data_service=data_service,
        )
        return for_training(rows)

    def eval_input(self, shard: WorkerShard) -> Iterable[Nest]:
        return batches(
            self._validation, _EVALUATION_ROWS, _arrange, runs_on_tensorflow(), shard=shard, last_batch="pad"
        )

    def count(self, predictions: Nest, labels: Nest) -> Counts:
        return {"correct": (predictions.argmax(axis=1) == labels).sum(), "rows": len(labels)}

    def summarize(self, counts: Counts) -> Mapping[str, float]:
        return {"accuracy": counts["correct"] / counts["rows"]}

    def export(self, model: "keras.Model", folder: Path, metrics: Metrics) -> None:
        super().export(model, folder, metrics)
        if not runs_on_tensorflow():
            model.save_weights(folder / "model.weights.h5")


def _arrange(batch: dict[str, Tensor]) -> tuple[Tensor, ...]:
    return tuple(batch[name] for name in ("features", "label", "valid") if name in batch)
