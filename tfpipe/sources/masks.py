"""The outline of a region that is given as pixels."""

from collections.abc import Sequence

import cv2
import numpy as np

from tfpipe.sources.limits import MAX_PIXELS
from tfpipe.sources.problems import quoted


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
