"""What lies behind the text: a part of one of the user's photos, or a generated place."""

import functools
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.types import Flags, Image, Quads
from tfpipe.sources.images import read_image
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import clutter, colours
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.colours import Colour
from tfpipe.sources.synthetic.surface import Surface

_GRAIN_PX = 512
_MAX_PHOTO_PX = 1280

BackgroundPhoto = Path | Sample
"""A photo without text, or one whose text is labelled."""


class BackgroundLabels(NamedTuple):
    quads: Quads
    ignore: Flags
    texts: tuple[str, ...]


def labelled_background(
    rng: Random, photos: Sequence[BackgroundPhoto], width: int, height: int
) -> tuple[Image, BackgroundLabels | None]:
    """With the labels of the text that it shows, if it is a part of a labelled photo."""
    if not photos:
        return _place(rng, width, height), None
    photo = rng.choice(photos)
    pixels, reduction = _load_photo(photo.image if isinstance(photo, Sample) else photo)
    scale = min(pixels.shape[0] / height, pixels.shape[1] / width) * rng.uniform(0.45, 1)
    rows, columns = max(int(height * scale), 1), max(int(width * scale), 1)
    y, x = rng.randint(0, pixels.shape[0] - rows), rng.randint(0, pixels.shape[1] - columns)
    image: Image = np.asarray(cv2.resize(pixels[y : y + rows, x : x + columns], (width, height)))
    if not isinstance(photo, Sample):
        return image, None
    quads = ((photo.quads / reduction - (x, y)) * (width / columns, height / rows)).astype(np.float32)
    is_cut = ((quads < 0) | (quads > (width, height))).any(axis=(1, 2))
    return image, BackgroundLabels(quads, photo.ignore | is_cut, photo.texts)


def background(rng: Random, photos: Sequence[BackgroundPhoto], width: int, height: int) -> Image:
    """Without text: what a photo's labels enclose is painted over."""
    image, boxes = labelled_background(rng, photos, width, height)
    for quad in boxes.quads.round().astype(np.int32) if boxes else ():
        x, y = quad[0].clip(0, (width - 1, height - 1))
        colour = image[y, x].tolist()
        cv2.polylines(cv2.fillConvexPoly(image, quad, colour), [quad], True, colour, 4)
    return image


def gradient(rng: Random, first: Colour, second: Colour, width: int, height: int) -> Image:
    """RGBA, running down or across."""
    ends = np.array([first, first, second, second], np.uint8).reshape(rng.choice(((4, 1, 4), (4, 1, 4), (1, 4, 4))))
    return np.asarray(cv2.resize(ends, (width, height)))


def add_grain(rng: Random, image: Image, strength: float, coarseness: float = 1, coloured: bool = False) -> None:
    """Adds noise with a deviation of about `strength` levels, in blobs `coarseness` pixels wide."""
    height, width = image.shape[:2]
    x, y = rng.randrange(_GRAIN_PX), rng.randrange(_GRAIN_PX)
    rows, columns = int(height / coarseness) + 1, int(width / coarseness) + 1
    grain = _grain(coloured, max(rows, columns) // _GRAIN_PX + 2)[y : y + rows, x : x + columns]
    noise = grain[:height, :width] if coarseness == 1 else cv2.resize(grain, (width, height))
    cv2.addWeighted(image, 1, noise, strength / 32, -4 * strength, dst=image)


@functools.lru_cache(maxsize=8)
def _grain(coloured: bool, repeats: int) -> Image:
    """Made once, since drawing noise for each scene would cost more than the rest of it."""
    noise = np.random.default_rng(0).normal(128, 32, (_GRAIN_PX, _GRAIN_PX, 3 if coloured else 1))
    return np.tile(noise.clip(0, 255).astype(np.uint8), (repeats, repeats, 1 if coloured else 3))


@functools.lru_cache(maxsize=32)
def _load_photo(file: Path | bytes) -> tuple[Image, int]:
    """Its pixels, and by how much they were reduced."""
    photo, reduction = read_image(file), 1
    while max(photo.shape) > _MAX_PHOTO_PX:
        photo, reduction = np.asarray(cv2.pyrDown(photo)), 2 * reduction
    return photo, reduction


def _place(rng: Random, width: int, height: int) -> Image:
    """Overlapping shapes of all sizes have the statistics of photos; seen at a slant, they pass for buildings."""
    palette = [colours.muted_colour(rng) for _ in range(5)] + [colours.any_colour(rng) for _ in range(2)]
    corners = np.array([rng.choice(palette[:3])[:3] for _ in range(9)], np.uint8).reshape(3, 3, 3)
    surface = Surface(np.asarray(cv2.resize(corners, (width, height))))
    longest = max(width, height)
    count = round(log_uniform(rng, 6, 120) * min(longest / 512, 2))
    for side in sorted((longest * log_uniform(rng, 0.02, 0.7) for _ in range(count)), reverse=True):
        _add_shape(rng, surface, side, colours.shifted(rng, rng.choice(palette), 40))
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
    inside = np.abs(square - [(rng.uniform(0, 0.2), rng.uniform(0, 0.2)) for _ in range(4)])
    size = np.array((width, height), np.float32)
    slant = cv2.getPerspectiveTransform((inside * size).astype(np.float32), square * size)
    image = np.empty_like(surface.pixels)
    cv2.warpPerspective(surface.pixels, slant, (width, height), dst=image, borderMode=cv2.BORDER_REPLICATE)
    add_grain(rng, image, rng.uniform(4, 22), log_uniform(rng, 20, 120))
    add_grain(rng, image, log_uniform(rng, 1, 14), log_uniform(rng, 1.5, 8))
    return image


def _add_shape(rng: Random, surface: Surface, side: float, colour: Colour) -> None:
    height, width = surface.pixels.shape[:2]
    x, y, aspect = rng.randrange(width), rng.randrange(height), log_uniform(rng, 0.4, 2.5)
    half_width, half_height = round(side * aspect / 2) + 1, round(side / aspect / 2) + 1
    box = x - half_width, y - half_height, x + half_width, y + half_height
    draw = rng.random()
    if draw < 0.33:
        surface.fill(box, colour)
        if draw < 0.12 and (patch := surface.region(box)).size:
            add_grain(rng, patch, rng.uniform(8, 40), log_uniform(rng, 2, 10))
    elif draw < 0.53:
        clutter.pattern(rng, surface, box, colour)
    elif draw < 0.66:
        cv2.ellipse(
            surface.pixels, (x, y), (half_width // 2, half_height // 2), rng.uniform(0, 180), 0, 360, colour, -1
        )
    elif draw < 0.78:
        corners = [(rng.randint(box[0], box[2]), rng.randint(box[1], box[3])) for _ in range(rng.randint(3, 6))]
        cv2.fillPoly(surface.pixels, [np.array(corners)], colour)
    elif draw < 0.93:
        reach = round(side * 3)
        dx, dy = rng.choice(((reach, 0), (0, reach), (rng.randint(-reach, reach), reach // 2)))
        cv2.line(surface.pixels, (x - dx, y - dy), (x + dx, y + dy), colour, round(log_uniform(rng, 1, 8)))
    else:
        clutter.icon(rng, surface, x, y, min(side, 100), colour)
