"""What each kind of scene is given, the picture that it hands back, and the labels of that picture."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import Literal, NamedTuple

import cv2
import numpy as np

from tfpipe.east.quads import enclosing_quad
from tfpipe.east.types import Flags, FloatArray, Image, Quads
from tfpipe.sources.box_counts import are_outside
from tfpipe.sources.synthetic import vocabulary
from tfpipe.sources.synthetic.backgrounds import BackgroundLabels, BackgroundPhoto
from tfpipe.sources.synthetic.surface import Arc, Line, Surface
from tfpipe.sources.synthetic.vocabulary import Script

LabelLevel = Literal["word", "line"]

_LEGIBLE_PX = 4.5
_LEGIBLE_PX_PER_BLUR_PX = 7.5
_LEGIBLE_CONTRAST = 28
_LEGIBLE_CONTRAST_TIMES_PX = 420  # Small letters need more.
_HEIGHT_PER_LETTER_WIDTH = 2.4  # Letters narrower than this are as hard to read as smaller ones.
# The points inside a quad at which contrast is measured, as weights of its four corners.
_ALONG, _DOWN = (grid.ravel() for grid in np.meshgrid(np.linspace(0.02, 0.98, 23), np.linspace(0.1, 0.9, 5)))
_PROBES = np.stack([(1 - _ALONG) * (1 - _DOWN), _ALONG * (1 - _DOWN), _ALONG * _DOWN, (1 - _ALONG) * _DOWN], axis=1)


class SceneContext(NamedTuple):
    rng: Random
    size: int
    script: Script
    usual_script: Script
    """The commonest one, which the world mixes in with the others."""
    photos: Sequence[BackgroundPhoto]

    @property
    def fonts(self) -> Sequence[Path]:
        return self.script.fonts

    def mixed(self) -> "SceneContext":
        """For a part of the scene, which may be in the usual script."""
        return self._replace(script=self.usual_script) if self.rng.random() < 0.3 else self

    def phrase(self, count: int) -> str:
        """`count` words without punctuation, as on a sign or a button."""
        return " ".join(self._token(0.3 if 0 < place < count - 1 else 0.03) for place in range(count))

    def prose(self, count: int) -> str:
        rng, tokens, starts_sentence = self.rng, [], self.rng.random() < 0.3
        for _ in range(count):
            text = self._token(little_share=0.35)
            if starts_sentence or rng.random() < 0.06:
                text = text.capitalize()
            mark = rng.choice("....,,,,:;!?") if rng.random() < 0.14 else ""
            tokens.append(f"({text})" if rng.random() < 0.015 else text + mark)
            starts_sentence = mark in (".", "!", "?")
        return " ".join(tokens)

    def _token(self, little_share: float) -> str:
        rng, is_english = self.rng, self.script.is_english
        if is_english and rng.random() < little_share:
            return vocabulary.little_word(rng)
        draw = rng.random()
        if draw < 0.12:
            return vocabulary.figure(rng)
        return vocabulary.address_or_compound(rng) if is_english and draw < 0.15 else self.script.word(rng)


class Picture(NamedTuple):
    image: Image
    surfaces: list[Surface]
    blur_px: float
    """The deviation of the blur that it went through, which decides how small text can still be read."""
    jpeg_quality: int
    margin: float = 0
    """The room that people leave around a word when they box one in such a picture, in cap heights."""
    kept: BackgroundLabels | None = None
    """The labels of the photo behind it."""


def box_corners(boxes: np.ndarray) -> FloatArray:
    """[..., 4] left, top, right, bottom -> [..., 4, 2] corners, clockwise from the top left."""
    return boxes[..., [[0, 1], [2, 1], [2, 3], [0, 3]]].astype(np.float32)


def warp(pixels: Image, to_scene: np.ndarray, x: int, y: int, into: Image) -> None:
    """Draws `pixels` into the part of the scene that starts at (x, y)."""
    # Quads count from pixel corners and OpenCV from pixel centres.
    before = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    after = np.array([[1, 0, -x - 0.5], [0, 1, -y - 0.5], [0, 0, 1]])
    size = into.shape[1], into.shape[0]
    cv2.warpPerspective(pixels, after @ to_scene @ before, size, dst=into, borderMode=cv2.BORDER_TRANSPARENT)


def label(picture: Picture, level: LabelLevel) -> tuple[Quads, Flags, tuple[str, ...]]:
    """Text that is cut by the frame, faint, or too small for its blur is flagged. Text outside it is left out."""
    parts: list[np.ndarray] = [np.empty((0, 2, 4, 2), np.float32)]
    texts: list[str] = []
    for surface in picture.surfaces:
        for line in surface.lines:
            line_texts, boxes = _pieces(line, level)
            if line_texts:
                # Each box twice: tight round its ink, to judge legibility, and with the margin, as its label.
                both = np.stack([boxes, boxes + np.array((-1, -1, 1, 1)) * picture.margin * line.cap_px], axis=1)
                corners = _corners(both, line.arc)
                in_scene = cv2.perspectiveTransform(corners.reshape(1, -1, 2), surface.to_scene)
                parts.append(in_scene.reshape(corners.shape))
                texts += line_texts
    inked, quads = np.concatenate(parts).swapaxes(0, 1)
    ignore, size = _are_illegible(picture, inked, texts), len(picture.image)
    if picture.kept:
        quads, ignore = np.concatenate([quads, picture.kept.quads]), np.concatenate([ignore, picture.kept.ignore])
        texts += picture.kept.texts
    shown = np.flatnonzero(~are_outside(quads, (size, size)))
    return quads[shown], ignore[shown], tuple(texts[place] for place in shown)


def _pieces(line: Line, level: LabelLevel) -> tuple[list[str], np.ndarray]:
    """Texts, and [n, 4] boxes."""
    inked = line.boxes[:, 2] > line.boxes[:, 0]
    words, boxes = list(itertools.compress(line.words, inked)), line.boxes[inked]
    if level == "word" or not words:
        return words, boxes
    return [" ".join(words)], np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])[None]


def _corners(boxes: np.ndarray, arc: Arc | None) -> Quads:
    """[..., 4] -> [..., 4, 2]. A bent box gets the rectangle around it."""
    corners = box_corners(boxes)
    if arc is None:
        return corners
    flat, shares = corners.reshape(-1, 4, 1, 2), np.linspace(0, 1, 9)[:, None]
    outlines = arc.bend(flat + (np.roll(flat, -1, axis=1) - flat) * shares)
    return np.array([enclosing_quad(outline) for outline in outlines]).reshape(corners.shape)


def _are_illegible(picture: Picture, quads: Quads, texts: list[str]) -> Flags:
    sides = np.hypot(*(quads[:, (1, 3)] - quads[:, :1]).T)
    thickness, length, letters = sides.min(axis=0), sides.max(axis=0), np.array([len(text) for text in texts])
    # A letter or two may be higher than wide, and are then as large as they are high.
    letter_px = np.where(letters <= 2, length, np.minimum(thickness, _HEIGHT_PER_LETTER_WIDTH * length / letters))
    is_small = letter_px < max(_LEGIBLE_PX, _LEGIBLE_PX_PER_BLUR_PX * picture.blur_px)
    middle = len(picture.image) / 2
    is_cut = np.abs(quads - middle).max(axis=(1, 2)) > middle + 0.1 * thickness
    contrast = _contrasts(picture.image, quads)
    return is_small | is_cut | (contrast < _LEGIBLE_CONTRAST) | (contrast * letter_px < _LEGIBLE_CONTRAST_TIMES_PX)


def _contrasts(image: Image, quads: Quads) -> np.ndarray:
    """[n] levels between the light and the dark inside each quad, as the finished picture has them."""
    points = (_PROBES @ quads).astype(int).clip(0, len(image) - 1)
    lumas = np.sort(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[points[..., 1], points[..., 0]], axis=1)
    return lumas[:, -7] - lumas[:, 6]
