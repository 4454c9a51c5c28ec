"""How much convex quads overlap, and the suppression of those that repeat a better one."""

import math

import numpy as np
from numpy.typing import NDArray

from tfpipe.compiling import compiled
from tfpipe.east.types import FloatArray, Quads

_BUCKET_PX = 32.0
_MAX_BUCKETS_A_SIDE = 256


@compiled
def overlap_scratch() -> NDArray[np.float64]:
    """Room for `overlap` to work in. Each of four cuts can double the corners of a quad that is not convex."""
    return np.empty((2, 64, 2))


@compiled
def overlap(first: FloatArray, second: FloatArray, scratch: NDArray[np.float64]) -> tuple[float, float, float]:
    """Two clockwise [4, 2] quads -> the area that they share, and the area of each."""
    count = 4
    for corner in range(4):
        scratch[0, corner, 0], scratch[0, corner, 1] = first[corner, 0], first[corner, 1]
    for edge in range(4):
        source, target, kept = edge % 2, 1 - edge % 2, 0
        x, y = second[edge - 1, 0], second[edge - 1, 1]
        dx, dy = second[edge, 0] - x, second[edge, 1] - y
        for point in range(count):
            before = point - 1 if point else count - 1
            x0, y0 = scratch[source, before, 0], scratch[source, before, 1]
            x1, y1 = scratch[source, point, 0], scratch[source, point, 1]
            depth0, depth1 = dx * (y0 - y) - dy * (x0 - x), dx * (y1 - y) - dy * (x1 - x)
            if (depth0 >= 0) != (depth1 >= 0):
                share = depth0 / (depth0 - depth1)
                scratch[target, kept, 0], scratch[target, kept, 1] = x0 + share * (x1 - x0), y0 + share * (y1 - y0)
                kept += 1
            if depth1 >= 0:
                scratch[target, kept, 0], scratch[target, kept, 1] = x1, y1
                kept += 1
        count = kept
    shared = 0.0
    for point in range(count):
        before = point - 1 if point else count - 1
        shared += (scratch[0, before, 0] * scratch[0, point, 1] - scratch[0, point, 0] * scratch[0, before, 1]) / 2
    return max(shared, 0.0), _area(first), _area(second)


@compiled
def _area(quad: FloatArray) -> float:
    first_x, first_y = quad[2, 0] - quad[0, 0], quad[2, 1] - quad[0, 1]
    return (first_x * (quad[3, 1] - quad[1, 1]) - first_y * (quad[3, 0] - quad[1, 0])) / 2


@compiled
def suppress(quads: Quads, strengths: FloatArray, max_iou: float, max_covered: float) -> NDArray[np.bool_]:
    """[n] flags of the quads to keep. From the strongest down, one goes if a kept quad overlaps it by more than
    `max_iou`, or covers more than the share `max_covered` of it.

    Only kept quads that reach a quad's centre are compared with it, so that the time is linear on a dense page.
    """
    keep = np.zeros(len(quads), np.bool_)
    if len(quads) == 0:
        return keep
    centres = (quads[:, 0] + quads[:, 1] + quads[:, 2] + quads[:, 3]) / 4
    left, top = centres[:, 0].min(), centres[:, 1].min()
    width, height = centres[:, 0].max() - left, centres[:, 1].max() - top
    side = max(_BUCKET_PX, max(width, height) / _MAX_BUCKETS_A_SIDE)
    rows, columns = int(height / side) + 1, int(width / side) + 1
    # Each bucket is a chain through `entries`, which hold a kept quad and the entry before.
    newest = np.full((rows, columns), -1, np.int64)
    entries = [(0, -1)]
    scratch = overlap_scratch()
    for box in np.argsort(-strengths, kind="mergesort"):
        quad = quads[box]
        entry = newest[_bucket(centres[box, 1] - top, side, rows), _bucket(centres[box, 0] - left, side, columns)]
        keep[box] = True
        while entry >= 0 and keep[box]:
            rival, entry = entries[entry]
            shared, own, other = overlap(quad, quads[rival], scratch)
            keep[box] = shared <= max_iou * (own + other - shared) and shared <= max_covered * own
        if keep[box]:
            xs, ys = quad[:, 0], quad[:, 1]
            for row in range(_bucket(ys.min() - top, side, rows), _bucket(ys.max() - top, side, rows) + 1):
                for column in range(
                    _bucket(xs.min() - left, side, columns), _bucket(xs.max() - left, side, columns) + 1
                ):
                    entries.append((box, newest[row, column]))
                    newest[row, column] = len(entries) - 1
    return keep


@compiled
def _bucket(position: float, side: float, count: int) -> int:
    return math.floor(min(max(position / side, 0.0), count - 1.0))
