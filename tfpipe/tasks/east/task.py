"""Training an EAST detector."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe.east import scaling
from tfpipe.east.decode import Decoding, logit, sigmoid
from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.estimator import Hook
from tfpipe.estimator.types import Json, Metrics, Nest, WorkerShard
from tfpipe.inference.detector import Detector
from tfpipe.inference.model_file import FLOAT_FILE, MODELS_FOLDER, ModelDescription
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import east_onnx, shifted_score, write_model
from tfpipe.records import Records
from tfpipe.sources.box_counts import BoxCounts
from tfpipe.tasks.east.dataset import crops_afresh, training_input
from tfpipe.tasks.east.initial_weights import completed, initial_weights, is_a_detector, trained_model
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.east.schema import record_size
from tfpipe.tasks.east.scoreboard import Counts, best_place
from tfpipe.tasks.east.validation import Validation, metrics_at, score_model_file
from tfpipe.tasks.recipe import RECIPE_FILE, with_file
from tfpipe.tasks.task import Task, Weights, runs_on_tensorflow

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

_RECIPES = MODELS_FOLDER / "east"
_SLOW_TO_DECODE_BYTES = 1e6
_UNCALIBRATED = Decoding(cell_threshold=0.5, box_threshold=0.5)
# Training passes over a pixel about three times, forwards and back; detection about one and a half, at its scales.
_DETECTION_COST = 0.5
_SAMPLED_RECORDS = 32


class EastTask(Task[EastRecipe]):
    metric = "hmean"
    next_command = "tfpipe detect YOUR_PHOTOS --model {model_dir} --draw"

    def __init__(self, recipe: EastRecipe, training: Mapping[Records, float], validation: Records) -> None:
        super().__init__(recipe, training, validation)
        boxes = sum((BoxCounts(**source.metadata["boxes"]) for source in training), BoxCounts())
        if not boxes.usable:
            raise InputError(f"the training data has no box to learn from ({boxes}); `tfpipe audit` shows why.")
        self._crops_afresh = crops_afresh(training, recipe.augment)
        has_whole_photos = crops_afresh(training, None)
        # Stored maps of whole photos teach the network only the photos' own scale.
        sizing = scaling.OWN_SIZE if has_whole_photos and not self._crops_afresh else recipe.sizing
        geometry = _geometry(recipe, training)
        self._description = ModelDescription(
            recipe.backbone or ModelDescription.backbone, geometry, sizing, _UNCALIBRATED
        )
        self._teacher = trained_model(recipe.teacher or "none")
        if self._teacher and self._teacher[0].geometry != geometry:
            raise InputError(f"{recipe.teacher}: gives {self._teacher[0].geometry}, so it cannot teach {geometry}.")
        self._validator = Validation(validation)

    @classmethod
    def default_recipe(cls) -> EastRecipe:
        return with_file(EastRecipe(), _RECIPES / RECIPE_FILE)

    @classmethod
    def fine_tune_recipe(cls, recipe: EastRecipe, training: Mapping[Records, float]) -> EastRecipe | None:
        if not is_a_detector(recipe, _geometry(recipe, training)):
            return None
        return with_file(cls.default_recipe(), _RECIPES / "fine-tune.toml")

    @classmethod
    def completed_recipe(cls, recipe: EastRecipe, training: Mapping[Records, float]) -> EastRecipe:
        return completed(recipe, _geometry(recipe, training))

    @classmethod
    def upgraded_settings(cls, saved: dict[str, Json]) -> dict[str, Json]:
        sizing = saved.get("sizing")
        return saved | {"sizing": scaling.upgraded(sizing)} if isinstance(sizing, dict) else saved

    @property
    def identity(self) -> dict[str, str]:
        return {"network": f"EAST {self._description.backbone} {self._description.geometry}", "init": self._recipe.init}

    @property
    def fills_a_cache(self) -> bool:
        if self._recipe.cache_images is not None:
            return self._recipe.cache_images
        return self._crops_afresh and any(source.mean_record_bytes > _SLOW_TO_DECODE_BYTES for source in self._training)

    @functools.cached_property
    def evaluation_cost(self) -> float:
        """From pixels rather than the clock, so that a resumed run evaluates at the same steps."""
        if self._crops_afresh:
            trained_px = statistics.fmean(side**2 for side in self._recipe.augmentation.sizes)
        else:
            trained_px = _mean_pixels(next(iter(self._training)), scaling.OWN_SIZE)
        validated_px = len(self._validation) * _mean_pixels(self._validation, self._description.sizing)
        return _DETECTION_COST * validated_px / trained_px

    def initial_weights(self) -> Weights:
        return initial_weights(self._recipe.init, self._description.backbone, self._description.geometry)

    def model_fn(self, weights: Weights | None = None) -> "keras.Model":
        from tfpipe.networks.east import build_east
        from tfpipe.networks.layers import train_by_winograd

        model = build_east(self._description.backbone, self._description.geometry, weights)
        for prefix in self._recipe.frozen:
            layers = [layer for layer in model.layers if layer.name.startswith(prefix)]
            if not layers:
                raise InputError(f"`frozen` names {prefix!r}, and no layer starts so; try conv1, bn1, layer1 or merge.")
            for layer in layers:
                layer.trainable = False
        model.compile(self._recipe.optimizer.build(model))
        if self._teacher:
            description, taught = self._teacher
            teacher = build_east(description.backbone, description.geometry, taught)
            teacher.jit_compile = model.jit_compile
            train_by_winograd(teacher)
            model.learn_from(teacher)
        train_by_winograd(model)
        return model

    def train_input(self, shard: WorkerShard, start_batch: int, data_service: str | None = None) -> Iterable[Nest]:
        return training_input(
            self._training,
            self._recipe.batch_size,
            augment=self._recipe.augmentation if self._crops_afresh else False,
            cache="memory" if self.fills_a_cache else None,
            geometry=self._description.geometry,
            sizing=self._recipe.sizing,
            tensorflow=runs_on_tensorflow(),
            shuffle=True,
            seed=self._recipe.seed,
            epochs=None,
            shard=shard,
            start_batch=start_batch,
            data_service=data_service,
        )

    def validate(self, model: "keras.Model", shard: WorkerShard) -> Iterable[Counts]:
        """By the `Detector` that the model's export will be, before its scores are calibrated."""
        detector = Detector(Network(east_onnx(model, self._description).SerializeToString()))
        return self._validator.counts(detector, shard)

    def summarize(self, counts: Counts) -> Mapping[str, float]:
        """At the threshold that does best."""
        return metrics_at(counts, best_place(counts, least=_UNCALIBRATED.cell_threshold))

    def export(self, model: "keras.Model", folder: Path, metrics: Metrics) -> None:
        """With its scores shifted, so that the threshold that did best becomes 0.5."""
        shift = -float(logit(metrics["box_threshold"]))
        cell_threshold = float(sigmoid(logit(_UNCALIBRATED.cell_threshold) + shift))
        calibrated = dataclasses.replace(
            self._description, decoding=Decoding(round(cell_threshold, 6)), score_shift=shift
        )
        with shifted_score(model, shift):
            super().export(model, folder, metrics)
        write_model(model, calibrated, folder / FLOAT_FILE)

    def scores_of(self, export: Path) -> Metrics:
        stored = super().scores_of(export)
        if "coverage_hmean" in stored:
            return stored
        _logger.info("%s was validated in an earlier way, so it is scored again", export)
        return score_model_file(export / FLOAT_FILE, self._validation) | {"global_step": stored["global_step"]}

    def hooks(self) -> Sequence[Hook]:
        return [self._validator]


def _geometry(recipe: EastRecipe, training: Mapping[Records, float]) -> Geometry:
    return recipe.geometry or next(iter(training)).metadata["geometry"]


def _mean_pixels(records: Records, sizing: scaling.Sizing) -> float:
    """Of an image as the network first sees it, judged by some records that are spread over the data."""
    numbers = range(0, len(records), max(len(records) // _SAMPLED_RECORDS, 1))
    sizes = [record_size(records[number]) for number in numbers]
    return statistics.fmean(height * width * sizing.scale_for(height, width) ** 2 for height, width in sizes)
