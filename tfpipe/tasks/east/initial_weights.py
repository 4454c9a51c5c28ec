"""What a network starts from."""

import logging

from numpy.typing import NDArray

from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.inference.model_file import find_model
from tfpipe.inference.onnx_graph import read_weights
from tfpipe.networks.backbones.imagenet import imagenet_weights

_logger = logging.getLogger(__name__)


def is_a_detector(init: str, backbone: str, geometry: Geometry) -> bool:
    """Whether the network starts as a whole trained detector, which training could make worse."""
    if init.lower() != "bundled":
        return init.lower() not in ("none", "imagenet")
    description, _ = read_weights(find_model(None, "float"))
    return (description.backbone, description.geometry) == (backbone, geometry)


def initial_weights(init: str, backbone: str, geometry: Geometry) -> dict[str, NDArray]:
    """`init` is bundled, imagenet, none, or a trained model."""
    kind = init.lower()
    if kind == "none":
        return {}
    if kind == "imagenet":
        return imagenet_weights(backbone)
    description, weights = read_weights(find_model(None if kind == "bundled" else init, "float"))
    if (description.backbone, description.geometry) == (backbone, geometry):
        return weights
    difference = f"is {description.backbone} with {description.geometry}, and this network {backbone} with {geometry}"
    if kind != "bundled":
        raise InputError(f"{init}: {difference}; train the same network, or give another --init.")
    _logger.info("the bundled model %s, so it starts from ImageNet weights", difference)
    return imagenet_weights(backbone)
