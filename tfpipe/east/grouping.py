"""Which text cells belong to one box.

Groups grow downhill from the peaks of the score. Where two meet, they join only if the cells a little way into each
describe the same box. So neighbouring words stay apart though their cells touch, and a long line holds together
though its score dips at every space.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tfpipe.compiling import compiled
from tfpipe.east.overlap import overlap, overlap_scratch
from tfpipe.east.quads import direction
from tfpipe.east.types import STRIDE, FloatArray, Quads

_Numbers = NDArray[np.int64]
_NEIGHBOURS_IOU = 0.5
_WITNESSES_IOU = 0.4
_WITNESS_DEPTH = 1.5
"""How far into a group its witness stands, in text heights."""
_WITNESS_SEARCH = 64
"""How many cells further it is sought. Without a limit, the time would grow faster than the maps."""


def group_cells(places: _Numbers, scores: FloatArray, quads: Quads) -> _Numbers:
    """[n, 2] rows and columns, with each cell's score and quad -> [n] group numbers from 0."""
    if len(places) == 0:
        return np.empty(0, np.int64)
    return _grow(np.argsort(-scores, kind="stable"), places, quads)


@compiled
def _grow(best_first: _Numbers, places: _Numbers, quads: Quads) -> _Numbers:
    """Cells go by their rank here, so that a group's root, its lowest number, is its peak."""
    places, quads = places[best_first] + 1, quads[best_first]
    grid = np.full((places[:, 0].max() + 2, places[:, 1].max() + 2), -1, np.int32)
    parents = np.arange(len(places))
    scratch = overlap_scratch()
    for cell in range(len(places)):
        row, column = places[cell, 0], places[cell, 1]
        own = cell
        for neighbour_row in range(row - 1, row + 2):
            for neighbour_column in range(column - 1, column + 2):
                neighbour = grid[neighbour_row, neighbour_column]
                other = _root(parents, neighbour) if neighbour >= 0 else own
                if other == own or _iou(quads[cell], quads[neighbour], scratch) <= _NEIGHBOURS_IOU:
                    continue
                if own != cell:
                    first = _witness(own, cell, places, quads, grid, parents)
                    second = _witness(other, cell, places, quads, grid, parents)
                    if _iou(quads[first], quads[second], scratch) <= _WITNESSES_IOU:
                        continue
                parents[max(own, other)] = min(own, other)
                own = min(own, other)
        grid[row, column] = cell
    groups, count = np.empty_like(parents), 0
    for cell in range(len(places)):
        root = _root(parents, cell)
        groups[best_first[cell]] = count if root == cell else groups[best_first[root]]
        count += root == cell
    return groups


@compiled
def _witness(
    peak: int, meeting: int, places: _Numbers, quads: Quads, grid: NDArray[np.int32], parents: _Numbers
) -> int:
    """A cell of the peak's group on the way there from the meeting point. The peak itself may be too far to see it."""
    (x0, y0), (x1, y1) = direction(quads[peak], 0), direction(quads[peak], 1)
    depth = _WITNESS_DEPTH * math.sqrt(min(x0 * x0 + y0 * y0, x1 * x1 + y1 * y1)) / STRIDE
    rows, columns = places[peak, 0] - places[meeting, 0], places[peak, 1] - places[meeting, 1]
    distance = math.sqrt(rows * rows + columns * columns)
    for step in range(int(depth) + 1, min(int(distance), int(depth) + _WITNESS_SEARCH)):
        share = step / distance
        cell = grid[places[meeting, 0] + round(rows * share), places[meeting, 1] + round(columns * share)]
        if cell >= 0 and _root(parents, cell) == peak:
            return cell
    return peak


@compiled
def _iou(first: FloatArray, second: FloatArray, scratch: NDArray[np.float64]) -> float:
    shared, first_area, second_area = overlap(first, second, scratch)
    return shared / max(first_area + second_area - shared, 1e-9)


@compiled
def _root(parents: _Numbers, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell
