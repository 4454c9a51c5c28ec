"""Random crops: where in the photo, how scaled and turned, and in what colours."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe._common.validation import require_between
from tfpipe.east.maps import MIN_TEXT_PX
from tfpipe.east.quads import direction
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import SIZE_MULTIPLE, Flags, FloatArray, Image, Quads
from tfpipe.east.warp import warp
from tfpipe.errors import InputError

PixelSlices = tuple[slice, slice]
"""Rows and columns of a photo."""

MAX_CROP_PX = 4096
_LUMA = np.array([0.299, 0.587, 0.114])
_BACKGROUND_TRIES = 4
_LARGE_TEXT_SHARE = 1 / 6
_OVERHANG = 0.2
"""The share of a box's thickness that may lie outside the crop."""


@dataclass(frozen=True)
class Augmentation:
    sizes: tuple[int, ...] = (512,)
    """Sides of the square crop. Each batch takes one of them."""
    scales: tuple[float, ...] = (0.7, 1.8)
    """Times the scale at which detection would look at the crop's text. With more than two, each gap is as likely."""
    max_stretch: float = 1.2
    max_degrees: float = 10.0
    turned_ratio: float = 0.0
    """The share of crops that are turned further: half by quarter turns, and half by any angle."""
    background_ratio: float = 0.2
    """The share of crops placed away from legible text. The rest are near one legible box."""
    min_crop_side_ratio: float = 0.1
    """A crop spans at least this share of the photo's shorter side."""
    min_text_px: float = MIN_TEXT_PX
    colour: float = 1.0
    """The strength of changes to brightness, contrast, saturation and tint; 0 for none."""

    def __post_init__(self) -> None:
        if not self.sizes or any(size % SIZE_MULTIPLE or not 0 < size <= MAX_CROP_PX for size in self.sizes):
            raise InputError(f"crop sizes are {self.sizes}; each must be a multiple of 32 from 32 to {MAX_CROP_PX}.")
        if not self.scales or not all(0.01 <= scale <= 100 for scale in self.scales):
            raise InputError(f"scales are {self.scales}; each must be from 0.01 to 100.")
        ranges = {
            "max_stretch": (1, 4),
            "max_degrees": (0, 180),
            "turned_ratio": (0, 1),
            "background_ratio": (0, 1),
            "min_crop_side_ratio": (0, 1),
            "min_text_px": (1, MAX_CROP_PX),
            "colour": (0, 2),
        }
        for name, (low, high) in ranges.items():
            require_between(name, getattr(self, name), low, high)


class Photo(NamedTuple):
    """Pixels come through `read(region)`, so that a decoder can skip what a crop does not need."""

    read: Callable[[PixelSlices], Image]
    height: int
    width: int
    quads: Quads
    ignore: Flags

    @classmethod
    def of(cls, image: Image, quads: Quads, ignore: Flags) -> "Photo":
        return cls(image.__getitem__, image.shape[0], image.shape[1], quads, ignore)


class Crop(NamedTuple):
    image: Image
    quads: Quads
    ignore: Flags
    """Set too for boxes that the crop's edge cuts badly or that became too small."""
    kept: NDArray[np.int64]
    """For each box, its number in the photo."""


def random_crop(
    photo: Photo,
    size: int,
    rng: np.random.Generator,
    augmentation: Augmentation,
    sizing: Sizing,
    out: Image | None = None,
) -> Crop:
    """A `size` x `size` crop and its boxes. The pixels go into `out` where it is given."""
    matrix = _random_view(photo, size, rng, augmentation, sizing)
    image = np.empty((size, size, 3), np.uint8) if out is None else out
    warp(*_needed_pixels(photo, matrix, size), _random_colours(rng, augmentation.colour), image)
    return Crop(image, *cut_boxes(photo.quads, photo.ignore, matrix, size, augmentation.min_text_px))


