"""Words joined into lines, at any angle.

Two words are neighbours if they run the same way, are of a size, and stand side by side. They join across an ordinary
space, and across a wider one in a justified line or inside a paragraph. They do not join across a gutter, which shows
as a tab stop: words in successive rows that all begin, or all end, at one place beside a wide gap.

Points and directions are complex numbers, x + iy with y down. Dividing by a direction turns a step into that
direction's frame, where the real part is along the text and the imaginary part is down the page.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from tfpipe.east.quads import clockwise, fit_rectangles
from tfpipe.east.types import Flags, Quads

Numbers = NDArray[np.intp]
Points = NDArray[np.complex128]
Lengths = NDArray[np.float64]

# Lengths are in heights of the text. They were chosen on the validation receipts and signs.
_LEAST_TELLING_LENGTH = 1.8
_MOST_SPACE, _MOST_WIDE_SPACE = 1.1, 2
_MOST_OFFSET = 0.5
_LEAST_GUTTER = 0.6
_TAB_SLACK, _MOST_ROW_PITCH = 0.4, 3
_NEXT_ROW = (1, 1.5)
"""From a line's axis, the distances between which that of the next line of a paragraph lies."""

# These are ratios, counts and an angle.
_MOST_HEIGHT_RATIO, _MOST_HEIGHT_GAIN = 2.2, 1.5
_MOST_SPACE_RATIO, _LEAST_GUTTER_SPACES = 1.3, 1.7
_LEAST_TAB_ROWS, _SURE_TAB_ROWS = 3, 6
_MOST_BEND = math.radians(20)


class Boxes(NamedTuple):
    """Rectangles that know which way their text runs, up to a half turn."""

    centres: Points
    directions: Points
    lengths: Lengths
    heights: Lengths

    @classmethod
    def along(cls, quads: Quads, directions: Points | None = None) -> "Boxes":
        """Each quad's text runs along the side that is nearer to its direction, or else along the longer side."""
        x, y, widths, heights, angles = fit_rectangles(quads).astype(float).T
        level = np.exp(-1j * angles)
        is_level = widths >= heights if directions is None else ((directions / level) ** 2).real >= 0
        lengths, heights = np.where(is_level, (widths, heights), (heights, widths)).clip(1e-3)
        return cls(x + 1j * y, np.where(is_level, level, -1j * level), lengths, heights)

    def ends(self) -> Points:
        """Box n starts at 2n and stops at 2n + 1."""
        return (self.centres[:, None] + np.outer(self.directions * self.lengths, (-0.5, 0.5))).ravel()


