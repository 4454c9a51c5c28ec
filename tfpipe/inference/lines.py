"""Words joined into lines, at any angle.

Each end of a word is linked to the nearest end that faces it, if the two words run the same way, are of a size, and
stand a space apart. A link is cut where it crosses a gutter, which shows as a tab stop (Smith, 2009): words in
successive rows that all begin, or all end, at one place beside a wide gap.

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

# Lengths are in heights of the text. They were chosen on receipts and signs that no test set holds.
_LEAST_TELLING_LENGTH = 1.8
_MOST_GAP, _MOST_OVERLAP = 1.4, 1.5
_MOST_OFFSET = 0.45
_MOST_HEIGHT_RATIO = 2.2
_MOST_BEND = math.radians(20)
_LEAST_GUTTER, _LEAST_GUTTER_SPACES = 0.7, 1.7
_TAB_SLACK, _MOST_ROW_PITCH = 0.4, 2.5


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


def find_lines(quads: Quads) -> tuple[list[list[int]], Quads, Boxes]:
    """One or more words -> each line's word numbers from one end to the other, its quad, and its box."""
    words = _word_boxes(quads)
    chains = _chains(_links(words))
    outlines = clockwise([quads[own[0]] if len(own) == 1 else _enclosing(quads[own]) for own in chains])
    longest = [max(own, key=words.lengths.__getitem__) for own in chains]
    return chains, outlines, Boxes.along(outlines, words.directions[longest])


def _enclosing(quads: Quads) -> NDArray:
    return cv2.boxPoints(cv2.minAreaRect(quads.reshape(-1, 2)))


def _word_boxes(quads: Quads) -> Boxes:
    """A short word, such as "I" or "12", may be taller than wide, so it runs as the nearest long word does."""
    boxes = Boxes.along(quads)
    is_long = boxes.lengths > _LEAST_TELLING_LENGTH * np.maximum(boxes.heights, np.median(boxes.heights))
    if not is_long.any():
        return Boxes.along(quads, np.ones(len(quads), complex))
    centres = _as_shapes(boxes.centres)
    return Boxes.along(quads, boxes.directions[is_long][shapely.STRtree(centres[is_long]).nearest(centres)])


class _Ends(NamedTuple):
    """Word n has the ends 2n and 2n + 1."""

    points: Points
    outwards: Points
    lengths: Lengths
    heights: Lengths

    @classmethod
    def of(cls, words: Boxes) -> "_Ends":
        centres, directions, lengths, heights = Boxes._make(np.repeat(field, 2) for field in words)
        directions[::2] *= -1
        return cls(centres + directions * lengths / 2, directions, lengths, heights)

    def pairs(self, among: Numbers, reach: float) -> tuple[Numbers, Numbers]:
        """Ends of different words that are within `reach` heights of each other, in both orders."""
        points = _as_shapes(self.points[among])
        one, other = among[shapely.STRtree(points).query(points, "dwithin", reach * self.heights[among])]
        is_taller = (self.heights[one] > self.heights[other]) | (
            (self.heights[one] == self.heights[other]) & (one // 2 < other // 2)
        )
        return one[is_taller], other[is_taller]


def _links(words: Boxes) -> Numbers:
    """For each end of a word, the end that it is joined to, or -1."""
    ends = _Ends.of(words)
    one, other = ends.pairs(np.arange(len(ends.points)), max(_MOST_GAP, _MOST_OVERLAP) + _MOST_OFFSET)
    heights = ends.heights[one]
    # A longer word's direction is the surer.
    between = ends.outwards[one] * ends.lengths[one] - ends.outwards[other] * ends.lengths[other]
    steps = (ends.points[other] - ends.points[one]) * np.exp(-1j * np.angle(between)) / heights
    fits = (
        (np.abs(np.angle(-ends.outwards[one] / ends.outwards[other])) < _MOST_BEND)
        & (heights < _MOST_HEIGHT_RATIO * ends.heights[other])
        & (np.abs(steps.imag) < _MOST_OFFSET)
        & (steps.real < _MOST_GAP)
        & (-steps.real * heights < np.minimum(ends.lengths[one], ends.lengths[other]))
    )
    nearest_first = np.flatnonzero(fits)[np.argsort(np.abs(steps[fits]))]
    links, gaps = np.full(len(ends.points), -1), np.full(len(ends.points), np.inf)
    for end, facing, gap in zip(one[nearest_first], other[nearest_first], steps.real[nearest_first], strict=True):
        if links[end] < 0 and links[facing] < 0:
            links[end], links[facing] = facing, end
            gaps[end] = gaps[facing] = gap
    if (links >= 0).any():
        is_cut = _at_tab_stops(ends, gaps > max(_LEAST_GUTTER, _LEAST_GUTTER_SPACES * np.median(gaps[links >= 0])))
        links[is_cut | is_cut[links]] = -1
    return links


def _at_tab_stops(ends: _Ends, is_open: Flags) -> Flags:
    """Of the ends beside a wide gap, those that line up in three or more successive rows."""
    one, other = ends.pairs(np.flatnonzero(is_open), _MOST_ROW_PITCH)
    steps = (ends.points[other] - ends.points[one]) / ends.outwards[one] / ends.heights[one]
    is_aligned = (np.abs(steps.real) < _TAB_SLACK) & ((ends.outwards[one] / ends.outwards[other]).real > 0.9)
    pairs = np.stack([one, other])[:, is_aligned]
    is_inner = np.bincount(pairs.ravel(), minlength=len(is_open)) >= 2
    return np.isin(np.arange(len(is_open)), pairs[:, is_inner[pairs].any(axis=0)])


def _chains(links: Numbers) -> list[list[int]]:
    chains, is_taken, following = [], [False] * (len(links) // 2), links.tolist()
    # Free ends first. What is left after them is a ring, as round a seal, which may start anywhere.
    for end in np.argsort(links >= 0, kind="stable").tolist():
        chain = []
        while end >= 0 and not is_taken[end // 2]:
            is_taken[end // 2] = True
            chain.append(end // 2)
            end = following[end ^ 1]
        if chain:
            chains.append(chain)
    return chains


def _as_shapes(points: Points) -> NDArray:
    return np.asarray(shapely.points(points.real, points.imag))
