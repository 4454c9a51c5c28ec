"""A turned page set upright. The network finds turned lines, but parts their words best when they are level."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfpipe.east.quads import clockwise, fit_rectangles
from tfpipe.east.scaling import PADDING_LEVEL
from tfpipe.east.types import Image, Quads
from tfpipe.sources.images import MAX_PIXELS

_LEAST_WORDS = 12
_LEAST_AGREEMENT = 0.8
_LEAST_DEGREES = 25
_QUARTER_TURN_SLACK_DEGREES = 5
_MOST_GROWTH = 4
"""A long strip at 45 degrees would need a canvas many times its area."""


class Deskew(NamedTuple):
    matrix: NDArray[np.float64]
    """[2, 3], from the image's pixels to the upright ones."""
    size: tuple[int, int]

    @classmethod
    def of(cls, words: Quads, image: Image) -> "Deskew | None":
        """None unless many long words run the same way, and that is far from level."""
        _, _, widths, heights, angles = fit_rectangles(words).T
        is_long = np.maximum(widths, heights) > 2 * np.minimum(widths, heights)
        if is_long.sum() < _LEAST_WORDS:
            return None
        # Doubled, since a line's direction is known only up to a half turn.
        mean = np.exp(2j * (angles + math.pi / 2 * (heights > widths)))[is_long].mean()
        degrees = math.degrees(np.angle(mean)) / 2
        if abs(mean) < _LEAST_AGREEMENT or abs(degrees) < _LEAST_DEGREES:
            return None
        # An exact quarter turn blurs nothing.
        if abs(degrees) > 90 - _QUARTER_TURN_SLACK_DEGREES:
            degrees = 90
        height, width = image.shape[:2]
        matrix = np.asarray(cv2.getRotationMatrix2D((0, 0), -degrees, 1), np.float64)
        corners = np.array([(0, 0), (width, 0), (width, height), (0, height)]) @ matrix[:, :2].T
        matrix[:, 2] = -corners.min(axis=0)
        new_width, new_height = np.ptp(corners, axis=0).round().astype(int).tolist()
        fits = new_width * new_height <= min(_MOST_GROWTH * width * height, MAX_PIXELS)
        return cls(matrix, (new_width, new_height)) if fits else None

    def upright(self, image: Image) -> Image:
        # Quads count from a pixel's corner, and OpenCV from its centre.
        by_centres = self.matrix.copy()
        by_centres[:, 2] += self.matrix[:, :2].sum(axis=1) / 2 - 0.5
        grey = (PADDING_LEVEL,) * 3
        return np.asarray(cv2.warpAffine(image, by_centres, self.size, flags=cv2.INTER_CUBIC, borderValue=grey))

    def restored(self, quads: Quads) -> Quads:
        return clockwise((quads - self.matrix[:, 2]) @ self.matrix[:, :2])
