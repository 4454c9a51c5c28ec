"""An endless, seeded series of labelled scenes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import Literal, get_args

import cv2
import numpy as np

from tfpipe.east.types import Flags, Quads
from tfpipe.errors import InputError
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic.fonts import bundled_fonts
from tfpipe.sources.synthetic.graphics import draw_graphic
from tfpipe.sources.synthetic.pages import draw_page, draw_receipt
from tfpipe.sources.synthetic.signs import draw_street
from tfpipe.sources.synthetic.stage import Picture, Stage, box_corners
from tfpipe.sources.synthetic.surface import Line

Level = Literal["word", "line"]

_KINDS = {
    "street": (draw_street, 50),
    "graphic": (draw_graphic, 28),
    "page": (draw_page, 11),
    "receipt": (draw_receipt, 11),
}
_SIZES_PX = range(128, 4097)
_LEGIBLE_PX = 6
_LEGIBLE_PX_PER_BLUR_PX = 7.5


@dataclass(frozen=True)
class Scenes:
    """`scenes[i]` is scene number i, a function of these settings and i alone."""

    size: int = 512
    level: Level = "word"
    """What one quad encloses. It does not change the pictures."""
    seed: int = 0
    fonts: tuple[Path, ...] = field(default=(), repr=False)
    """Used beside the bundled fonts, and at least as often."""
    backgrounds: tuple[Path, ...] = field(default=(), repr=False)
    """Photos without text, used instead of generated backgrounds."""

    def __post_init__(self) -> None:
        if self.size not in _SIZES_PX:
            raise InputError(f"size is {self.size}; scenes are {_SIZES_PX[0]} to {_SIZES_PX[-1]} px a side.")
        if self.level not in get_args(Level):
            raise InputError(f"level is {self.level!r}; use 'word' or 'line'.")

    def __getitem__(self, number: int) -> Sample:
        rng = Random(f"{self.seed}/{number}")
        (kind,) = rng.choices(list(_KINDS), [share for _, share in _KINDS.values()])
        bundled = bundled_fonts()
        repeats = -(-len(bundled) // len(self.fonts)) if self.fonts else 0
        picture = _KINDS[kind][0](Stage(rng, self.size, bundled + self.fonts * repeats, self.backgrounds))
        pixels = cv2.cvtColor(picture.image, cv2.COLOR_RGB2BGR)
        encoded = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, picture.jpeg_quality))[1].tobytes()
        return Sample(f"scene_{number}_{kind}.jpg", encoded, *self._labels(picture))

    def _labels(self, picture: Picture) -> tuple[Quads, Flags, tuple[str, ...]]:
        """Text that the frame cuts, or that is too small for its blur, is flagged. Text outside it is left out."""
        parts: list[np.ndarray] = [np.empty((0, 4, 2), np.float32)]
        texts: list[str] = []
        for surface in picture.surfaces:
            if labels := [label for line in surface.lines for label in self._split(line)]:
                corners = box_corners(np.array([box for _, box in labels]))
                parts.append(cv2.perspectiveTransform(corners, surface.to_scene))
                texts += [text for text, _ in labels]
        quads = np.concatenate(parts)
        across, down = quads[:, 1] - quads[:, 0], quads[:, 3] - quads[:, 0]
        width, height = np.hypot(*across.T), np.hypot(*down.T)
        letter_width = width / [len(text) for text in texts]
        is_small = np.minimum(height, 2.4 * letter_width) < max(_LEGIBLE_PX, _LEGIBLE_PX_PER_BLUR_PX * picture.blur_px)
        is_cut = np.abs(quads - self.size / 2).max(axis=(1, 2)) > self.size / 2 + 0.1 * height
        shown = ((quads.max(axis=1) > 0) & (quads.min(axis=1) < self.size)).all(axis=1)
        return quads[shown], (is_small | is_cut)[shown], tuple(texts[place] for place in np.flatnonzero(shown))

    def _split(self, line: Line) -> Iterator[tuple[str, list[float]]]:
        words = [(text, box) for text, box in zip(line.words, line.boxes.tolist(), strict=True) if box[2] > box[0]]
        if self.level == "word":
            yield from words
        elif words:
            lefts, tops, rights, bottoms = zip(*(box for _, box in words), strict=True)
            yield " ".join(text for text, _ in words), [min(lefts), min(tops), max(rights), max(bottoms)]
