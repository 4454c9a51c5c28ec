"""An image as the network sees it: scaled, and padded at the right and bottom."""

import cv2
import numpy as np

from tfpipe.east.types import SIZE_MULTIPLE, Image

PADDING_LEVEL = 116
"""The grey nearest ImageNet's mean, which the network turns to about zero."""


def scaled(image: Image, scale: float) -> Image:
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    if (height, width) == image.shape[:2]:
        return image
    interpolation = cv2.INTER_AREA if scale < 0.6 else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation))


def rounded_up(side: int) -> int:
    return -(-side // SIZE_MULTIPLE) * SIZE_MULTIPLE


def padded(image: Image, height: int, width: int) -> Image:
    below, right = height - image.shape[0], width - image.shape[1]
    return np.asarray(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PADDING_LEVEL,) * 3))
