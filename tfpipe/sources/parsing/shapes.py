"""The ways in which labelling tools write a region, its text and its flags."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from tfpipe.sources.parsing.page import Shape
from tfpipe.sources.problems import MAX_PIXELS, quoted

_FLAGS = frozenset({"difficult", "illegible", "illegibility", "unreadable", "ignore", "ignored", "iscrowd", "dontcare"})
# Text that is partly hidden or cut off is still text.
_HARMLESS_FLAGS = frozenset({"occluded", "truncated", "legible", "verified", "visible"})
_TEXT_KEYS = ("transcription", "text", "utf8_string")
_NAMING_KEYS = frozenset({*_TEXT_KEYS, "name", "label", "description"})
_NOT_IN_A_NAME = re.compile(r"[\s_'-]")


def number(value: Any) -> float:
    try:
        if not isinstance(value, bool):
            return float(value)
    except TypeError, ValueError:
        pass
    raise ValueError(f"found {quoted(value)} where a number is expected")


def numbers(values: Any, count: int | None = None) -> list[float]:
    if not isinstance(values, list) or count not in (None, len(values)):
        raise ValueError(f"found {quoted(values)} where a list of {count or 'some'} numbers is expected")
    return [number(value) for value in values]


def flat_points(points: Any) -> list[float]:
    """[[x, y], ...] or [x, y, ...] -> x1, y1, x2, y2, ..."""
    if isinstance(points, list) and points and isinstance(points[0], list):
        return [value for point in points for value in numbers(point, 2)]
    return numbers(points)


def rectangle(left: float, top: float, right: float, bottom: float, radians: float = 0) -> list[float]:
    """The corners of an upright rectangle after a clockwise turn about its centre."""
    corners = [left, top, right, top, right, bottom, left, bottom]
    return turned(corners, radians, (left + right) / 2, (top + bottom) / 2)


def centred_rectangle(x: float, y: float, width: float, height: float, radians: float = 0) -> list[float]:
    return rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2, radians)


def turned(points: list[float], radians: float, x: float, y: float) -> list[float]:
    """Clockwise on screen, about (x, y)."""
    if not radians:
        return points
    cos, sin = math.cos(radians), math.sin(radians)
    offsets = [(across - x, down - y) for across, down in zip(points[::2], points[1::2], strict=True)]
    return [value for dx, dy in offsets for value in (x + dx * cos - dy * sin, y + dx * sin + dy * cos)]


def clockwise_radians(attributes: Mapping[str, Any]) -> float:
    """CVAT's `rotation`, in degrees, which it also writes into its COCO and VOC exports."""
    return math.radians(number(attributes.get("rotation") or 0))


def described(points: list[float], attributes: Mapping[str, Any], category: str = "", text: str = "") -> Shape:
    """A shape with the text and the "illegible" flag that its attributes or its class give."""
    named = {name.casefold(): value for name, value in attributes.items()}
    written = next((str(named[key]) for key in _TEXT_KEYS if named.get(key) not in (None, "")), text)
    ignore = (
        means_illegible(category)
        or means_illegible(text)
        or means_illegible(str(named.get("legibility")))
        or any(_is_set(value) for name, value in named.items() if _bare(name) in _FLAGS)
        or ("legible" in named and not _is_set(named["legible"]))
    )
    unknown = tuple(
        name
        for name, value in named.items()
        if (value is True or value in ("true", "True")) and name not in _HARMLESS_FLAGS and name not in _NAMING_KEYS
    )
    return Shape(points, written, ignore, category, unknown_flags=unknown)


def outline_only(shape: Shape, kind: str) -> Shape:
    """A line or some points mark text without giving its extent, so it is neither taught nor counted as background."""
    return shape._replace(
        ignore=True, doubt=f"a {quoted(kind)} shape is no region that is read, so it is ignored; draw a box."
    )


def means_illegible(class_name: str) -> bool:
    return class_name.strip() == "###" or _bare(class_name) in _FLAGS


def _bare(name: str) -> str:
    return _NOT_IN_A_NAME.sub("", name.casefold())


def _is_set(value: Any) -> bool:
    return str(value).strip().casefold() in ("1", "1.0", "true", "yes")


def outline_of_runs(runs: Sequence[float], width: float, height: float) -> np.ndarray:
    """Lengths of background and region in turn, row by row -> [k, 2] (x, y) around the region's pixels."""
    if not (min(runs, default=-1) >= 0 and min(width, height) > 0 and sum(runs) == width * height <= MAX_PIXELS):
        raise ValueError(f"the mask's runs add up to {sum(runs):g} pixels, which do not fill {width:g}x{height:g}")
    ends = np.cumsum(runs, dtype=np.int64)
    first, last = ends[:-1:2], ends[1::2] - 1
    first, last, row = first[first <= last], last[first <= last], int(width)
    # A run that goes on into later rows touches both sides.
    wraps = first // row < last // row
    start, stop = (first[wraps] // row + 1) * row, last[wraps] // row * row
    rows, columns = np.divmod(np.concatenate([first, last, start - 1, start, stop - 1, stop]), row)
    return outline_of_pixels(columns, rows)


def outline_of_pixels(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    if not len(xs):
        raise ValueError("the mask is empty; remove it or draw it again.")
    pixels = cv2.convexHull(np.stack([xs, ys], axis=1).astype(np.int32))
    corners = pixels + np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.int32)
    return cv2.convexHull(corners.reshape(-1, 2)).reshape(-1, 2)


def unpacked_runs(text: str) -> list[float]:
    """COCO's compressed counts: five bits a character, lowest first, and from the fourth run on a difference."""
    runs: list[float] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        if not 0 <= bits < 64 or shift > 30:
            raise ValueError(f"found {quoted(text)} where a mask's compressed counts are expected")
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            signed = value - (1 << shift if bits & 16 else 0)
            runs.append(signed + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
