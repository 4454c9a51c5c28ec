"""ImageNet weights for the backbones: timm's, from the Hugging Face hub."""

import logging
import os

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from tfpipe.errors import TfpipeError
from tfpipe.networks.backbones.table import BACKBONES

_logger = logging.getLogger(__name__)
_CONVOLUTION_NAMES = {"weight": "kernel"}
_NORMALISATION_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def imagenet_weights(backbone: str) -> dict[str, NDArray[np.float32]]:
    """Arrays by `layer/variable`, as Keras names and lays them out."""
    weights = {}
    for name, array in load_file(_fetch(f"timm/{BACKBONES[backbone].timm_name}")).items():
        *layer, variable = name.split(".")
        names = _CONVOLUTION_NAMES if array.ndim == 4 else _NORMALISATION_NAMES
        if layer != ["fc"] and variable in names:
            weights[f"{'_'.join(layer)}/{names[variable]}"] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
    return weights


def _fetch(repository: str) -> str:
    """The hub is asked only for a file that its cache lacks."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        return cached
    _logger.info("downloading ImageNet weights from huggingface.co/%s", repository)
    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The hub's client lets its HTTP library's errors through, and they share no base.
        raise TfpipeError(
            f"could not download ImageNet weights from huggingface.co/{repository} ({error}). "
            "Connect once to cache them, or start from other weights with --init."
        ) from error
