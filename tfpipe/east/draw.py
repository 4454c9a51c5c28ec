"""Quads drawn on a picture."""

import cv2
import numpy as np

from tfpipe.east.types import Image, Quads

GREEN, GREY, RED = (0, 230, 60), (170, 170, 170), (255, 40, 40)
_FRACTION_BITS = 4


def draw_quads(image: Image, quads: Quads, colour: tuple[int, int, int] = GREEN) -> Image:
    """A copy of the image with the outlines on it, as thick as its size calls for."""
    canvas = image.copy()
    thickness = max(1, round(max(image.shape[:2]) / 700))
    outlines = np.round(np.clip(quads, -1e6, 1e6) * 2**_FRACTION_BITS).astype(np.int32)
    cv2.polylines(canvas, list(outlines), True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
    return canvas