def find_lines(quads: Quads) -> tuple[Numbers, Quads, Boxes]:
    """One or more words -> the number of each word's line, and each line's quad and box."""
    words = _word_boxes(quads)
    word_lines = _connected_components(len(quads), _joins(words) // 2)
    longest_first = np.lexsort((-words.lengths, word_lines))
    starts = np.searchsorted(word_lines[longest_first], np.arange(word_lines.max() + 1))
    outlines = clockwise([_enclosing(own) for own in np.split(quads[longest_first], starts[1:])])
    return word_lines, outlines, Boxes.along(outlines, words.directions[longest_first[starts]])


def _enclosing(quads: Quads) -> NDArray:
    return quads[0] if len(quads) == 1 else cv2.boxPoints(cv2.minAreaRect(quads.reshape(-1, 2)))


def _word_boxes(quads: Quads) -> Boxes:
    """A short word, such as "I" or "12", may be taller than wide, so it runs as the nearest long word does."""
    boxes = Boxes.along(quads)
    is_long = boxes.lengths > _LEAST_TELLING_LENGTH * np.maximum(boxes.heights, np.median(boxes.heights))
    if not is_long.any():
        return Boxes.along(quads, np.ones(len(quads), complex))
    centres = _points(boxes.centres)
    return Boxes.along(quads, boxes.directions[is_long][shapely.STRtree(centres[is_long]).nearest(centres)])


def _joins(words: Boxes) -> Numbers:
    """[2, n]: the pairs of words' ends that meet within a line."""
    axes = shapely.STRtree(_segments(words.ends().reshape(-1, 2)))
    pairs, gaps_px = _neighbours(words, axes)
    # A word of short letters, such as "come", is lower than its line.
    raised = np.minimum(_MOST_HEIGHT_GAIN * words.heights, np.median(words.heights))
    words = words._replace(heights=np.maximum(words.heights, raised))
    gaps = gaps_px / words.heights[pairs[0] // 2]
    clearances = np.full(2 * len(words.heights), np.inf)
    np.minimum.at(clearances, pairs.ravel(), np.tile(gaps, 2))

    # The spaces of a justified line may be wide, but are all alike.
    beside = clearances[pairs ^ 1].min(axis=0)
    is_space = (gaps < _MOST_SPACE) | (np.isfinite(beside) & (gaps < _MOST_SPACE_RATIO * beside))
    spaces = clearances[clearances < _MOST_SPACE]
    wide = np.clip(_LEAST_GUTTER_SPACES * np.median(spaces) if len(spaces) else 0, _LEAST_GUTTER, _MOST_SPACE)
    tab_rows = _rows_at_tab_stop(words, np.flatnonzero(clearances > wide))[pairs].max(axis=0)
    is_joined = is_space & (tab_rows < _LEAST_TAB_ROWS)

    # In a paragraph, wide spaces may line up by chance, and a short word may have been missed.
    doubtful = ~is_joined & (tab_rows < _SURE_TAB_ROWS) & (gaps <= clearances[pairs].min(axis=0))
    is_joined[doubtful] = _is_in_paragraph(words, axes, pairs[:, doubtful])
    return pairs[:, is_joined]


def _is_in_paragraph(words: Boxes, axes: shapely.STRtree, pairs: Numbers) -> Flags:
    """For each pair of ends: whether text runs past the gap between them, both in the row above and in that below."""
    ends, taller = words.ends()[pairs], pairs[0] // 2
    down = 1j * words.directions[taller] * words.heights[taller]
    is_passed = np.zeros((2, len(taller)), bool)
    for side, sign in zip(is_passed, (-1, 1), strict=True):
        probes = _segments(ends.mean(axis=0)[:, None] + sign * np.outer(down, _NEXT_ROW))
        # With some reach, since the probe may fall into an ordinary space of that row.
        side[axes.query(probes, "dwithin", np.abs(ends[1] - ends[0]) / 8)[0]] = True
    return np.all(is_passed, axis=0)


def _neighbours(words: Boxes, axes: shapely.STRtree) -> tuple[Numbers, Lengths]:
    """[2, n] ends that face each other, the taller first, and the [n] gaps in pixels, negative if they overlap."""
    one, other = axes.query(axes.geometries, "dwithin", _MOST_WIDE_SPACE * words.heights)
    pairs = np.stack([one, other])[:, (one != other) & (words.heights[one] >= words.heights[other])]
    centres, directions, lengths, (taller, shorter) = Boxes._make(field[pairs] for field in words)
    # A longer word's direction is the surer.
    between = np.sqrt((directions**2 * lengths**2).sum(axis=0))
    steps = (centres[1] - centres[0]) * np.exp(-1j * np.angle(between))
    gaps = np.abs(steps.real) - lengths.mean(axis=0)
    fits = (
        (np.abs(np.angle((directions[0] / directions[1]) ** 2)) < 2 * _MOST_BEND)
        & (taller < _MOST_HEIGHT_RATIO * shorter)
        & (np.abs(steps.imag) < _MOST_OFFSET * shorter)
    )
    facing = 2 * pairs + (((centres[::-1] - centres) / directions).real > 0)
    return facing[:, fits], gaps[fits]


def _rows_at_tab_stop(words: Boxes, open_ends: Numbers) -> Numbers:
    """For every end, how many line up with it, itself included. Only `open_ends`, beside a wide gap, can line up."""
    ends = words.ends()
    outwards = (ends - words.centres.repeat(2)) / words.lengths.repeat(2) * 2
    heights, points = words.heights.repeat(2), _points(ends[open_ends])
    one, other = open_ends[shapely.STRtree(points).query(points, "dwithin", _MOST_ROW_PITCH * heights[open_ends])]
    steps = (ends[other] - ends[one]) / outwards[one] / heights[one]
    is_aligned = (np.abs(steps.real) < _TAB_SLACK) & ((outwards[one] / outwards[other]).real > math.cos(_MOST_BEND))
    stops = _connected_components(len(ends), np.stack([one, other])[:, is_aligned])
    return np.bincount(stops)[stops]


def _connected_components(count: int, pairs: Numbers) -> Numbers:
    """[2, n] pairs of items -> for each of `count` items, the number of its group."""
    roots = np.arange(count)
    while ((tops := roots[pairs])[0] != tops[1]).any():
        np.minimum.at(roots, tops.max(axis=0), tops.min(axis=0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


def _segments(ends: Points) -> NDArray:
    return np.asarray(shapely.linestrings(np.stack([ends.real, ends.imag], axis=-1)))


def _points(points: Points) -> NDArray:
    return np.asarray(shapely.points(points.real, points.imag))
