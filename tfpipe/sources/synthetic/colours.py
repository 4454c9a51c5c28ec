"""Colours as the world has them, and inks that can be read on them."""

import colorsys
from random import Random

import cv2
import numpy as np

from tfpipe.east.types import Image

Colour = tuple[int, int, int, int]
"""Red, green, blue and opacity."""

Tones = tuple[float, float]
"""The darkest and the lightest luma that text has to stand out from."""

MIN_CONTRAST = 70
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)


def grey(level: float) -> Colour:
    return int(level), int(level), int(level), 255


def any_colour(rng: Random) -> Colour:
    """As designers choose them: often near white or black, else strong."""
    draw = rng.random()
    if draw < 0.27:
        return _from_hsv(rng.random(), rng.uniform(0, 0.1), rng.uniform(0.88, 1))
    if draw < 0.45:
        return _from_hsv(rng.random(), rng.uniform(0, 0.5), rng.uniform(0, 0.22))
    return _from_hsv(rng.random(), rng.uniform(0.2, 1), rng.uniform(0.3, 1))


def vivid_colour(rng: Random) -> Colour:
    return _from_hsv(rng.random(), rng.uniform(0.7, 1), rng.uniform(0.7, 1))


def muted_colour(rng: Random) -> Colour:
    """As walls, floors and clothes are: mostly greyish and warm."""
    hue = rng.gauss(0.08, 0.05) % 1 if rng.random() < 0.55 else rng.random()
    return _from_hsv(hue, rng.random() ** 2 * 0.7, rng.uniform(0.08, 0.95))


def shifted(rng: Random, colour: Colour, reach: float) -> Colour:
    """A neighbouring colour, up to about `reach` levels lighter or darker."""
    shift = rng.uniform(-reach, reach)
    red, green, blue = (int(min(max(level + shift + rng.uniform(-reach, reach) / 3, 0), 255)) for level in colour[:3])
    return red, green, blue, 255


def luma(colour: Colour) -> float:
    return sum(weight * level for weight, level in zip(_LUMA_WEIGHTS, colour, strict=False))


def tones_of(*colours: Colour) -> Tones:
    return min(map(luma, colours)), max(map(luma, colours))


def tones_in(patch: Image) -> Tones:
    lumas = np.sort(cv2.resize(patch, (16, 12), interpolation=cv2.INTER_NEAREST)[..., :3] @ _LUMA_WEIGHTS, axis=None)
    return float(lumas[8]), float(lumas[-9])


def contrast(colour: Colour, tones: Tones) -> float:
    return max(tones[0] - luma(colour), luma(colour) - tones[1])


def contrasting(rng: Random, tones: Tones) -> Colour:
    """A colour that stands out from `tones`; where none does, the better of black and white."""
    for _ in range(12):
        if contrast(colour := any_colour(rng), tones) >= MIN_CONTRAST:
            return colour
    return max(grey(0), grey(255), key=lambda colour: contrast(colour, tones))


def _from_hsv(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (int(255 * level) for level in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue, 255
