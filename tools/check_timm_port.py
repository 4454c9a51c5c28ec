"""Compares each Keras backbone, holding its ImageNet weights, with timm's own. Needs `pip install timm`."""

import sys

import numpy as np
import timm
import torch

from tfpipe.frameworks import keras
from tfpipe.networks.backbones.imagenet import imagenet_weights
from tfpipe.networks.backbones.table import BACKBONES
from tfpipe.networks.east import assign_weights, backbone_features


def largest_difference(backbone: str) -> float:
    """Over the four stages, as a share of the stage's largest value."""
    pixels = np.random.default_rng(0).integers(0, 256, (2, 96, 128, 3)).astype(np.float32)
    images = keras.Input((None, None, 3))
    ours = keras.Model(images, backbone_features(images, backbone))
    assign_weights(ours, imagenet_weights(backbone))
    theirs = timm.create_model(BACKBONES[backbone].timm_name, pretrained=True, features_only=True).eval()
    standardised = (pixels / 255 - theirs.pretrained_cfg["mean"]) / theirs.pretrained_cfg["std"]
    with torch.no_grad():
        stages = theirs(torch.from_numpy(standardised).float().permute(0, 3, 1, 2))[1:]
    expected = [stage.permute(0, 2, 3, 1).numpy() for stage in stages]
    return max(np.abs(a.numpy() - b).max() / np.abs(b).max() for a, b in zip(ours(pixels), expected, strict=True))


if __name__ == "__main__":
    differences = {backbone: float(largest_difference(backbone)) for backbone in BACKBONES}
    print(differences)
    sys.exit(max(differences.values()) > 1e-4)
