"""Classifying rows with the feed-forward net."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfpipe.frameworks import keras
from tfpipe.networks.feed_forward import build_feed_forward
from tfpipe.records import Records
from tfpipe.tasks.batches import batches
from tfpipe.tasks.numpy.recipe import NumpyRecipe
from tfpipe.tasks.numpy.rows import CLASS_COUNT, FEATURE_COUNT
from tfpipe.tasks.task import Task, WorkerShard, runs_on_tensorflow

_EVALUATION_ROWS = 2048


class NumpyTask(Task):
    metric = "accuracy"

    def __init__(self, recipe: NumpyRecipe, training: Mapping[Records, float], validation: Records) -> None:
        self._recipe, self._training, self._validation = recipe, training, validation

    @property
    def network(self) -> str:
        return f"feed-forward {list(self._recipe.hidden_units)}"

    def model_fn(self) -> keras.Model:
        model = build_feed_forward(FEATURE_COUNT, self._recipe.hidden_units, CLASS_COUNT)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(self._recipe.optimizer.build(model), loss)
        return model

    def train_input(self, shard: WorkerShard, start_batch: int, **reader_options: Any) -> Iterable[Any]:
        order = {"shuffle": True, "seed": self._recipe.seed, "shard": shard, "start_batch": start_batch}
        return batches(
            self._training,
            self._recipe.batch_size,
            _arrange,
            runs_on_tensorflow(),
            epochs=None,
            **order,
            **reader_options,
        )

    def eval_input(self, shard: WorkerShard) -> Iterable[Any]:
        return batches(
            self._validation, _EVALUATION_ROWS, _arrange, runs_on_tensorflow(), shard=shard, last_batch="pad"
        )

    def count(self, predictions: Any, labels: Any) -> Mapping[str, Any]:
        return {"correct": (predictions.argmax(axis=1) == labels).sum(), "rows": len(labels)}

    def summarize(self, counts: Mapping[str, Any]) -> Mapping[str, float]:
        return {"accuracy": counts["correct"] / counts["rows"]}

    def export(self, model: keras.Model, folder: Path, metrics: Mapping[str, float]) -> None:
        super().export(model, folder, metrics)
        if not runs_on_tensorflow():
            model.save_weights(folder / "model.weights.h5")


def _arrange(batch: dict[str, Any]) -> tuple[Any, ...]:
    return tuple(batch[name] for name in ("features", "label", "valid") if name in batch)
