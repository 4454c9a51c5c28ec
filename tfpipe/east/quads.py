"""Quads: their corner order, their areas, the turned rectangles that enclose them, and their outlines on an image."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from tfpipe._common.jit import compiled
from tfpipe.east.types import FloatArray, Image, Quads
from tfpipe.errors import InputError

GREEN, GREY, RED = (0, 230, 60), (170, 170, 170), (255, 40, 40)
_FRACTION_BITS = 4


def as_quads(corners: ArrayLike) -> Quads:
    """[n, 4, 2] or [n, 8] numbers -> checked quads, with their corners as given."""
    quads = np.array(corners, np.float32, order="C")
    if quads.size and quads.shape[1:] not in ((4, 2), (8,)):
        raise InputError(f"quads have shape {quads.shape}; they must be [n, 4, 2]: four (x, y) corners for each box.")
    if not np.isfinite(quads).all():
        raise InputError("a quad has a corner that is not a finite number.")
    return quads.reshape(-1, 4, 2)


def signed_areas(quads: Quads) -> FloatArray:
    """[n, 4, 2] pixel corners -> [n] square pixels, positive where clockwise on screen."""
    first, second = quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1]
    return (first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]) / 2


def thicknesses(quads: Quads) -> FloatArray:
    """[n, 4, 2] -> [n] pixels: the shorter side of each quad's rectangle, which is the size of its text."""
    return fit_rectangles(quads)[:, 2:4].min(axis=1)


def clockwise(corners: ArrayLike) -> Quads:
    """Corners in any order, Z order too -> clockwise on screen from the top left."""
    return _clockwise(as_quads(corners))


def upright_bounds(quads: Quads) -> Quads:
    """Each quad's axis-aligned bounds."""
    (left, top), (right, bottom) = quads.min(axis=1).T, quads.max(axis=1).T
    return np.stack([left, top, right, top, right, bottom, left, bottom], axis=1).reshape(-1, 4, 2)


def enclosing_quad(points: ArrayLike) -> FloatArray:
    """[k, 2] outline -> [4, 2] clockwise: the outline itself if it has four corners, else its smallest rectangle."""
    outline = np.asarray(points, np.float32).reshape(-1, 2)
    if len(outline) == 5 and (outline[0] == outline[4]).all():
        outline = outline[:4]
    return clockwise([outline if len(outline) == 4 else cv2.boxPoints(cv2.minAreaRect(outline))])[0]


@compiled
def fit_rectangles(quads: Quads) -> FloatArray:
    """[n, 4, 2] -> [n, 5]: centre x, y, width, height, and radians counter-clockwise on screen in [-pi/4, pi/4)."""
    rectangles = np.empty((len(quads), 5), np.float32)
    for box in range(len(quads)):
        quad = quads[box]
        angle = _angle(quad)
        cos, sin = math.cos(angle), math.sin(angle)
        left = top = math.inf
        right = bottom = -math.inf
        for corner in range(4):
            along = quad[corner, 0] * cos - quad[corner, 1] * sin
            down = quad[corner, 0] * sin + quad[corner, 1] * cos
            left, right, top, bottom = min(left, along), max(right, along), min(top, down), max(bottom, down)
        along, down = (left + right) / 2, (top + bottom) / 2
        rectangles[box, 0] = along * cos + down * sin
        rectangles[box, 1] = down * cos - along * sin
        rectangles[box, 2] = right - left
        rectangles[box, 3] = bottom - top
        rectangles[box, 4] = angle
    return rectangles


@compiled
def _angle(quad: FloatArray) -> float:
    # The fourth power makes edges a quarter turn apart agree and lets the long ones lead. The smallest enclosing
    # rectangle would instead jump between edges as a slanted word's corners move by a pixel.
    total = 0j
    for corner in range(4):
        following = (corner + 1) % 4
        edge = complex(quad[following, 0] - quad[corner, 0], quad[corner, 1] - quad[following, 1]) + 0j
        total += (edge * edge) * (edge * edge)
    angle = math.atan2(total.imag, total.real) / 4
    return -math.pi / 4 if angle > math.pi / 4 - 1e-6 else angle


@compiled
def _clockwise(quads: Quads) -> Quads:
    ordered = np.empty_like(quads)
    ring, bearings = np.empty((4, 2), np.float32), np.empty(4)
    for box in range(len(quads)):
        quad = quads[box]
        x = y = 0.0
        for corner in range(4):
            x, y = x + quad[corner, 0] / 4, y + quad[corner, 1] / 4
        for corner in range(4):
            bearings[corner] = math.atan2(quad[corner, 1] - y, quad[corner, 0] - x)
        for corner in range(4):
            rank = 0
            for other in range(4):
                rank += bearings[other] < bearings[corner] or (bearings[other] == bearings[corner] and other < corner)
            ring[rank, 0], ring[rank, 1] = quad[corner, 0], quad[corner, 1]
        angle = _angle(ring)
        start = first_corner(ring, math.cos(angle), -math.sin(angle))
        for corner in range(4):
            for axis in range(2):
                ordered[box, corner, axis] = ring[(start + corner) % 4, axis]
    return ordered


@compiled
def direction(quad: FloatArray, start: int) -> tuple[float, float]:
    """The mean of the edge that leaves corner `start` and the edge opposite it, as (x, y) pixels."""
    a, b, c, d = start, (start + 1) % 4, (start + 2) % 4, (start + 3) % 4
    return (
        (quad[b, 0] - quad[a, 0] + quad[c, 0] - quad[d, 0]) / 2,
        (quad[b, 1] - quad[a, 1] + quad[c, 1] - quad[d, 1]) / 2,
    )


@compiled
def first_corner(quad: FloatArray, x: float, y: float) -> int:
    """The corner of a clockwise quad whose edge points most nearly along (x, y)."""
    best, best_agreement = 0, -math.inf
    for start in range(4):
        edge_x, edge_y = direction(quad, start)
        agreement = (edge_x * x + edge_y * y) / (math.sqrt(edge_x * edge_x + edge_y * edge_y) + 1e-9)
        if agreement > best_agreement:
            best, best_agreement = start, agreement
    return best


def draw_quads(image: Image, quads: Quads, colour: tuple[int, int, int] = GREEN) -> Image:
    """A copy of the image with the outlines on it, as thick as its size calls for."""
    canvas = image.copy()
    thickness = max(1, round(max(image.shape[:2]) / 700))
    outlines = np.round(np.clip(quads, -1e6, 1e6) * 2**_FRACTION_BITS).astype(np.int32)
    cv2.polylines(canvas, list(outlines), True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
    return canvas
