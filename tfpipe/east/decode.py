"""Score and geometry maps back to quads.

Touching cells that describe much the same box form a group, and each group gives one quad. Each corner is averaged
from the cells near it: a cell cannot see the far end of a long line, and a plain average cuts such lines short.

Only differences of logits weigh cells against each other. So adding a constant to every logit changes no quad, which
is how calibration moves a model's best threshold to 0.5.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpipe._common.jit import compiled
from tfpipe._common.validation import require_between
from tfpipe.east.nms import non_max_suppression, overlap, overlap_scratch
from tfpipe.east.quads import direction, first_corner, signed_areas
from tfpipe.east.types import GEOMETRY_CHANNELS, STRIDE, Detections, Flags, FloatArray, Quads
from tfpipe.errors import InputError

_Numbers = NDArray[np.int64]
_NEIGHBOURS_IOU = 0.5
_WITNESSES_IOU = 0.4
_WITNESS_DEPTH = 1.5
"""How far into a group its witness stands, in text heights."""
_WITNESS_SEARCH = 64
"""How many cells further it is sought. Without a limit, the time would grow faster than the maps."""
_MAX_IOU = 0.3
_MAX_COVERED = 0.7
_MAX_REACH_PX = 1e6
_MAX_AREA_A_CELL, _AREA_ALWAYS_ALLOWED = 32 * STRIDE**2, 4e6
WEIGHT_PER_LOGIT = 0.5
_HIGHEST_SCORE = 1 - 1e-6


@dataclass(frozen=True)
class Decoding:
    """The defaults suit calibrated scores, such as the bundled model's."""

    cell_threshold: float = 0.15
    """Cells that score above this are text."""
    box_threshold: float = 0.5
    """Boxes that score under this are dropped. A box's score is a mean of its cells' that favours the best."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_between(f"the {name.replace('_', ' ')}", value, 0, 1)


class Cells(NamedTuple):
    """The text cells of a map. They are all that decoding needs, so tiles of a map can be joined as these."""

    places: NDArray[np.int64]
    """[n, 2] as (row, column)."""
    scores: FloatArray
    geometry: FloatArray


def decode_maps(
    score: ArrayLike,
    geometry: ArrayLike,
    *,
    cell_threshold: float = Decoding.cell_threshold,
    box_threshold: float = Decoding.box_threshold,
) -> Detections:
    """[h, w] scores and [h, w, 5 or 8] geometry -> quads in the pixels of the image that the maps describe."""
    decoding = Decoding(cell_threshold, box_threshold)
    return decode_cells(text_cells(score, geometry, decoding.cell_threshold), decoding.box_threshold)


def text_cells(score: ArrayLike, geometry: ArrayLike, threshold: float) -> Cells:
    score, geometry = np.asarray(score), np.asarray(geometry)
    size = geometry.shape[:2]
    if (
        geometry.ndim != 3
        or geometry.shape[2] not in GEOMETRY_CHANNELS.values()
        or score.shape not in (size, (*size, 1))
    ):
        raise InputError(
            f"the score has shape {score.shape} and the geometry {geometry.shape}; they must be one image's "
            "[h, w] and [h, w, 5] (RBOX) or [h, w, 8] (QUAD)."
        )
    rows, columns = np.divmod(np.flatnonzero(score > threshold), size[1])
    chosen = np.ascontiguousarray(geometry[rows, columns], np.float32)
    cells = Cells(np.stack([rows, columns], axis=1), score[rows, columns].astype(np.float32).ravel(), chosen)
    if not np.abs(chosen).max(initial=0) < _MAX_REACH_PX:
        sound = (np.abs(chosen) < _MAX_REACH_PX).all(axis=1)
        return Cells._make(field[sound] for field in cells)
    return cells


def decode_cells(cells: Cells, box_threshold: float) -> Detections:
    cell_quads = _cell_quads(cells.places, cells.geometry)
    groups = group_cells(cells.places, cells.scores, cell_quads)
    quads, logits, masses = _average(groups, cells.places, logit(cells.scores), cell_quads)
    supported = _are_supported(quads, np.bincount(groups, minlength=len(quads)))
    quads, scores = without_repeats(Detections(quads[supported], sigmoid(logits[supported])), masses[supported])
    return Detections(quads[scores >= box_threshold], scores[scores >= box_threshold])


def _are_supported(quads: Quads, cell_counts: _Numbers) -> Flags:
    """True for all, unless together they claim many times the area that their cells could be the cores of, as an
    untrained network's do. Then those that claim most for each cell go, before the time is spent to compare them."""
    areas = np.abs(signed_areas(quads))
    order = np.argsort(areas / cell_counts, kind="stable")
    supported = np.empty(len(quads), bool)
    supported[order] = np.cumsum(areas[order]) <= max(_MAX_AREA_A_CELL * cell_counts.sum(), _AREA_ALWAYS_ALLOWED)
    return supported


def without_repeats(detections: Detections, strengths: FloatArray) -> Detections:
    keep = non_max_suppression(detections.quads, strengths, _MAX_IOU, _MAX_COVERED)
    return Detections(detections.quads[keep], detections.scores[keep])


def logit(scores: ArrayLike) -> FloatArray:
    clipped = np.clip(np.asarray(scores, np.float64), 1 - _HIGHEST_SCORE, _HIGHEST_SCORE)
    return np.asarray(np.log(clipped / (1 - clipped)), np.float32)


