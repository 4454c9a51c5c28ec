"""The convolution and normalisation that every network here is made of."""

from typing import Any

from tfpipe.frameworks import keras
from tfpipe.networks.fast_layers import FusedBatchNormalization, WinogradConv2D

Tensor = Any
"""A tensor of whichever backend Keras runs on."""


def conv2d(features: Tensor, filters: int, kernel: int, name: str, stride: int = 1) -> Tensor:
    """Padded alike on all sides, so that output cell i is centred on input cell `stride * i`."""
    if stride > 1 and kernel > 1:
        features = keras.layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(features)
    padding = "valid" if stride > 1 else "same"
    layer = WinogradConv2D if (kernel, stride) == (3, 1) else keras.layers.Conv2D
    return layer(filters, kernel, stride, padding, use_bias=False, kernel_initializer="he_uniform", name=name)(features)


def batch_norm(features: Tensor, name: str) -> Tensor:
    # Keras's own momentum of 0.99 leaves the statistics stale for the first several hundred steps.
    return FusedBatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(features)


def activate(features: Tensor, name: str) -> Tensor:
    return keras.layers.ReLU(name=name)(features)
