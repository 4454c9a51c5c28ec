"""What a network starts from, and what it learns from beside the labels."""

import dataclasses
import logging

from numpy.typing import NDArray

from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.inference.model_file import ModelDescription, find_model
from tfpipe.inference.onnx_graph import read_weights
from tfpipe.networks.backbones.imagenet import imagenet_weights
from tfpipe.networks.backbones.table import BACKBONES
from tfpipe.tasks.east.recipe import EastRecipe

_logger = logging.getLogger(__name__)

_Weights = dict[str, NDArray]
_Trained = tuple[ModelDescription, _Weights]


def completed(recipe: EastRecipe, geometry: Geometry) -> EastRecipe:
    """With the backbone of the model that it starts from, and that model as the teacher if it is pruned."""
    start = trained_model(recipe.init)
    backbone = recipe.backbone or (start[0] if start else ModelDescription).backbone
    is_pruned = _is(start, BACKBONES[backbone].pruned_from, geometry)
    return dataclasses.replace(
        recipe, backbone=backbone, teacher=recipe.teacher or (recipe.init if is_pruned else None)
    )


def is_a_detector(recipe: EastRecipe, geometry: Geometry) -> bool:
    """Whether the network starts as a whole trained detector, which training could make worse."""
    start = trained_model(recipe.init)
    return start is not None and _is(start, recipe.backbone or start[0].backbone, geometry)


def initial_weights(init: str, backbone: str, geometry: Geometry) -> _Weights:
    if init.lower() == "none":
        return {}
    wide = BACKBONES[backbone].pruned_from
    if start := trained_model(init):
        description, weights = start
        if _is(start, backbone, geometry):
            return weights
        if _is(start, wide, geometry):
            return _pruned(weights, description.backbone, backbone, geometry)
        difference = (
            f"is {description.backbone} with {description.geometry}, and this network {backbone} with {geometry}"
        )
        if init.lower() != "bundled":
            raise InputError(f"{init}: {difference}; train the same network, or give another --init.")
        _logger.info("the bundled model %s, so it starts from ImageNet weights", difference)
    return _pruned(imagenet_weights(wide), wide, backbone, geometry) if wide else imagenet_weights(backbone)


def trained_model(name: str) -> _Trained | None:
    """`name` is bundled, imagenet, none, or a trained model."""
    if name.lower() in ("none", "imagenet"):
        return None
    return read_weights(find_model(None if name.lower() == "bundled" else name, "float"))


def _is(model: _Trained | None, backbone: str | None, geometry: Geometry) -> bool:
    return model is not None and (model[0].backbone, model[0].geometry) == (backbone, geometry)


def _pruned(weights: _Weights, wide: str, narrow: str, geometry: Geometry) -> _Weights:
    from tfpipe.networks.east import build_east
    from tfpipe.networks.pruning import pruned_weights

    pruned = pruned_weights(build_east(wide, geometry, weights), build_east(narrow, geometry))
    return {name: pruned[name] for name in weights}