def _random_view(
    photo: Photo, size: int, rng: np.random.Generator, augmentation: Augmentation, sizing: Sizing
) -> NDArray[np.float64]:
    """[2, 3], from the photo's pixels to the crop's."""
    scale_draw, stretch_draw, turn_draw, kind_draw, box_draw, along, across, x_draw, y_draw = rng.random(9).tolist()
    legible = photo.quads[~photo.ignore]
    is_near_text = len(legible) and kind_draw >= augmentation.background_ratio
    if is_near_text:
        corners = legible[int(box_draw * len(legible))]
        text_px = min(math.hypot(*direction(corners, 0)), math.hypot(*direction(corners, 1)))
    else:
        # Detection searches a photo for text of every size, and so must know its background at every scale.
        text_px = _between([sizing.min_text_px, min(photo.height, photo.width) * _LARGE_TEXT_SHARE], box_draw)
    scale = _between(sorted(augmentation.scales), scale_draw) * sizing.scale_for_text(text_px)
    if augmentation.min_crop_side_ratio:
        scale = min(scale, size / (augmentation.min_crop_side_ratio * min(photo.height, photo.width)))
    stretch = augmentation.max_stretch ** (stretch_draw - 0.5)
    scale_x, scale_y = scale * stretch, scale / stretch
    reach_x, reach_y = size / 2 / scale_x, size / 2 / scale_y

    if is_near_text:
        # Any point of the box, so that the ends of a line longer than the crop are seen too.
        shares = [(1 - along) * (1 - across), along * (1 - across), along * across, (1 - along) * across]
        x, y = np.dot(shares, corners).tolist()
        x, y = x + (x_draw - 0.5) * 1.2 * reach_x, y + (y_draw - 0.5) * 1.2 * reach_y
    else:
        places = rng.random((_BACKGROUND_TRIES, 2)) * (photo.width, photo.height)
        offsets = np.abs(places[:, None] - legible.mean(axis=1))
        x, y = places[(offsets < (reach_x, reach_y)).all(axis=2).sum(axis=1).argmin()].tolist()
    x, y = _keep_inside(x, reach_x, photo.width), _keep_inside(y, reach_y, photo.height)

    angle = math.radians(augmentation.max_degrees) * (2 * turn_draw - 1)
    if augmentation.turned_ratio and rng.random() < augmentation.turned_ratio:
        angle += math.pi / 2 * (rng.integers(1, 4) if rng.random() < 0.5 else rng.uniform(0, 4))
    cos, sin = math.cos(angle), math.sin(angle)
    # Scale and turn, and then move (x, y) to the middle of the crop.
    rows = ((cos * scale_x, sin * scale_y), (-sin * scale_x, cos * scale_y))
    return np.array([(a, b, size / 2 - a * x - b * y) for a, b in rows])


def _between(scales: list[float], draw: float) -> float:
    """A draw from 0 to 1 -> a value that is log-uniform within one of the gaps between the rising `scales`."""
    gap, share = divmod(draw * (len(scales) - 1), 1)
    low, high = scales[int(gap)], scales[min(int(gap) + 1, len(scales) - 1)]
    return low * (high / low) ** share


def _keep_inside(centre: float, reach: float, extent: int) -> float:
    """Keeps the crop within the photo or, where the photo is the smaller, the photo within the crop."""
    low, high = sorted((reach, extent - reach))
    return min(max(centre, low), high)


def _needed_pixels(photo: Photo, matrix: NDArray[np.float64], size: int) -> tuple[Image, NDArray[np.float64]]:
    """The part of the photo that a crop shows, and the matrix from the crop's pixels to it."""
    (a, b, x), (c, d, y) = cv2.invertAffineTransform(matrix).tolist()
    left, right = _span(x, a * size, b * size, photo.width)
    top, bottom = _span(y, c * size, d * size, photo.height)
    pixels = photo.read((slice(top, bottom), slice(left, right)))
    # Bilinear sampling skips pixels below half size, and thin strokes would flicker.
    reduction = min(round(math.sqrt(abs(a * d - b * c)) - 0.25), *pixels.shape[:2])
    if reduction > 1:
        pixels = np.asarray(cv2.resize(pixels, None, fx=1 / reduction, fy=1 / reduction, interpolation=cv2.INTER_AREA))
    # Quads count from a pixel's corner, the warp from its centre.
    x, y = x + (a + b) / 2 - left, y + (c + d) / 2 - top
    return pixels, np.array([(a, b, x), (c, d, y)]) / max(reduction, 1) - (0, 0, 0.5)


