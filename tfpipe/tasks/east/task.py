"""Training an EAST detector."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.east.decode import Decoding, decode_maps
from tfpipe.east.draw import draw_quads
from tfpipe.east.metric import match, scores_from_counts
from tfpipe.east.sizing import OWN_SIZE
from tfpipe.east.types import STRIDE, Detections
from tfpipe.errors import InputError
from tfpipe.estimator import Hook, Run
from tfpipe.frameworks import keras
from tfpipe.inference.model_file import FLOAT_FILE, ModelDescription
from tfpipe.inference.onnx_graph import east_onnx
from tfpipe.networks.east import build_east
from tfpipe.networks.fast_layers import train_by_winograd
from tfpipe.networks.weights import assign_weights
from tfpipe.pipeline import RecordKey
from tfpipe.records import Records
from tfpipe.sources.counts import BoxCounts
from tfpipe.tasks.batches import batches
from tfpipe.tasks.east.dataset import crops_afresh, east_dataset, images_and_maps, sizing_of
from tfpipe.tasks.east.initial_weights import initial_weights
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.east.schema import record_size
from tfpipe.tasks.east.transforms import BOX_FEATURES, DetectorViews
from tfpipe.tasks.task import Shard, Task, runs_on_tensorflow

_EVALUATION_IMAGES = 2
_SLOW_TO_DECODE_BYTES = 1e6
_BOX_THRESHOLDS = np.arange(50, 97) / 100


class EastTask(Task):
    metric = "hmean"

    def __init__(self, recipe: EastRecipe, training: Mapping[Records, float], validation: Records) -> None:
        boxes = sum((BoxCounts(**source.metadata["boxes"]) for source in training), BoxCounts())
        if not boxes.usable:
            raise InputError(f"the training data has no box to learn from ({boxes}); `tfpipe audit` shows why.")
        self._recipe, self._training, self._validation = recipe, training, validation
        self._fresh = crops_afresh(training, recipe.augment)
        # Stored maps of whole photos teach the network only the photos' own scale.
        sizing = OWN_SIZE if not self._fresh and crops_afresh(training, None) else recipe.sizing
        geometry = recipe.geometry or next(iter(training)).metadata["geometry"]
        self._description = ModelDescription(recipe.backbone, geometry, sizing)
        self._validation_sizing = sizing_of(validation, sizing)
        self._views = DetectorViews(geometry, self._validation_sizing)
        self._initial_weights: Mapping[str, np.ndarray] = {}

    @property
    def network(self) -> str:
        return f"EAST {self._description.backbone} {self._description.geometry}"

    @property
    def fills_a_cache(self) -> bool:
        if self._recipe.cache_images is None:
            return self._fresh and any(source.mean_record_bytes > _SLOW_TO_DECODE_BYTES for source in self._training)
        return self._recipe.cache_images

    def prepare_first_run(self) -> None:
        self._initial_weights = initial_weights(
            self._recipe.init, self._description.backbone, self._description.geometry
        )

    def model_fn(self) -> keras.Model:
        model = build_east(self._description.backbone, self._description.geometry)
        assign_weights(model, self._initial_weights)
        for prefix in self._recipe.frozen:
            layers = [layer for layer in model.layers if layer.name.startswith(prefix)]
            if not layers:
                raise InputError(f"`frozen` names {prefix!r}, and no layer starts so; try conv1, bn1, layer1 or merge.")
            for layer in layers:
                layer.trainable = False
        model.compile(self._recipe.optimizer.build(model))
        train_by_winograd(model)
        return model

    def train_input(self, shard: Shard, start_batch: int, **reader_options: Any) -> Iterable[Any]:
        return east_dataset(
            self._training,
            self._recipe.batch_size,
            augment=self._fresh and self._recipe.augmentation,
            cache="memory" if self.fills_a_cache else None,
            geometry=self._description.geometry,
            sizing=self._recipe.sizing,
            tensorflow=runs_on_tensorflow(),
            shuffle=True,
            seed=self._recipe.seed,
            epochs=None,
            shard=shard,
            start_batch=start_batch,
            **reader_options,
        )

    def eval_input(self, shard: Shard) -> Iterable[Any]:
        options = {"shard": shard, "last_batch": "pad", "only": BOX_FEATURES, "transform": self._views}
        return batches(self._validation, _EVALUATION_IMAGES, _with_weights, runs_on_tensorflow(), **options)

    def count(self, predictions: Any, labels: Any) -> Mapping[str, Any]:
        """Matches and detections at each box threshold."""
        counts: dict[str, Any] = dict.fromkeys(("matched", "boxes", "detections"), 0)
        for row, number in enumerate(labels["record"].tolist()):
            record = self._validation[number]
            scale = self._validation_sizing.scale_for(*record_size(record))
            rows, columns = (int(np.ceil(side * scale / STRIDE)) for side in record_size(record))
            quads, scores = _decoded(predictions, (row, slice(rows), slice(columns)))
            matches = match(record["boxes/quads"], record["boxes/ignore"], quads / scale)
            passes = scores >= _BOX_THRESHOLDS[:, None]
            counts["matched"] += (passes & matches.correct).sum(axis=1)
            counts["detections"] += (passes & matches.counted).sum(axis=1)
            counts["boxes"] += len(matches.found)
        return counts

    def summarize(self, counts: Mapping[str, Any]) -> Mapping[str, float]:
        """At the box threshold that does best. The model that is exported next carries it."""
        curve = [
            scores_from_counts({"matched": matched, "boxes": counts["boxes"], "detections": detections})
            for matched, detections in zip(counts["matched"], counts["detections"], strict=True)
        ]
        # Smoothed, since on a hundred images the highest single point is mostly luck.
        smooth = np.convolve(np.pad([point["hmean"] for point in curve], 2, "edge"), (1, 2, 3, 2, 1), "valid")
        # Of equals the middle one, which has the most room on both sides.
        equals = np.flatnonzero(smooth >= smooth.max() - 1e-9)
        best = equals[len(equals) // 2]
        decoding = Decoding(box_threshold=float(_BOX_THRESHOLDS[best]))
        self._description = dataclasses.replace(self._description, decoding=decoding)
        return {**curve[best], "box_threshold": decoding.box_threshold}

    def export(self, model: keras.Model, folder: Path) -> None:
        super().export(model, folder)
        (folder / FLOAT_FILE).write_bytes(east_onnx(model, self._description).SerializeToString())

    def hooks(self) -> Sequence[Hook]:
        numbers = range(min(len(self._validation), _EVALUATION_IMAGES))
        batch = self._views([self._validation[n] for n in numbers], [RecordKey(0, 0, 0, n) for n in numbers])
        return [_DetectionPictures(batch["images"])]


class _DetectionPictures(Hook):
    def __init__(self, images: np.ndarray) -> None:
        self._images = images

    def after_evaluation(self, run: Run, metrics: Mapping[str, Any]) -> None:
        predictions = run.predict(self._images)
        for row, image in enumerate(self._images):
            quads, scores = _decoded(predictions, row)
            run.write_image(f"detections/{row}", draw_quads(image, quads[scores >= metrics["box_threshold"]]))


def _decoded(predictions: Mapping[str, np.ndarray], cells: Any) -> Detections:
    return decode_maps(predictions["score"][cells], predictions["geometry"][cells])


def _with_weights(batch: dict[str, Any]) -> tuple[Any, ...]:
    return *images_and_maps(batch), batch["valid"]
