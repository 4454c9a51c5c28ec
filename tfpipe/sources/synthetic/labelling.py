"""A picture's quads, and which of them cannot be read."""

from collections.abc import Iterator
from typing import Literal

import cv2
import numpy as np

from tfpipe.east.maps import MIN_TEXT_PX
from tfpipe.east.types import Flags, Image, Quads
from tfpipe.sources.counts import are_outside
from tfpipe.sources.synthetic.stage import Picture, box_corners
from tfpipe.sources.synthetic.surface import Line

Level = Literal["word", "line"]

_LEGIBLE_PX_PER_BLUR_PX = 7.5
_LEGIBLE_CONTRAST = 28
_LEGIBLE_CONTRAST_TIMES_PX = 420  # Small letters need more.
_HEIGHT_PER_LETTER_WIDTH = 2.4  # Letters narrower than this are as hard to read as smaller ones.
_ALONG, _DOWN = (grid.ravel() for grid in np.meshgrid(np.linspace(0.02, 0.98, 23), np.linspace(0.1, 0.9, 5)))
_PROBES = np.stack([(1 - _ALONG) * (1 - _DOWN), _ALONG * (1 - _DOWN), _ALONG * _DOWN, (1 - _ALONG) * _DOWN], axis=1)


def label(picture: Picture, level: Level) -> tuple[Quads, Flags, tuple[str, ...]]:
    """Text that is cut by the frame, faint, or too small for its blur is flagged. Text outside it is left out."""
    parts: list[np.ndarray] = [np.empty((0, 4, 2), np.float32)]
    texts: list[str] = []
    for surface in picture.surfaces:
        if pieces := [piece for line in surface.lines for piece in _pieces(line, level)]:
            parts.append(cv2.perspectiveTransform(box_corners(np.array([box for _, box in pieces])), surface.to_scene))
            texts += [text for text, _ in pieces]
    quads, size = np.concatenate(parts), len(picture.image)
    width, height = np.hypot(*(quads[:, 1] - quads[:, 0]).T), np.hypot(*(quads[:, 3] - quads[:, 0]).T)
    letter_px = np.minimum(height, _HEIGHT_PER_LETTER_WIDTH * width / [len(text) for text in texts])
    is_small = letter_px < max(MIN_TEXT_PX, _LEGIBLE_PX_PER_BLUR_PX * picture.blur_px)
    is_cut = np.abs(quads - size / 2).max(axis=(1, 2)) > size / 2 + 0.1 * height
    contrast = _contrasts(picture.image, quads)
    is_faint = (contrast < _LEGIBLE_CONTRAST) | (contrast * letter_px < _LEGIBLE_CONTRAST_TIMES_PX)
    ignore = is_small | is_cut | is_faint
    shown = np.flatnonzero(~are_outside(quads, (size, size)))
    return quads[shown], ignore[shown], tuple(texts[place] for place in shown)


def _pieces(line: Line, level: Level) -> Iterator[tuple[str, list[float]]]:
    words = [(text, box) for text, box in zip(line.words, line.boxes.tolist(), strict=True) if box[2] > box[0]]
    if level == "word":
        yield from words
    elif words:
        lefts, tops, rights, bottoms = zip(*(box for _, box in words), strict=True)
        yield " ".join(text for text, _ in words), [min(lefts), min(tops), max(rights), max(bottoms)]


def _contrasts(image: Image, quads: Quads) -> np.ndarray:
    """[n] levels between the light and the dark inside each quad, as the finished picture has them."""
    points = (_PROBES @ quads).astype(int).clip(0, len(image) - 1)
    lumas = np.sort(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[points[..., 1], points[..., 0]], axis=1)
    return lumas[:, -7] - lumas[:, 6]