def _span(origin: float, first_edge: float, second_edge: float, extent: int) -> tuple[int, int]:
    """The photo's pixels, along one axis, that a parallelogram needs."""
    low = origin + min(first_edge, 0) + min(second_edge, 0)
    high = origin + max(first_edge, 0) + max(second_edge, 0)
    start = min(max(math.floor(low) - 1, 0), extent - 1)
    return start, max(min(math.ceil(high) + 1, extent), start + 1)


def _random_colours(rng: np.random.Generator, strength: float) -> NDArray[np.float64]:
    """[3, 4], from (r, g, b, 1) to (r, g, b)."""
    draws = (rng.random(6) * 2 - 1) * strength
    brightness, contrast, saturation = 24 * draws[0], 1.35 ** draws[1], 1 + 0.5 * draws[2]
    matrix = np.full((3, 4), 110 * (1 - contrast) + brightness)
    matrix[:, :3] = (saturation * np.eye(3) + (1 - saturation) * _LUMA) * (contrast * 1.1 ** draws[3:, None])
    return matrix


def cut_boxes(
    quads: Quads, ignore: Flags, matrix: NDArray[np.float64], size: int, min_text_px: float
) -> tuple[Quads, Flags, NDArray[np.int64]]:
    """Clockwise boxes moved by a [2, 3] matrix into a square crop -> those that touch it, their flags and numbers.

    A line that leaves the crop by an end is shortened to the part in view: its true end cannot be seen, and masking
    it would leave lines longer than a crop untaught. A box cut along its length, or down to a stub, is flagged.
    """
    return _cut(np.array(quads, np.float32), np.array(ignore, bool), matrix, float(size), float(min_text_px))


@compiled
def _cut(
    quads: Quads, ignore: Flags, matrix: NDArray[np.float64], size: float, min_text_px: float
) -> tuple[Quads, Flags, NDArray[np.int64]]:
    """Works in place, moving the boxes that are kept to the front of `quads` and `ignore`."""
    kept = np.empty(len(quads), np.int64)
    count = 0
    for box in range(len(quads)):
        quad = quads[count]
        left = top = math.inf
        right = bottom = -math.inf
        for corner in range(4):
            old_x, old_y = quads[box, corner, 0], quads[box, corner, 1]
            x = matrix[0, 0] * old_x + matrix[0, 1] * old_y + matrix[0, 2]
            y = matrix[1, 0] * old_x + matrix[1, 1] * old_y + matrix[1, 2]
            quad[corner, 0], quad[corner, 1] = x, y
            left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        if right > 0 and bottom > 0 and left < size and top < size:
            ignore[count] = ignore[box] or not _shorten(quad, size, min_text_px)
            kept[count] = box
            count += 1
    return quads[:count], ignore[:count], kept[:count]


@compiled
def _shorten(quad: FloatArray, size: float, min_text_px: float) -> bool:
    """Trims the quad's ends to the crop. False, with the quad as it was, where too little is left."""
    (x0, y0), (x1, y1) = direction(quad, 0), direction(quad, 1)
    width, height = math.hypot(x0, y0), math.hypot(x1, y1)
    length, thickness = max(width, height), min(width, height)
    if thickness < min_text_px:
        return False
    first = 0 if width >= height else 1
    long_edges = ((first, first + 1), ((first + 3) % 4, first + 2))
    slack = _OVERHANG * thickness
    start, end = 0.0, 1.0
    for tail, head in long_edges:
        for axis in range(2):
            step = quad[head, axis] - quad[tail, axis] + 1e-9
            enters, leaves = (-slack - quad[tail, axis]) / step, (size + slack - quad[tail, axis]) / step
            start, end = max(start, min(enters, leaves)), min(end, max(enters, leaves))
    if end - start < 0.8 and (end - start) * length < 1.5 * thickness:
        return False
    # What runs on along the crop's edge is still text, and must not be taught as background.
    for share in (start - thickness / length, end + thickness / length):
        for tail, head in long_edges:
            x = quad[tail, 0] + share * (quad[head, 0] - quad[tail, 0])
            y = quad[tail, 1] + share * (quad[head, 1] - quad[tail, 1])
            if 0 < share < 1 and min(x, y) > thickness / 2 and max(x, y) < size - thickness / 2:
                return False
    for tail, head in long_edges:
        for axis in range(2):
            origin, step = quad[tail, axis], quad[head, axis] - quad[tail, axis]
            quad[tail, axis], quad[head, axis] = origin + start * step, origin + end * step
    return True
