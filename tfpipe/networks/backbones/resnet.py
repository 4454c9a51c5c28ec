"""ResNet (He et al., 2016). Layers are named as in timm's weight files, with `_` for `.`."""

from tfpipe.frameworks import keras
from tfpipe.networks.layers import Tensor, activate, batch_norm, conv2d

_PLAIN = ((3, 1), (3, 1))
_BOTTLENECK = ((1, 1), (3, 1), (1, 4))
# Blocks in each stage, and each block's convolutions as (kernel, multiple of the stage's width).
_SHAPES = {
    "resnet18": ((2, 2, 2, 2), _PLAIN),
    "resnet34": ((3, 4, 6, 3), _PLAIN),
    "resnet50": ((3, 4, 6, 3), _BOTTLENECK),
}
_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


def resnet(images: Tensor, backbone: str) -> list[Tensor]:
    depths, convolutions = _SHAPES[backbone.removesuffix("-half")]
    width = 32 if backbone.endswith("-half") else 64
    features = keras.layers.Rescaling(
        [1 / deviation for deviation in _IMAGENET_DEVIATION],
        [-mean / deviation for mean, deviation in zip(_IMAGENET_MEAN, _IMAGENET_DEVIATION, strict=True)],
        name="standardise",
    )(images)
    features = activate(batch_norm(conv2d(features, width, 7, "conv1", stride=2), "bn1"), "relu1")
    features = keras.layers.ZeroPadding2D(1, name="pool_pad")(features)
    features = keras.layers.MaxPooling2D(3, 2, name="pool")(features)
    stages = []
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            features = _block(features, convolutions, width * 2**stage, stride, f"layer{stage + 1}_{block}")
        stages.append(features)
    return stages


def _block(features: Tensor, convolutions: tuple[tuple[int, int], ...], width: int, stride: int, name: str) -> Tensor:
    shortcut = features
    # The block's stride is taken by its first 3x3 convolution.
    strided = [kernel for kernel, _ in convolutions].index(3) + 1
    for number, (kernel, multiple) in enumerate(convolutions, 1):
        step = stride if number == strided else 1
        features = conv2d(features, width * multiple, kernel, f"{name}_conv{number}", step)
        features = batch_norm(features, f"{name}_bn{number}")
        if number < len(convolutions):
            features = activate(features, f"{name}_relu{number}")
    if stride > 1 or shortcut.shape[-1] != features.shape[-1]:
        shortcut = conv2d(shortcut, features.shape[-1], 1, f"{name}_downsample_0", stride)
        shortcut = batch_norm(shortcut, f"{name}_downsample_1")
    return activate(keras.layers.Add(name=f"{name}_add")([features, shortcut]), f"{name}_relu")
