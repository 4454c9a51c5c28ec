"""Training an EAST detector."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.parallel import map_in_order
from tfpipe.east.decode import Decoding, logit, sigmoid
from tfpipe.east.quads import draw_quads
from tfpipe.east.scaling import OWN_SIZE, scaled
from tfpipe.east.types import Detections
from tfpipe.errors import InputError
from tfpipe.estimator import Hook, Run
from tfpipe.frameworks import keras
from tfpipe.inference.detector import IMAGES_AT_ONCE, Detector
from tfpipe.inference.model_file import FLOAT_FILE, ModelDescription
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import east_onnx, shifted_score, write_model
from tfpipe.networks.east import assign_weights, build_east
from tfpipe.networks.layers import train_by_winograd
from tfpipe.records import Records
from tfpipe.sources.box_counts import BoxCounts
from tfpipe.tasks.east.dataset import crops_afresh, east_dataset
from tfpipe.tasks.east.initial_weights import initial_weights
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.east.scoreboard import THRESHOLDS, Counts, best_place, count, scores_at
from tfpipe.tasks.east.transforms import record_image
from tfpipe.tasks.task import Task, WorkerShard, runs_on_tensorflow

_PICTURES, _PICTURE_PX = 2, 1600
_SLOW_TO_DECODE_BYTES = 1e6
_UNCALIBRATED = Decoding(cell_threshold=0.5, box_threshold=0.5)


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
        self._description = ModelDescription(recipe.backbone, geometry, sizing, _UNCALIBRATED)
        self._pictured: dict[int, Detections] = {}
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

    def train_input(self, shard: WorkerShard, start_batch: int, **reader_options: Any) -> Iterable[Any]:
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

    def validate(self, model: keras.Model, shard: WorkerShard) -> Iterable[Counts]:
        """By the `Detector` that the model's export will be, before its scores are calibrated."""
        detector = Detector(Network(east_onnx(model, self._description).SerializeToString()))
        index, shards = shard

        def counts_of(number: int) -> Counts:
            record = self._validation[number]
            found = detector.candidates(record_image(record))
            if number < _PICTURES:
                self._pictured[number] = found
            return count(record["boxes/quads"], record["boxes/ignore"], found)

        return map_in_order(counts_of, range(index, len(self._validation), shards), IMAGES_AT_ONCE)

    def summarize(self, counts: Counts) -> Mapping[str, float]:
        """At the threshold that does best. Coverage rises before any box is exact enough to match, so the `loss`
        that settles ties is what it lacks."""
        best = best_place(counts, least=_UNCALIBRATED.cell_threshold)
        scores = scores_at(counts, best)
        return {**scores, "loss": 1 - scores["coverage_hmean"], "box_threshold": best / len(THRESHOLDS)}

    def export(self, model: keras.Model, folder: Path, metrics: Mapping[str, float]) -> None:
        """With its scores shifted, so that the threshold that did best becomes 0.5."""
        shift = -float(logit(metrics["box_threshold"]))
        decoding = Decoding(round(float(sigmoid(logit(_UNCALIBRATED.cell_threshold) + shift)), 6))
        with shifted_score(model, shift):
            super().export(model, folder, metrics)
        write_model(
            model, dataclasses.replace(self._description, decoding=decoding, score_shift=shift), folder / FLOAT_FILE
        )

    def hooks(self) -> Sequence[Hook]:
        return [_DetectionPictures(self._validation, self._pictured)]


class _DetectionPictures(Hook):
    def __init__(self, validation: Records, found: Mapping[int, Detections]) -> None:
        self._validation, self._found = validation, found

    def after_evaluation(self, run: Run, metrics: Mapping[str, Any]) -> None:
        for number, (quads, scores) in self._found.items():
            image = record_image(self._validation[number])
            scale = min(_PICTURE_PX / max(image.shape), 1)
            picture = draw_quads(scaled(image, scale), quads[scores >= metrics["box_threshold"]] * scale)
            run.write_image(f"detections/{number}", picture)
