"""Boxes cut out of an image and set upright, as a recogniser wants them."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tfpipe.east.quads import clockwise, first_corner
from tfpipe.east.types import Detections, FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.inference.text.layout import lay_out
from tfpipe.sources.images import MAX_PIXELS, ImageLike, as_image

_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
_INTERPOLATION_REACH_PX = 3


def crop_boxes(
    image: ImageLike, quads: ArrayLike, *, margin: float = 0.2, angles: ArrayLike | None = None
) -> list[Image]:
    """Each of [n, 4, 2] quads at its own size, with its text level and `margin` heights of the image around it.

    `angles` [n] are the directions of the texts, in radians counter-clockwise on screen. Left out, they are told from
    the lines that the boxes form, which cannot show that a text is upside down.
    """
    pixels, boxes = as_image(image), clockwise(quads)
    if not 0 <= margin <= 2:
        raise InputError(f"margin is {margin}; it is in heights of the text, and must be from 0 to 2.")
    if angles is None:
        layout = lay_out(Detections(boxes, np.ones(len(boxes), np.float32)))
        angles = np.repeat(layout.angles, [len(words) for words in layout.line_words])[np.argsort(layout.word_order)]
    if np.shape(angles) != (len(boxes),):
        raise InputError(f"angles have shape {np.shape(angles)}; there must be one for each of {len(boxes)} quads.")
    crops = []
    for box, angle in zip(boxes, np.asarray(angles, float), strict=True):
        quad = with_margins(facing(box, angle), margin, margin)
        width, height = (max(round(side), 1) for side in sides(quad))
        if width * height > MAX_PIXELS:
            raise InputError(f"a crop of {width}x{height} is over the limit of {MAX_PIXELS:,} pixels; check its quad.")
        crops.append(straightened(pixels, quad, width, height))
    return crops


def facing(quad: FloatArray, angle: float) -> FloatArray:
    """A clockwise [4, 2] quad, starting from the top left corner of a text that runs at this angle."""
    return np.roll(quad, -first_corner(quad, math.cos(angle), -math.sin(angle)), axis=0)


def axes(quad: FloatArray) -> FloatArray:
    """[2, 2]: the mean of the top and bottom edges, and of the two sides, as (x, y) pixels."""
    return (2 * _CORNERS.T - 1) @ quad / 2


def sides(quad: FloatArray) -> tuple[float, float]:
    """(length, height) in pixels."""
    length, height = np.linalg.norm(axes(quad), axis=1).clip(1e-3).tolist()
    return length, height


def with_margins(quad: FloatArray, along: float, across: float) -> FloatArray:
    """Margins are in heights of the quad."""
    length, height = sides(quad)
    return (quad + ((2 * _CORNERS - 1) * (along * height / length, across)) @ axes(quad)).astype(np.float32)


def straightened(image: Image, quad: FloatArray, width: int, height: int) -> Image:
    """[height, width, 3] with the quad's first corner at the top left."""
    size = np.array(image.shape[1::-1])
    start = np.floor(quad.min(axis=0) - _INTERPOLATION_REACH_PX).clip(0, size - 1).astype(int)
    stop = np.ceil(quad.max(axis=0) + _INTERPOLATION_REACH_PX).clip(start + 1, size).astype(int)
    region = image[start[1] : stop[1], start[0] : stop[0]]
    # Repeating the image's edge would draw a cut letter out into a dash.
    ground = np.median(region[::2, ::2], axis=(0, 1)).tolist() if (start == 0).any() or (stop == size).any() else 0
    # A warp skips pixels where it shrinks, so large text is warped at a multiple of the size and then averaged.
    multiple = max(round(sides(quad)[1] / height), 1)
    warped_size = (multiple * width, multiple * height)
    # Quads count from a pixel's corner, OpenCV from its centre.
    source, target = np.asarray([quad - start, _CORNERS * warped_size], np.float32) - 0.5
    matrix = cv2.getPerspectiveTransform(source, target)
    warped = cv2.warpPerspective(region, matrix, warped_size, flags=cv2.INTER_CUBIC, borderValue=ground)
    return np.asarray(cv2.resize(warped, (width, height), interpolation=cv2.INTER_AREA), np.uint8)
