"""A line of text as a coverage mask, with the box of each word's ink."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpipe.compiling import compiled
from tfpipe.east.types import FloatArray
from tfpipe.sources.synthetic.fonts import Glyphs, load_glyphs

_SPACE = ord(" ")
_INK_COVERAGE = 64
_REACH_PX = 5  # How far resampling spreads a glyph on the strip.


class Lettering(NamedTuple):
    mask: np.ndarray
    boxes: FloatArray
    """[words, 4]: left, top, right, bottom in the mask."""
    origin: tuple[int, int]
    """Where in the mask the pen started, on the baseline."""


@dataclass(frozen=True)
class Face:
    """A font at a size, and what is done to its letters. Spacings are shares of the cap height."""

    glyphs: Glyphs
    cap_px: float
    stretch: float = 1
    slant: float = 0
    letter_spacing: float = 0
    word_spacing: float = 0
    boldness: float = 0
    """0 to 1: how much ink spreads."""

    def sized(self, cap_px: float) -> "Face":
        return replace(self, cap_px=cap_px)

    def width(self, text: str) -> float:
        return float(self._advances(_codes(text)).sum())

    def fitting(self, text: str, width: float) -> str:
        """As many of the leading words as fit, which may be none."""
        text = " ".join(text.translate(self.glyphs.missing).split())
        letters = int(np.searchsorted(self._advances(_codes(text)).cumsum(), width + 0.01))
        return text if letters == len(text) else text[: letters + 1].rpartition(" ")[0]

    def render(self, text: str, margin: int) -> Lettering:
        """`text` has single spaces between its words. `margin` pixels stay blank all around."""
        glyphs, codes = self.glyphs, _codes(text)
        scale = self.cap_px / glyphs.cap_height
        advances = self._advances(codes)
        origin = margin + math.ceil(self.cap_px / 2), margin + math.ceil(glyphs.baseline * scale)
        height = math.ceil(glyphs.strips[0].shape[0] * scale) + 2 * margin
        mask = np.zeros((height, math.ceil(advances.sum()) + 2 * origin[0]), np.uint8)
        level = min(max(math.floor(-math.log2(scale)), 0), len(glyphs.strips) - 1)
        # Enlarged glyphs have soft edges; a gain about the half-tone makes them sharp again.
        gain = max(1.15, scale)
        boxes = _stamp_glyphs(
            mask,
            glyphs.strips[level],
            2**level,
            glyphs.metrics,
            codes,
            origin[0] + advances.cumsum() - advances,
            (origin[1], glyphs.baseline),
            (scale * self.stretch, float(scale), float(self.slant)),
            (gain * (1 + self.boldness), 110 * (1 - 1 / max(1.0, scale))),
        )
        return Lettering(mask, boxes, origin)

    def _advances(self, codes: NDArray[np.uint8]) -> NDArray[np.float64]:
        natural = self.glyphs.metrics[codes, 5] * (self.stretch / self.glyphs.cap_height)
        # Spaces widen faster than letter gaps, or spaced-out words could not be told apart.
        space = self.word_spacing + 2 * max(self.letter_spacing, 0)
        return (natural + np.where(codes == _SPACE, space, self.letter_spacing)) * self.cap_px


def text_face(rng: Random, fonts: Sequence[Path], cap_px: float) -> Face:
    """For running text: mostly upright, and close to how the font was drawn."""
    return Face(
        _pick_font(rng, fonts, ("Italic", "Oblique", "Ita.", "Bol")),
        cap_px,
        stretch=rng.uniform(0.88, 1.05),
        letter_spacing=rng.uniform(-0.01, 0.05),
        word_spacing=rng.uniform(0, 0.2),
        boldness=rng.uniform(0, 0.4),
    )


def display_face(rng: Random, fonts: Sequence[Path], cap_px: float) -> Face:
    """For signs and headlines: also condensed, wide, slanted and spaced out."""
    return Face(
        _pick_font(rng, fonts, ("Italic", "Oblique", "Ita.")),
        cap_px,
        stretch=rng.uniform(0.55, 1.4) if rng.random() < 0.4 else 1.0,
        slant=rng.uniform(0.1, 0.25) if rng.random() < 0.04 else 0.0,
        letter_spacing=rng.uniform(0.1, 0.55) if rng.random() < 0.15 else rng.uniform(-0.04, 0.08),
        word_spacing=rng.uniform(0, 0.3),
        boldness=rng.uniform(0, 0.8),
    )


def _pick_font(rng: Random, fonts: Sequence[Path], rarer: tuple[str, ...]) -> Glyphs:
    """Families ship as many italics as upright fonts, but the world prints far fewer."""
    for _ in range(3):
        path = rng.choice(fonts)
        if not any(style in path.name for style in rarer):
            break
    return load_glyphs(path)


def _codes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode("ascii"), np.uint8)


@compiled
def _stamp_glyphs(
    mask: NDArray[np.uint8],
    strip: NDArray[np.uint8],
    shrink: int,
    metrics: FloatArray,
    codes: NDArray[np.uint8],
    pens: NDArray[np.float64],
    baselines: tuple[int, int],
    shape: tuple[float, float, float],
    tone: tuple[float, float],
) -> FloatArray:
    """Resamples each glyph into `mask`. A word that leaves no ink gets a box whose right is left of its left."""
    (baseline, strip_baseline), (scale_x, scale_y, slant), (gain, floor) = baselines, shape, tone
    boxes = np.zeros(((codes == _SPACE).sum() + 1, 4), np.float32)
    boxes[:, :2] = mask.size
    word, step = 0, 1 / (scale_x * shrink)
    for place, code in enumerate(codes):
        if code == _SPACE:
            word += 1
            continue
        left, top, right, bottom, strip_pen = metrics[code, :5]
        first_row = math.ceil(baseline + (top - _REACH_PX - strip_baseline) * scale_y - 0.5)
        last_row = math.floor(baseline + (bottom + _REACH_PX - strip_baseline) * scale_y - 0.5)
        for y in range(max(first_row, 0), min(last_row + 1, mask.shape[0])):
            v = ((y + 0.5 - baseline) / scale_y + strip_baseline) / shrink - 0.5
            upper, lower, down = strip[int(v)], strip[int(v) + 1], v - int(v)
            shift = pens[place] + slant * (baseline - y) - strip_pen * scale_x - 0.5
            first = max(math.ceil(shift + (left - _REACH_PX) * scale_x), 0)
            last = min(math.floor(shift + (right + _REACH_PX) * scale_x), mask.shape[1] - 1)
            first_ink, last_ink = mask.size, -1
            for x in range(first, last + 1):
                u = (x - shift) * step - 0.5
                column = int(u)
                near = upper[column] * (1 - down) + lower[column] * down
                far = upper[column + 1] * (1 - down) + lower[column + 1] * down
                coverage = int(min((near + (far - near) * (u - column) - floor) * gain, 255))
                if coverage > mask[y, x]:
                    mask[y, x] = coverage
                if coverage >= _INK_COVERAGE:
                    first_ink, last_ink = min(first_ink, x), x
            if last_ink >= 0:
                boxes[word, 0], boxes[word, 1] = min(boxes[word, 0], first_ink), min(boxes[word, 1], y)
                boxes[word, 2], boxes[word, 3] = max(boxes[word, 2], last_ink + 1), max(boxes[word, 3], y + 1)
    return boxes
