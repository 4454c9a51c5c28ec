"""Quads to the score, geometry and mask maps that EAST is taught (Zhou et al., 2017, section 3.3)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.quads import clockwise, fit_rectangles
from tfpipe.east.types import GEOMETRY_CHANNELS, STRIDE, Flags, FloatArray, Geometry, Maps, Quads
from tfpipe.errors import InputError

MIN_TEXT_PX = 6.0
"""A box whose shorter side is under this is masked."""

SHRINK = 0.3
"""A box's core is what lies this share of its shorter side inside every edge."""

_CACHE_LINE_BYTES = 64


def make_maps(
    quads: ArrayLike,
    ignore: ArrayLike | None,
    size: tuple[int, int],
    geometry: Geometry = "RBOX",
    *,
    min_text_px: float = MIN_TEXT_PX,
    out: Maps | None = None,
) -> Maps:
    """[n, 4, 2] corners in any order, [n] flags and the image's (height, width) -> maps of a quarter that size.

    Flagged, small and degenerate boxes are masked; every other box owns at least one cell. `out`, from `blank_maps`,
    is filled in place.
    """
    ordered = clockwise(quads)
    flags = np.zeros(len(ordered), bool) if ignore is None else np.asarray(ignore)
    if flags.size and flags.dtype.kind not in "biuf":
        raise InputError(f"`ignore` holds {flags.flat[0]!r}; it must be True or False for each quad, not its text.")
    if flags.shape != (len(ordered),):
        raise InputError(f"there are {len(ordered)} quads but `ignore` has shape {flags.shape}; give one flag a quad.")
    maps = blank_maps(size, geometry) if out is None else out
    _paint(ordered, flags.astype(bool), float(min_text_px), *maps)
    return maps


def blank_maps(size: tuple[int, int], geometry: Geometry, batch: tuple[int, ...] = ()) -> Maps:
    """The maps of images of this (height, width) that hold no text."""
    if len(size) != 2 or min(size) < 1:
        raise InputError(f"the image size is {size}; it must be (height, width), each at least 1.")
    shape = (*batch, math.ceil(size[0] / STRIDE), math.ceil(size[1] / STRIDE))
    channels = channels_of(geometry)
    maps = Maps(*(aligned_empty(each, np.float32) for each in (shape, (*shape, channels), shape)))
    for plane, value in zip(maps, (0, 0, 1), strict=True):
        plane.fill(value)
    return maps