def sigmoid(logits: ArrayLike) -> FloatArray:
    return 1 / (1 + np.exp(-np.asarray(logits, np.float32)))


def group_cells(places: _Numbers, scores: FloatArray, quads: Quads) -> _Numbers:
    """[n, 2] rows and columns, with each cell's score and quad -> [n] group numbers from 0.

    Groups grow downhill from the peaks of the score. Where two meet, they join only if their witnesses, cells a little
    way into each, describe the same box. So neighbouring words stay apart though their cells touch, and a long line
    holds together though its score dips at every space.
    """
    if len(places) == 0:
        return np.empty(0, np.int64)
    return _grow(np.argsort(-scores, kind="stable"), places, quads)


@compiled
def _grow(best_first: _Numbers, places: _Numbers, quads: Quads) -> _Numbers:
    """Union-find, with the cells numbered from the best score down, so that a group's root is its peak."""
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
        if root == cell:
            groups[best_first[cell]] = count
            count += 1
        else:
            groups[best_first[cell]] = groups[best_first[root]]
    return groups


@compiled
def _witness(
    peak: int, meeting: int, places: _Numbers, quads: Quads, grid: NDArray[np.int32], parents: _Numbers
) -> int:
    """A cell of the peak's group between the meeting point and the peak, which may be too far off to judge by."""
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


@compiled
def _cell_quads(places: NDArray[np.int64], geometry: FloatArray) -> Quads:
    quads = np.empty((len(places), 4, 2), np.float32)
    for cell in range(len(places)):
        x, y = places[cell, 1] * STRIDE, places[cell, 0] * STRIDE
        if geometry.shape[1] == 8:
            for corner in range(4):
                quads[cell, corner, 0] = x + geometry[cell, 2 * corner]
                quads[cell, corner, 1] = y + geometry[cell, 2 * corner + 1]
        else:
            cos, sin = math.cos(geometry[cell, 4]), math.sin(geometry[cell, 4])
            for corner in range(4):
                along = geometry[cell, 1] if corner in (1, 2) else -geometry[cell, 3]
                down = geometry[cell, 2] if corner >= 2 else -geometry[cell, 0]
                quads[cell, corner, 0] = x + along * cos + down * sin
                quads[cell, corner, 1] = y - along * sin + down * cos
    return quads


@compiled
def _average(
    groups: NDArray[np.int64], places: NDArray[np.int64], logits: FloatArray, cell_quads: Quads
) -> tuple[Quads, FloatArray, FloatArray]:
    """Each group's mean quad, its mean logit, and its mass, which is the sum of its cells' weights."""
    # Sure cells weigh more, so that a wide fringe of doubtful ones does not lower a word's score.
    cell_weights = np.exp(WEIGHT_PER_LOGIT * logits)
    count = groups.max() + 1 if len(groups) else 0
    best_cells, totals, masses = np.full(count, -1), np.zeros(count), np.zeros(count)
    for cell, group in enumerate(groups):
        if best_cells[group] < 0 or logits[cell] > logits[best_cells[group]]:
            best_cells[group] = cell
        masses[group] += cell_weights[cell]
        totals[group] += cell_weights[cell] * logits[cell]

    # A group's frame is its best cell's box: unit vector along it, and its shorter side as the unit of nearness.
    frames = np.empty((count, 3))
    for group in range(count):
        best_quad = cell_quads[best_cells[group]]
        (x, y), (down_x, down_y) = direction(best_quad, 0), direction(best_quad, 1)
        width = math.hypot(x, y) + 1e-9
        frames[group] = x / width, y / width, max(min(width, math.hypot(down_x, down_y)), STRIDE)

    # How far each cell lies towards each corner. The cells that lie farthest that way place the corner.
    reaches, farthest = np.empty((len(groups), 4)), np.full((count, 4), -math.inf)
    for cell, group in enumerate(groups):
        x, y, unit = frames[group, 0], frames[group, 1], frames[group, 2] / STRIDE
        along = (places[cell, 1] * x + places[cell, 0] * y) / unit
        down = (places[cell, 0] * x - places[cell, 1] * y) / unit
        for corner, reach in enumerate((-along - down, along - down, along + down, down - along)):
            reaches[cell, corner] = reach
            farthest[group, corner] = max(farthest[group, corner], reach)

    sums, weights = np.zeros((count, 4, 2)), np.zeros((count, 4, 1))
    for cell, group in enumerate(groups):
        # Near 45 degrees, cells of one box may start its corners a quarter turn apart.
        start = first_corner(cell_quads[cell], frames[group, 0], frames[group, 1])
        for corner in range(4):
            weight = cell_weights[cell] / (1 + (farthest[group, corner] - reaches[cell, corner]) ** 2) ** 2
            weights[group, corner, 0] += weight
            for axis in range(2):
                sums[group, corner, axis] += weight * cell_quads[cell, (start + corner) % 4, axis]
    quads = np.empty((count, 4, 2), np.float32)
    for group in range(count):
        for corner in range(4):
            for axis in range(2):
                quads[group, corner, axis] = sums[group, corner, axis] / weights[group, corner, 0]
    return quads, (totals / masses).astype(np.float32), masses.astype(np.float32)
