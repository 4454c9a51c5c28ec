"""The digits of a seven-segment display, as a font."""

from dataclasses import dataclass

import cv2
import numpy as np

from tfpipe.sources.synthetic.fonts import Glyph

# Segments are lettered clockwise from the top, and g is the middle one. Ends are in digit widths and half heights.
_ENDS = {
    "a": ((0, 0), (1, 0)),
    "b": ((1, 0), (1, 1)),
    "c": ((1, 1), (1, 2)),
    "d": ((0, 2), (1, 2)),
    "e": ((0, 1), (0, 2)),
    "f": ((0, 0), (0, 1)),
    "g": ((0, 1), (1, 1)),
}
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")
_LIT = {**dict(zip("0123456789", _DIGITS, strict=True)), "-": "g", " ": ""}
_DOT_HEIGHTS = {".": (1.0,), ":": (0.3, 0.7)}


@dataclass(frozen=True)
class SegmentFont:
    width: int
    stroke: int
    gap: int
    """Between the tips of two segments."""
    cap_height: int = 64

    def has(self, character: str) -> bool:
        return character in _LIT or character in _DOT_HEIGHTS

    def glyph(self, text: str) -> Glyph:
        coverage, half = np.zeros((self.cap_height + 1, self.width + 1), np.uint8), self.stroke / 2
        inner = np.array((self.width - self.stroke, (self.cap_height - self.stroke) / 2))
        for height in _DOT_HEIGHTS.get(text, ()):
            coverage[round(height * 2 * inner[1]) :][: self.stroke, : self.stroke] = 255
        for segment in _LIT.get(text, ""):
            start, end = np.array(_ENDS[segment]) * inner + half
            along = np.sign(end - start)
            start, end, across = start + along * self.gap, end - along * self.gap, along[::-1] * half
            first, last = start + along * half, end - along * half
            outline = np.array([start, first + across, last + across, end, last - across, first - across])
            cv2.fillConvexPoly(coverage, outline.round().astype(np.int32), 255, cv2.LINE_AA)
        advance = self.stroke + 4 if text in _DOT_HEIGHTS else self.width + 11
        return Glyph.of(coverage, 0, -self.cap_height, advance)
