"""The scale at which the network sees text of each size, and images brought to it. Training and detection share it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from tfpipe.east.types import SIZE_MULTIPLE, Image
from tfpipe.errors import InputError

LARGE_IMAGE_PX = 1600
"""An image whose shorter side is over this is searched at half size."""
DOUBT_IF_SMALL, DOUBT_IF_LARGE = 1.5, 0.7
"""The logits that a box loses for each halving or doubling by which its size, as it was seen, misses the range."""
_MOST_PIXELS_AT_OWN_SIZE = 4e6
_PRINT_SHARE = 0.9
"""Of `min_text_px`. Print is plainer than text in photos, and time grows with the square of the scale."""


@dataclass(frozen=True)
class Sizing:
    """Text whose box is between the two thicknesses keeps its size. Other text is doubled or halved until it is."""

    min_text_px: float = 20
    max_text_px: float = 48
    min_scale: float = 1 / 256
    max_scale: float = 4.0

    def __post_init__(self) -> None:
        if not (0 < 2 * self.min_text_px <= self.max_text_px and 0 < self.min_scale <= self.max_scale):
            raise InputError(
                f"{self}: sizes and scales must be positive, max_text_px at least twice min_text_px, and min_scale at "
                "most max_scale."
            )

    def scale_for_text(self, text_px: float) -> float:
        text_px = max(text_px, 1e-3)
        doublings = max(math.ceil(math.log2(self.min_text_px / text_px)), 0)
        halvings = max(math.ceil(math.log2(text_px / self.max_text_px)), 0)
        return self._allowed(2.0 ** (doublings - halvings))

    def scale_for(self, height: int, width: int) -> float:
        """The usual scale at which all of an image is searched. Its length changes nothing."""
        return self._allowed(0.5 if min(height, width) > LARGE_IMAGE_PX else 1)

    def first_scale(self, usual: float, detailed_pixels: int, print_px: float | None) -> float:
        """The usual scale or more, for an image with so much that is not blank, and a page's print if it has any."""
        if print_px is not None:
            return self._allowed(min(max(_PRINT_SHARE * self.min_text_px / print_px, usual), 2))
        # The smallest print leaves no trace at half size, and a large screen that is mostly blank can afford its own.
        return self._allowed(1) if detailed_pixels <= _MOST_PIXELS_AT_OWN_SIZE else usual

    def _allowed(self, scale: float) -> float:
        return min(max(scale, self.min_scale), self.max_scale)


OWN_SIZE = Sizing(min_scale=1.0, max_scale=1.0)


def upgraded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a model file or a run of version 1, whose rule went by the image's area. A fixed scale stays."""
    if "min_megapixels" not in stored:
        return dict(stored)
    scales = {name: stored[name] for name in ("min_scale", "max_scale")}
    return scales if scales["min_scale"] == scales["max_scale"] else {}


# An image as the network sees it: scaled, and padded at the right and bottom.

PADDING_LEVEL = 116
"""The grey nearest ImageNet's mean, which the network turns to about zero."""


def scaled(image: Image, scale: float) -> Image:
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    if (height, width) == image.shape[:2]:
        return image
    return averaged(image, height, width) if scale < 0.6 else np.asarray(cv2.resize(image, (width, height)))


def averaged(image: Image, height: int, width: int) -> Image:
    """Resized by averaging, which keeps thin strokes. Where the factor is not whole, it is a little softer than the
    exact mean of the pixels covered."""
    while image.shape[:2] != (height, width):
        # OpenCV halves several times faster than it shrinks by any other factor.
        (rows, odd_row), (columns, odd_column) = (divmod(side, 2) for side in image.shape[:2])
        can_halve = rows >= height and columns >= width and not (odd_row or odd_column)
        size = (columns, rows) if can_halve else (width, height)
        image = np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA))
    return image


def rounded_up(side: int) -> int:
    return -(-side // SIZE_MULTIPLE) * SIZE_MULTIPLE


def padded(image: Image, height: int, width: int) -> Image:
    below, right = height - image.shape[0], width - image.shape[1]
    return np.asarray(cv2.copyMakeBorder(image, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PADDING_LEVEL,) * 3))
