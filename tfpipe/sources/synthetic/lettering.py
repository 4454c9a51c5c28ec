"""A line of text as a coverage mask, with the box of each word's ink."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.types import FloatArray
from tfpipe.sources.synthetic.fonts import GLYPH_MARGIN_PX, Font, load_font
from tfpipe.sources.synthetic.vocabulary import needs_shaping, runs_leftwards

_INK_COVERAGE = 64
_UNREACHED_PX = GLYPH_MARGIN_PX - 5  # Resampling spreads a glyph by five pixels.


class Lettering(NamedTuple):
    mask: np.ndarray
    boxes: FloatArray
    """[words, 4]: left, top, right, bottom in the mask."""
    origin: tuple[int, int]
    """Where in the mask the pen started, on the baseline."""


@dataclass(frozen=True)
class Face:
    """A font at a size, and what is done to its letters. Spacings are shares of the cap height."""

    font: Font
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
        return float(self._advances(_units(text)).sum())

    def drawable(self, text: str) -> str:
        """Without the characters that the font lacks."""
        return " ".join("".join(filter(self.font.has, text)).split())

    def fitting(self, text: str, width: float) -> str:
        """As many of the leading words as fit, which may be none."""
        units = _units(text := self.drawable(text))
        count = int(np.searchsorted(self._advances(units).cumsum(), width + 0.01))
        return text if count == len(units) else "".join(units[: count + 1]).rpartition(" ")[0]

    def render(self, text: str, margin: int) -> Lettering:
        """`text` has single spaces between its words. `margin` pixels stay blank all around."""
        units = _units(text)
        advances = self._advances(units)
        pens = advances.cumsum() - advances
        if runs_leftwards(text):
            pens = advances.sum() - pens - advances
        return self._stamp(units, np.stack([pens, np.zeros_like(pens)], axis=1), margin)

    def render_stacked(self, word: str, margin: int) -> Lettering:
        """Each letter upright and under the one before. The pen starts at the middle of the first."""
        units = _units(word)
        rows = np.arange(len(units)) * self.stacked_pitch(word)
        return self._stamp(units, np.stack([-self._advances(units) / 2, rows], axis=1), margin)

    def stacked_pitch(self, word: str) -> float:
        return self.cap_px * ((1.2 if word.isupper() else 1.42) + max(self.letter_spacing, 0))

    def _stamp(self, units: list[str], pens: NDArray[np.float64], margin: int) -> Lettering:
        glyphs = [self.font.glyph(unit) for unit in units]
        metrics = np.array([glyph.metrics for glyph in glyphs], np.float64)
        scale = self.cap_px / self.font.cap_height
        scales = scale * self.stretch, scale
        corners = pens - metrics[:, 2:4] * scales
        room = margin + self.slant * self.cap_px * 1.5, margin
        origin = np.ceil(room - corners.min(axis=0)).astype(int)
        width, height = np.ceil((corners + metrics[:, :2] * scales).max(axis=0) + origin + room).astype(int)
        mask = np.zeros((height, width), np.uint8)
        level = min(max(math.floor(-math.log2(scale)), 0), len(glyphs[0].levels) - 1)
        # Enlarged glyphs have soft edges; a gain about the half-tone makes them sharp again.
        gain = max(1.15, scale)
        boxes = _stamp_glyphs(
            mask,
            np.concatenate([glyph.levels[level] for glyph in glyphs]),
            2**level,
            metrics,
            np.cumsum([unit == " " for unit in units]),
            pens + origin,
            (float(scales[0]), float(scale), float(self.slant)),
            (gain * (1 + self.boldness), 110 * (1 - 1 / max(1.0, scale))),
        )
        return Lettering(mask, boxes, (int(origin[0]), int(origin[1])))

    def _advances(self, units: list[str]) -> NDArray[np.float64]:
        natural = np.array([self.font.glyph(unit).metrics[4] for unit in units]) * (self.stretch / self.font.cap_height)
        # Spaces widen faster than letter gaps, or spaced-out words could not be told apart.
        space = self.word_spacing + 2 * max(self.letter_spacing, 0)
        return (natural + [space if unit == " " else self.letter_spacing for unit in units]) * self.cap_px


def text_face(rng: Random, fonts: Sequence[Path], cap_px: float) -> Face:
    """For running text: mostly upright, and close to how the font was drawn."""
    return Face(
        _pick_font(rng, fonts, ("Italic", "Oblique", "Ita.", "Bol")),
        cap_px,
        stretch=rng.uniform(0.88, 1.05),
        letter_spacing=rng.uniform(-0.01, 0.05),
        word_spacing=rng.uniform(-0.06, 0.2),
        boldness=rng.uniform(0, 0.4),
    )


def display_face(rng: Random, fonts: Sequence[Path], cap_px: float) -> Face:
    """For signs and headlines: also condensed, wide, slanted and spaced out."""
    return Face(
        _pick_font(rng, fonts, ("Italic", "Oblique", "Ita.")),
        cap_px,
        stretch=rng.uniform(0.55, 1.4) if rng.random() < 0.4 else 1.0,
        slant=rng.uniform(0.1, 0.25) if rng.random() < 0.04 else 0.0,
        letter_spacing=0.1 + 1.1 * rng.random() ** 2.5 if rng.random() < 0.15 else rng.uniform(-0.04, 0.08),
        word_spacing=rng.uniform(-0.08, 0.25),
        boldness=rng.uniform(0, 0.8),
    )


def _pick_font(rng: Random, fonts: Sequence[Path], rarer: tuple[str, ...]) -> Font:
    """Families ship as many italics as upright fonts, but the world prints far fewer."""
    for _ in range(3):
        path = rng.choice(fonts)
        if not any(style in path.name for style in rarer):
            break
    return load_font(path)


def _units(text: str) -> list[str]:
    """What is drawn as one glyph: a character, or a word that has to be shaped."""
    if text.isascii():
        return list(text)
    units: list[str] = []
    for word in text.split(" "):
        units += [" ", word] if needs_shaping(word) else [" ", *word]
    return units[1:]


@compiled
def _stamp_glyphs(
    mask: NDArray[np.uint8],
    coverages: NDArray[np.uint8],
    shrink: int,
    metrics: NDArray[np.float64],
    word_numbers: NDArray[np.int64],
    pens: NDArray[np.float64],
    shape: tuple[float, float, float],
    tone: tuple[float, float],
) -> FloatArray:
    """Resamples each glyph into `mask`. A word that leaves no ink gets a box whose right is left of its left."""
    (scale_x, scale_y, slant), (gain, floor) = shape, tone
    boxes = np.zeros((word_numbers[-1] + 1, 4), np.float32)
    boxes[:, :2] = mask.size
    end, step = 0, 1 / (scale_x * shrink)
    for place, word in enumerate(word_numbers):
        width, height, pen_x, pen_y = metrics[place, :4]
        start, end = end, end + int(width * height) // shrink**2
        glyph, baseline = coverages[start:end].reshape(-1, int(width) // shrink), pens[place, 1]
        first_row = math.ceil(baseline + (_UNREACHED_PX - pen_y) * scale_y - 0.5)
        last_row = math.floor(baseline + (height - _UNREACHED_PX - pen_y) * scale_y - 0.5)
        for y in range(max(first_row, 0), min(last_row + 1, mask.shape[0])):
            v = ((y + 0.5 - baseline) / scale_y + pen_y) / shrink - 0.5
            upper, lower, down = glyph[int(v)], glyph[int(v) + 1], v - int(v)
            shift = pens[place, 0] + slant * (baseline - y) - pen_x * scale_x - 0.5
            first = max(math.ceil(shift + _UNREACHED_PX * scale_x), 0)
            last = min(math.floor(shift + (width - _UNREACHED_PX) * scale_x), mask.shape[1] - 1)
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
