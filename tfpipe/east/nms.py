"""Non-maximum suppression (NMS) of convex quads, and the measure of overlap that it needs."""

import numpy as np
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.quads import signed_areas
from tfpipe.east.types import Flags, FloatArray, Quads

_LEAST_BUCKET_PX = 16.0
_BUCKET_QUADS = 48


@compiled
def overlap_scratch() -> NDArray[np.float64]:
    """Room for `overlap` to work in. Each of four cuts can double the corners of a quad that is not convex."""
    return np.empty((2, 64, 2))


@compiled
def overlap(first: FloatArray, second: FloatArray, scratch: NDArray[np.float64]) -> tuple[float, float, float]:
    """Two clockwise [4, 2] quads -> the area that they share, and that of each (Sutherland-Hodgman clipping)."""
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


def overlapping_pairs(quads: Quads) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The pairs of which one's centre lies in the other's bounds: [m, 2] numbers, the later quad first and in rising
    order, and the [m] areas that they share.

    A quad is filed in a grid whose buckets are about its own size, and a bucket takes only the first `_BUCKET_QUADS`.
    That is more than any page needs, and keeps the time linear where an untrained network piles up its boxes.
    """
    lows, highs = quads.min(axis=1), quads.max(axis=1)
    sides = 2 ** np.log2((highs - lows).max(axis=1, initial=_LEAST_BUCKET_PX)).astype(np.int64)
    found = _find_pairs(quads, lows, (lows + highs) / 2, highs, sides, np.unique(sides))
    found = found[np.argsort(found[:, 0], kind="stable")]
    return found[:, :2].astype(np.int64), found[:, 2]


@compiled
def _find_pairs(
    quads: Quads,
    lows: FloatArray,
    centres: FloatArray,
    highs: FloatArray,
    sides: NDArray[np.int64],
    grid_sides: NDArray[np.int64],
) -> NDArray[np.float64]:
    # Each bucket is a chain through `entries`, which hold a quad, the entry before, and the chain's length.
    newest, entries = np.zeros(16 * len(quads) + 1, np.int64), [(-1, 0, 0)]
    for box, side in enumerate(sides):
        for row in range(int(lows[box, 1] // side), int(highs[box, 1] // side) + 1):
            for column in range(int(lows[box, 0] // side), int(highs[box, 0] // side) + 1):
                bucket = _hash(side, row, column) % len(newest)
                last, _, length = entries[newest[bucket]]
                if last != box and length < _BUCKET_QUADS:
                    entries.append((box, newest[bucket], length + 1))
                    newest[bucket] = len(entries) - 1

    found, scratch = [(0, 0, 0.0)], overlap_scratch()
    for box in range(len(quads)):
        for side in grid_sides:
            entry = newest[_hash(side, int(centres[box, 1] // side), int(centres[box, 0] // side)) % len(newest)]
            while entry:
                other, entry, _ = entries[entry]
                is_met_twice = other >= box and _is_within(centres, other, lows, highs, box)
                if sides[other] == side and not is_met_twice and _is_within(centres, box, lows, highs, other):
                    found.append((max(box, other), min(box, other), overlap(quads[box], quads[other], scratch)[0]))
    table = np.empty((len(found) - 1, 3))
    for number in range(len(table)):
        table[number, 0], table[number, 1], table[number, 2] = found[number + 1]
    return table


@compiled
def _hash(side: int, row: int, column: int) -> int:
    return side * 83_492_791 + row * 19_349_663 + column * 73_856_093


@compiled
def _is_within(centres: FloatArray, box: int, lows: FloatArray, highs: FloatArray, other: int) -> bool:
    return lows[other, 0] <= centres[box, 0] <= highs[other, 0] and lows[other, 1] <= centres[box, 1] <= highs[other, 1]


def non_max_suppression(quads: Quads, strengths: FloatArray, max_iou: float, max_covered: float) -> Flags:
    """[n] flags of the quads to keep. From the strongest down, one goes if a kept quad
    overlaps it by more than `max_iou`, or covers more than the share `max_covered` of it."""
    order = np.argsort(-strengths, kind="stable")
    pairs, shared = overlapping_pairs(quads[order])
    own_areas, other_areas = signed_areas(quads[order])[pairs.T]
    is_repeat = (shared > max_iou * (own_areas + other_areas - shared)) | (shared > max_covered * own_areas)
    keep = np.empty(len(quads), bool)
    keep[order] = survivors(len(quads), pairs, is_repeat.astype(np.float64), 0.0)
    return keep


@compiled
def survivors(count: int, pairs: NDArray[np.int64], harms: NDArray[np.float64], most_harm: float) -> Flags:
    """[count] flags for quads in falling order of strength. One goes if the harms done to it by the stronger quads that
    stay add up to more than `most_harm`. `pairs` are from `overlapping_pairs`."""
    suffered = np.zeros(count)
    for number in range(len(pairs)):
        if suffered[pairs[number, 1]] <= most_harm:
            suffered[pairs[number, 0]] += harms[number]
    return suffered <= most_harm
