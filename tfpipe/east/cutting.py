"""What becomes of a photo's boxes in a crop."""

import math

import numpy as np
from numpy.typing import NDArray

from tfpipe.compiling import compiled
from tfpipe.east.quads import direction
from tfpipe.east.types import Flags, FloatArray, Quads

_OVERHANG = 0.2
"""The share of a box's thickness that may lie outside the crop."""


def cut_boxes(
    quads: Quads, ignore: Flags, matrix: NDArray[np.float64], size: int, min_text_px: float
) -> tuple[Quads, Flags, NDArray[np.int64]]:
    """Clockwise boxes moved by a [2, 3] matrix into a square crop -> those that touch it, their flags and numbers.

    A line that leaves the crop by an end is shortened to the part in view: its true end cannot be seen, and masking
    it would leave lines longer than a crop untaught. A box cut along its length, or down to a stub, is flagged.
    """
    return _cut(np.array(quads, np.float32), np.array(ignore, bool), matrix, float(size), float(min_text_px))


@compiled
def _cut(
    quads: Quads, ignore: Flags, matrix: NDArray[np.float64], size: float, min_text_px: float
) -> tuple[Quads, Flags, NDArray[np.int64]]:
    """Works in place."""
    kept = np.empty(len(quads), np.int64)
    count = 0
    for box in range(len(quads)):
        quad = quads[count]
        left = top = math.inf
        right = bottom = -math.inf
        for corner in range(4):
            old_x, old_y = quads[box, corner, 0], quads[box, corner, 1]
            x = matrix[0, 0] * old_x + matrix[0, 1] * old_y + matrix[0, 2]
            y = matrix[1, 0] * old_x + matrix[1, 1] * old_y + matrix[1, 2]
            quad[corner, 0], quad[corner, 1] = x, y
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        if right > 0 and bottom > 0 and left < size and top < size:
            ignore[count] = ignore[box] or not _shorten(quad, size, min_text_px)
            kept[count] = box
            count += 1
    return quads[:count], ignore[:count], kept[:count]


@compiled
def _shorten(quad: FloatArray, size: float, min_text_px: float) -> bool:
    """Trims the quad's ends to the crop. False, with the quad as it was, where too little is left."""
    (x0, y0), (x1, y1) = direction(quad, 0), direction(quad, 1)
    width, height = math.hypot(x0, y0), math.hypot(x1, y1)
    length, thickness = max(width, height), min(width, height)
    if thickness < min_text_px:
        return False
    first = 0 if width >= height else 1
    long_edges = ((first, first + 1), ((first + 3) % 4, first + 2))
    slack = _OVERHANG * thickness
    start, end = 0.0, 1.0
    for tail, head in long_edges:
        for axis in range(2):
            step = quad[head, axis] - quad[tail, axis] + 1e-9
            enters, leaves = (-slack - quad[tail, axis]) / step, (size + slack - quad[tail, axis]) / step
            start, end = max(start, min(enters, leaves)), min(end, max(enters, leaves))
    if end - start < 0.8 and (end - start) * length < 1.5 * thickness:
        return False
    # What runs on along the crop's edge is still text, and must not be taught as background.
    for share in (start - thickness / length, end + thickness / length):
        for tail, head in long_edges:
            x = quad[tail, 0] + share * (quad[head, 0] - quad[tail, 0])
            y = quad[tail, 1] + share * (quad[head, 1] - quad[tail, 1])
            if 0 < share < 1 and min(x, y) > thickness / 2 and max(x, y) < size - thickness / 2:
                return False
    for tail, head in long_edges:
        for axis in range(2):
            origin, step = quad[tail, axis], quad[head, axis] - quad[tail, axis]
            quad[tail, axis], quad[head, axis] = origin + start * step, origin + end * step
    return True
