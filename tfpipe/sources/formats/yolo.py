"""YOLO: a class, then `x y width height` (of the centre), or the corners (OBB and segments), all as fractions.

A pose has key points after its box, which are passed over.
"""

from pathlib import Path

import cv2
import numpy as np

from tfpipe.sources.parsing.label_file import Row, read_rows
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import centred_rectangle

_LEAST_SOLIDITY = 0.9
_POSE_TOLERANCE = 0.15
"""Of the box's sides."""


def claims(row: Row) -> bool:
    return len(row.numbers) >= 5 and _in_fractions(row) and not all(value.is_integer() for value in row.numbers)


def read(file: Path) -> list[Page]:
    page = read_rows(file, _read_row)
    page.in_fractions = True
    return [page]


def _read_row(row: Row) -> Shape:
    values = row.numbers[1:5] if _is_a_pose(row.numbers[1:]) else row.numbers[1:]
    if len(values) < 4 or len(values) % 2 or row.after(len(row.numbers)).strip(",; "):
        raise ValueError(f"{row.finding()}; a box needs a class and 4 (x y width height) or 8 (x1 y1 ... x4 y4).")
    if not _in_fractions(row):
        raise ValueError("expected a whole class number and then fractions of the image's size, from 0 to 1.")
    return Shape(centred_rectangle(*values) if len(values) == 4 else values, category=f"{row.numbers[0]:g}")


def _is_a_pose(values: list[float]) -> bool:
    """Nothing but its numbers tells a box with key points from a polygon."""
    if len(values) < 7:
        return False
    flags = values[6::3]
    if len(values) % 3 == 1 and set(flags) <= {0, 1, 2}:
        if 2 in flags or len(values) % 2:
            return True
        return not _is_convex(values) and _lie_in_box(values[:4], np.reshape(values[4:], (-1, 3))[:, :2])
    return not (len(values) % 2 or _is_convex(values)) and _lie_in_box(values[:4], np.reshape(values[4:], (-1, 2)))


def _is_convex(values: list[float]) -> bool:
    outline = np.array(values, np.float32).reshape(-1, 2)
    return cv2.contourArea(outline) >= _LEAST_SOLIDITY * cv2.contourArea(cv2.convexHull(outline))


def _lie_in_box(box: list[float], points: np.ndarray) -> bool:
    """Whether these are key points in a box, and the box's four numbers are not two more corners of a polygon.

    For that the points must fill the box, or its size, read as a corner, must lie far from them.
    """
    centre, size = np.reshape(box, (2, 2))
    points = points[points.any(axis=1)]  # A hidden point is written as zeros.
    if not len(points):
        return True
    if (abs(points - centre) > (0.5 + _POSE_TOLERANCE) * size).any():
        return False
    if len(points) >= 4 and (np.ptp(points, axis=0) >= (1 - _POSE_TOLERANCE) * size).all():
        return True
    low, high = np.minimum(points.min(axis=0), centre), np.maximum(points.max(axis=0), centre)
    return bool(np.linalg.norm(size - size.clip(low, high)) > np.linalg.norm(high - low) / 2)


def _in_fractions(row: Row) -> bool:
    """Corners of a turned box can lie some way outside the image."""
    return row.numbers[0].is_integer() and all(-1 < value <= 2 for value in row.numbers[1:])
