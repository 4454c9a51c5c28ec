"""What each kind of scene is given, and what it hands back."""

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.synthetic import words
from tfpipe.sources.synthetic.backgrounds import BackgroundLabels, BackgroundPhoto
from tfpipe.sources.synthetic.scripts import Script
from tfpipe.sources.synthetic.surface import Surface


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
            return words.little_word(rng)
        draw = rng.random()
        if draw < 0.12:
            return words.figure(rng)
        return words.address_or_compound(rng) if is_english and draw < 0.15 else self.script.word(rng)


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
