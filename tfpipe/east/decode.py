"""Score and geometry maps back to quads.

Touching cells that describe much the same box form a group, and each group gives one quad. Each corner is averaged
from the cells near it: a cell cannot see the far end of a long line, and a plain average cuts such lines short.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpipe.compiling import compiled
from tfpipe.east.calibration import logit, sigmoid
from tfpipe.east.grouping import group_cells
from tfpipe.east.overlap import non_max_suppression
from tfpipe.east.quads import direction, first_corner
from tfpipe.east.types import GEOMETRY_CHANNELS, STRIDE, Detections, FloatArray, Quads
from tfpipe.errors import InputError
from tfpipe.requirements import require_between

_MAX_IOU = 0.3
_MAX_COVERED = 0.7
_MAX_REACH_PX = 1e6
_SAY = 0.5


@dataclass(frozen=True)
class Decoding:
    """The defaults suit calibrated scores, such as the bundled model's."""

    cell_threshold: float = 0.25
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
    quads, scores = without_repeats(Detections(quads, sigmoid(logits)), masses)
    return Detections(quads[scores >= box_threshold], scores[scores >= box_threshold])


def without_repeats(detections: Detections, strengths: FloatArray) -> Detections:
    keep = non_max_suppression(detections.quads, strengths, _MAX_IOU, _MAX_COVERED)
    return Detections(detections.quads[keep], detections.scores[keep])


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
    """Each group's quad, logit and mass. Adding a constant to every logit changes no quad."""
    # The heart of a word speaks for it, however wide its doubtful fringe.
    says = np.exp(_SAY * logits)
    count = groups.max() + 1 if len(groups) else 0
    leaders, totals, masses = np.full(count, -1), np.zeros(count), np.zeros(count)
    for cell, group in enumerate(groups):
        if leaders[group] < 0 or logits[cell] > logits[leaders[group]]:
            leaders[group] = cell
        masses[group] += says[cell]
        totals[group] += says[cell] * logits[cell]

    # A group's frame is its best cell's box: unit vector along it, and its shorter side as the unit of nearness.
    frames = np.empty((count, 3))
    for group in range(count):
        (x, y), (down_x, down_y) = direction(cell_quads[leaders[group]], 0), direction(cell_quads[leaders[group]], 1)
        width = math.hypot(x, y) + 1e-9
        frames[group] = x / width, y / width, max(min(width, math.hypot(down_x, down_y)), STRIDE)

    reaches, farthest = np.empty((len(groups), 4)), np.full((count, 4), -math.inf)
    for cell, group in enumerate(groups):
        x, y, unit = frames[group, 0], frames[group, 1], frames[group, 2] / STRIDE
        along, down = (
            (places[cell, 1] * x + places[cell, 0] * y) / unit,
            (places[cell, 0] * x - places[cell, 1] * y) / unit,
        )
        for corner, reach in enumerate((-along - down, along - down, along + down, down - along)):
            reaches[cell, corner] = reach
            farthest[group, corner] = max(farthest[group, corner], reach)

    sums, weights = np.zeros((count, 4, 2)), np.zeros((count, 4, 1))
    for cell, group in enumerate(groups):
        # Near 45 degrees, cells of one box may start its corners a quarter turn apart.
        start = first_corner(cell_quads[cell], frames[group, 0], frames[group, 1])
        for corner in range(4):
            weight = says[cell] / (1 + (farthest[group, corner] - reaches[cell, corner]) ** 2) ** 2
            weights[group, corner, 0] += weight
            for axis in range(2):
                sums[group, corner, axis] += weight * cell_quads[cell, (start + corner) % 4, axis]
    quads = np.empty((count, 4, 2), np.float32)
    for group in range(count):
        for corner in range(4):
            for axis in range(2):
                quads[group, corner, axis] = sums[group, corner, axis] / weights[group, corner, 0]
    return quads, (totals / masses).astype(np.float32), masses.astype(np.float32)
