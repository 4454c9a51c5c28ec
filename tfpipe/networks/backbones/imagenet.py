"""ImageNet weights for the backbones: timm's, from the Hugging Face hub."""

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tfpipe._common.hub import hub_folder
from tfpipe.networks.backbones.table import BACKBONES

_FILE = "model.safetensors"
_CONVOLUTION_NAMES = {"weight": "kernel"}
_NORMALISATION_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def imagenet_weights(backbone: str) -> dict[str, NDArray[np.float32]]:
    """Arrays by `layer/variable`, as Keras names and lays them out."""
    remedy = "connect once to cache them, or start from other weights with --init"
    folder = hub_folder(f"timm/{BACKBONES[backbone].timm_name}", [_FILE], "ImageNet weights", remedy)
    weights = {}
    for name, array in load_file(folder / _FILE).items():
        *layer, variable = name.split(".")
        names = _CONVOLUTION_NAMES if array.ndim == 4 else _NORMALISATION_NAMES
        if layer != ["fc"] and variable in names:
            weights[f"{'_'.join(layer)}/{names[variable]}"] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
    return weights