def aligned_empty(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """TensorFlow and JAX take an array that starts on a line of the processor's cache without copying it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


def channels_of(geometry: Geometry) -> int:
    if geometry not in GEOMETRY_CHANNELS:
        raise InputError(f"geometry is {geometry!r}; it must be RBOX or QUAD.")
    return GEOMETRY_CHANNELS[geometry]


@compiled
def _paint(
    quads: Quads, ignore: Flags, min_text_px: float, score: FloatArray, geometry: FloatArray, mask: FloatArray
) -> None:
    rectangles = fit_rectangles(quads)
    owners = np.full(score.shape, -1, np.int32)
    owned = np.zeros(len(quads), np.int32)
    usable = np.zeros(len(quads), np.bool_)
    for box in range(len(quads)):
        short_side = min(rectangles[box, 2], rectangles[box, 3])
        usable[box] = not ignore[box] and short_side >= min_text_px and not _has_corner_twice(quads[box])
        if usable[box]:
            _claim_core(box, quads[box], rectangles, owners, owned)
    for box in range(len(quads)):
        if usable[box] and owned[box] == 0:
            _claim_one_cell(box, rectangles[box], owners, owned)
    for box in range(len(quads)):
        rectangle = rectangles[box]
        cos, sin = math.cos(rectangle[4]), math.sin(rectangle[4])
        top, bottom, left, right = _cell_bounds(rectangle, owners)
        for row in range(top, bottom):
            for column in range(left, right):
                if owners[row, column] == box:
                    score[row, column] = 1
                    _write_geometry(quads[box], rectangle, cos, sin, row, column, geometry[row, column])
                elif owned[box] == 0 and owners[row, column] < 0 and _is_near(rectangle, cos, sin, row, column):
                    mask[row, column] = 0


@compiled
def _has_corner_twice(quad: FloatArray) -> bool:
    for corner in range(4):
        if quad[corner, 0] == quad[corner - 1, 0] and quad[corner, 1] == quad[corner - 1, 1]:
            return True
    return False


@compiled
def _claim_core(
    box: int, quad: FloatArray, rectangles: FloatArray, owners: NDArray[np.int32], owned: NDArray[np.int32]
) -> None:
    """Where cores overlap, the smaller box takes the cell."""
    width, height = rectangles[box, 2], rectangles[box, 3]
    short_side = min(width, height)
    # A core thinner than the stride could fall between two rows of cells.
    margin = max(0.0, min(SHRINK * short_side, (short_side - STRIDE) / 2)) - 1e-3
    edges = np.empty((4, 3))
    for corner in range(4):
        x, y = quad[corner, 0] - quad[corner - 1, 0], quad[corner, 1] - quad[corner - 1, 1]
        length = math.sqrt(x * x + y * y)
        edges[corner, 0], edges[corner, 1] = -y / length, x / length
        edges[corner, 2] = edges[corner, 0] * quad[corner, 0] + edges[corner, 1] * quad[corner, 1] + margin
    top, bottom, left, right = _cell_bounds(rectangles[box], owners)
    for row in range(top, bottom):
        for column in range(left, right):
            inside = True
            for edge in range(4):
                inside &= (edges[edge, 0] * column + edges[edge, 1] * row) * STRIDE >= edges[edge, 2]
            rival = owners[row, column]
            if inside and (rival < 0 or width * height < rectangles[rival, 2] * rectangles[rival, 3]):
                _give(box, row, column, owners, owned)


@compiled
def _claim_one_cell(box: int, rectangle: FloatArray, owners: NDArray[np.int32], owned: NDArray[np.int32]) -> None:
    """Gives a box without a core the cell nearest its centre, but never the only cell of another box."""
    cos, sin = math.cos(rectangle[4]), math.sin(rectangle[4])
    best_row, best_column, best_distance = -1, -1, math.inf
    top, bottom, left, right = _cell_bounds(rectangle, owners)
    for row in range(top, bottom):
        for column in range(left, right):
            along, down = _from_centre(rectangle, cos, sin, row, column)
            inside = abs(along) < rectangle[2] / 2 and abs(down) < rectangle[3] / 2
            rival = owners[row, column]
            if inside and (rival < 0 or owned[rival] > 1) and along * along + down * down < best_distance:
                best_row, best_column, best_distance = row, column, along * along + down * down
    if best_row >= 0:
        _give(box, best_row, best_column, owners, owned)


@compiled
def _give(box: int, row: int, column: int, owners: NDArray[np.int32], owned: NDArray[np.int32]) -> None:
    if owners[row, column] >= 0:
        owned[owners[row, column]] -= 1
    owners[row, column] = box
    owned[box] += 1


@compiled
def _cell_bounds(rectangle: FloatArray, owners: NDArray[np.int32]) -> tuple[int, int, int, int]:
    """(top, bottom, left, right) of the map's cells that a rectangle may touch."""
    cos, sin = abs(math.cos(rectangle[4])), abs(math.sin(rectangle[4]))
    reach_x = (rectangle[2] * cos + rectangle[3] * sin) / 2 + STRIDE
    reach_y = (rectangle[2] * sin + rectangle[3] * cos) / 2 + STRIDE
    rows, columns = owners.shape
    return (
        int(min(max((rectangle[1] - reach_y) / STRIDE, 0), rows)),
        int(min(max((rectangle[1] + reach_y) / STRIDE + 1, 0), rows)),
        int(min(max((rectangle[0] - reach_x) / STRIDE, 0), columns)),
        int(min(max((rectangle[0] + reach_x) / STRIDE + 1, 0), columns)),
    )


@compiled
def _from_centre(rectangle: FloatArray, cos: float, sin: float, row: int, column: int) -> tuple[float, float]:
    """A cell's place along and down a rectangle, in pixels."""
    x, y = column * STRIDE - rectangle[0], row * STRIDE - rectangle[1]
    return x * cos - y * sin, x * sin + y * cos


@compiled
def _is_near(rectangle: FloatArray, cos: float, sin: float, row: int, column: int) -> bool:
    """Within half a cell, so that even the thinnest box masks something."""
    along, down = _from_centre(rectangle, cos, sin, row, column)
    return abs(along) <= (rectangle[2] + STRIDE) / 2 and abs(down) <= (rectangle[3] + STRIDE) / 2


@compiled
def _write_geometry(
    quad: FloatArray, rectangle: FloatArray, cos: float, sin: float, row: int, column: int, cell: FloatArray
) -> None:
    if len(cell) == 8:
        for corner in range(4):
            cell[2 * corner] = quad[corner, 0] - column * STRIDE
            cell[2 * corner + 1] = quad[corner, 1] - row * STRIDE
        return
    along, down = _from_centre(rectangle, cos, sin, row, column)
    cell[0] = rectangle[3] / 2 + down
    cell[1] = rectangle[2] / 2 - along
    cell[2] = rectangle[3] / 2 - down
    cell[3] = rectangle[2] / 2 + along
    cell[4] = rectangle[4]
