"""What each kind of scene is given, and what it hands back."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.synthetic.surface import Surface


class Stage(NamedTuple):
    rng: Random
    size: int
    fonts: Sequence[Path]
    photos: Sequence[Path]


class Picture(NamedTuple):
    image: Image
    surfaces: list[Surface]
    blur_px: float
    """The deviation of the blur that it went through, which decides how small text can still be read."""
    jpeg_quality: int


def box_corners(boxes: np.ndarray) -> FloatArray:
    """[..., 4] left, top, right, bottom -> [..., 4, 2] corners, clockwise from the top left."""
    return boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]].astype(np.float32)


def warp(pixels: Image, to_scene: np.ndarray, x: int, y: int, into: Image) -> None:
    """Draws `pixels` into the part of the scene that starts at (x, y)."""
    # Quads count from pixel corners and OpenCV from pixel centres.
    before = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    after = np.array([[1, 0, -x - 0.5], [0, 1, -y - 0.5], [0, 0, 1]])
    size = into.shape[1], into.shape[0]
    cv2.warpPerspective(pixels, after @ to_scene @ before, size, dst=into, borderMode=cv2.BORDER_TRANSPARENT)
