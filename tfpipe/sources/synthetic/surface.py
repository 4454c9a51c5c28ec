"""A flat thing to write on, which remembers where each word went."""

import math
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.synthetic import colours
from tfpipe.sources.synthetic.colours import Colour, Tones
from tfpipe.sources.synthetic.lettering import Face, Lettering

Box = tuple[int, int, int, int]
"""Left, top, right, bottom."""

LEFT, CENTRE, RIGHT = 0.0, 0.5, 1.0
_EFFECT_SHARES = {
    "plain": 38,
    "outline": 10,
    "hollow": 4,
    "relief": 8,
    "shadow": 14,
    "glow": 12,
    "gradient": 8,
    "heavy": 11,
    "dots": 5,
    "neon": 6,
    "worn": 9,
    "carved": 4,
    "tinted": 16,
}


@dataclass(frozen=True)
class Ink:
    """How letters are painted. Lengths are shares of the cap height."""

    colour: Colour
    lower_colour: Colour | None = None
    outline: tuple[Colour, float] | None = None
    shadow: tuple[Colour, float, float] | None = None
    """Its colour, how far it falls, and how soft it is. A soft one that does not fall is a glow."""
    swell: float = 0
    """How far strokes are thickened, for the black weights that the fonts lack."""
    depth: tuple[Colour, float, float] | None = None
    """The sides of raised letters: their colour, and how far across and down they reach."""
    dots_per_cap: int = 0
    """As a matrix printer or a display of lamps breaks letters up."""
    patches: tuple[Colour, float, int] | None = None
    """Blots of another colour on the letters, as of wear, leaves or a pattern: the colour, their size and a seed."""


class Line(NamedTuple):
    words: list[str]
    boxes: FloatArray
    cap_px: float
    arc: "Arc | None" = None
    """How the boxes were bent after they were written."""


class Arc(NamedTuple):
    """Bends a strip round a centre, which lies under it where the radius is positive."""

    middle: tuple[float, float]
    """The point of the strip that stays level."""
    radius: float
    centre: tuple[float, float] = (0, 0)

    def bend(self, points: np.ndarray) -> np.ndarray:
        angle, distance = (points[..., 0] - self.middle[0]) / self.radius, self.radius + self.middle[1] - points[..., 1]
        return np.stack([distance * np.sin(angle), -distance * np.cos(angle)], axis=-1) + self.centre

    def straighten(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sign = math.copysign(1, self.radius)
        x, y = (x - self.centre[0]) * sign, (y - self.centre[1]) * sign
        return self.middle[0] + np.arctan2(x, -y) * self.radius, self.middle[1] + self.radius - sign * np.hypot(x, y)


@dataclass
class Surface:
    pixels: Image
    """RGB, or premultiplied RGBA for something that is laid over a picture."""
    lines: list[Line] = field(default_factory=list)
    to_scene: np.ndarray = field(default_factory=lambda: np.eye(3))
    """The perspective transform that took it into the scene."""

    def write(self, text: str, face: Face, ink: Ink, span: tuple[float, float], baseline: float, align: float) -> float:
        """Writes as many words as fit between the two x of `span`. Returns the width that they took."""
        text = face.fitting(text, span[1] - span[0])
        if not text:
            return 0
        width = face.width(text)
        left = span[0] + align * (span[1] - span[0] - width)
        self._put(text, face.render(text, _room_for(ink, face)), face, ink, left, baseline)
        return width

    def write_stacked(self, word: str, face: Face, ink: Ink, middle: float, baseline: float) -> None:
        self._put(word, face.render_stacked(word, _room_for(ink, face)), face, ink, middle, baseline)

    def write_on_arc(self, text: str, face: Face, ink: Ink, centre: tuple[float, float], radius: float) -> None:
        """Over the centre or, with a negative radius, under it. `radius` reaches the middle of the capitals."""
        width, cap_px = face.width(text), face.cap_px
        strip = Surface(np.zeros((math.ceil(2.6 * cap_px), math.ceil(width + 2 * cap_px), 4), np.uint8))
        strip.write(text, face, ink, (cap_px, cap_px + width), 1.8 * cap_px, LEFT)
        arc = Arc((cap_px + width / 2, 1.3 * cap_px), radius, centre)
        rows, columns = np.ogrid[: self.pixels.shape[0], : self.pixels.shape[1]]
        x, y = ((places - 0.5).astype(np.float32) for places in arc.straighten(columns + 0.5, rows + 0.5))
        lay_over(self.pixels, np.asarray(cv2.remap(strip.pixels, x, y, cv2.INTER_LINEAR)), 0, 0)
        self.lines += [line._replace(arc=arc) for line in strip.lines]

    def _put(self, text: str, lettering: Lettering, face: Face, ink: Ink, pen_x: float, baseline: float) -> None:
        mask, boxes, origin = lettering
        x, y = round(pen_x) - origin[0], round(baseline) - origin[1]
        if spread := round(ink.swell * face.cap_px):
            mask = cv2.dilate(mask, np.ones((2 * spread + 1, 2 * spread + 1), np.uint8))
            boxes += (-spread, -spread, spread, spread)
        if ink.dots_per_cap and (pitch := face.cap_px / ink.dots_per_cap) >= 2:
            mask = _dotted(mask, pitch)
        if ink.depth:
            colour, across, down = ink.depth
            for share in np.linspace(0, face.cap_px, 5)[1:].tolist():
                self.paint(mask, x + round(across * share), y + round(down * share), colour)
        if ink.shadow:
            colour, fall, softness = ink.shadow
            offset, spread = math.ceil(fall * face.cap_px), 2 * round(softness * face.cap_px) + 1
            self.paint(cv2.blur(mask, (spread, spread)), x + offset, y + offset, colour)
        if ink.outline:
            colour, thickness = ink.outline
            reach = math.ceil(thickness * face.cap_px)
            self.paint(cv2.dilate(mask, np.ones((2 * reach + 1, 2 * reach + 1), np.uint8)), x, y, colour)
            boxes += (-reach, -reach, reach, reach)
        _blend(self.pixels, mask, x, y, ink.colour, ink.lower_colour or ink.colour)
        if ink.patches:
            colour, size, seed = ink.patches
            self.paint(_blotted(mask, size * face.cap_px, seed), x, y, colour)
        self.lines.append(Line(text.split(), boxes + np.array((x, y, x, y), np.float32), face.cap_px))

    def paint(self, mask: np.ndarray, x: int, y: int, colour: Colour) -> None:
        _blend(self.pixels, mask, x, y, colour, colour)

    def region(self, box: Box) -> Image:
        return self.pixels[max(box[1], 0) : max(box[3], 0), max(box[0], 0) : max(box[2], 0)]

    def fill(self, box: Box, colour: Colour, radius: int = 0) -> None:
        left, top, right, bottom = box[0], box[1], box[2] - 1, box[3] - 1
        radius = max(min(radius, (right - left) // 2, (bottom - top) // 2), 0)
        cv2.rectangle(self.pixels, (left + radius, top), (right - radius, bottom), colour, cv2.FILLED)
        if radius:
            cv2.rectangle(self.pixels, (left, top + radius), (right, bottom - radius), colour, cv2.FILLED)
            for x in (left + radius, right - radius):
                for y in (top + radius, bottom - radius):
                    cv2.circle(self.pixels, (x, y), radius, colour, cv2.FILLED, cv2.LINE_AA)


def display_ink(rng: Random, tones: Tones, cap_px: float) -> Ink:
    """An ink that can be read on `tones`. Where no lightness alone can be, it has an outline or a vivid hue."""
    colour = colours.contrasting(rng, tones)
    opposite = colours.contrasting(rng, colours.tones_of(colour))
    thickness = rng.uniform(0.03, 0.08)
    if colours.contrast(colour, tones) < colours.MIN_CONTRAST:
        if cap_px >= 18 and rng.random() < 0.5:
            depth = colours.grey(rng.uniform(0, 90)), rng.uniform(-0.08, 0.08), rng.uniform(0, 0.08)
            return Ink(colours.vivid_colour(rng), swell=rng.uniform(0.01, 0.04), depth=depth)
        return Ink(colour, outline=(opposite, thickness))
    match rng.choices(list(_EFFECT_SHARES), list(_EFFECT_SHARES.values()))[0] if cap_px >= 16 else "plain":
        case "outline" if colours.contrast(opposite, tones) > 30:
            return Ink(colour, outline=(opposite, thickness))
        case "hollow" if cap_px >= 28:
            return Ink(opposite, outline=(colour, thickness))
        case "shadow" if colours.luma(colour) > 110:
            return Ink(colour, shadow=(colours.grey(rng.uniform(0, 40)), rng.uniform(0.03, 0.1), rng.uniform(0, 0.08)))
        case "glow" if colours.luma(colour) > tones[1] + 120:
            return Ink(colour, shadow=(colours.shifted(rng, colour, 60), 0, rng.uniform(0.1, 0.25)))
        case "relief":
            side = colours.shifted(rng, colours.grey(colours.luma(colour) * 0.35), 25)
            return Ink(colour, depth=(side, rng.uniform(-0.1, 0.1), rng.uniform(-0.03, 0.1)))
        case "gradient":
            return Ink(colour, lower_colour=colours.shifted(rng, colour, 45))
        case "tinted" if colours.contrast(tint := colours.vivid_colour(rng), tones) > colours.MIN_CONTRAST / 3:
            # Such as yellow on cream, which stands out more by its hue than by its lightness.
            return Ink(tint, swell=rng.uniform(0, 0.04))
        case "heavy":
            return Ink(colour, swell=rng.uniform(0.02, 0.055))
        case "dots":
            return Ink(colour, dots_per_cap=rng.randint(6, 11))
        case "neon" if colours.luma(colour) > tones[1] + 60:
            tube = colours.shifted(rng, colours.grey(235), 20)
            return Ink(
                rng.choice((tube, opposite)), outline=(colour, thickness), shadow=(colour, 0, rng.uniform(0.1, 0.3))
            )
        case "worn":
            other = rng.choice((colours.contrasting(rng, tones), colours.shifted(rng, colour, 90)))
            return Ink(colour, swell=rng.uniform(0, 0.03), patches=(other, rng.uniform(0.06, 0.8), rng.getrandbits(32)))
        case "carved" if cap_px >= 22:
            # The face is the colour of the wall, and only the edges show.
            face = colours.shifted(rng, colours.grey(sum(tones) / 2), 25)
            return Ink(face, depth=(colour, rng.uniform(-0.09, 0.09), rng.uniform(0.04, 0.1)), outline=(colour, 0.01))
    return Ink(colour)


def lay_over(scene: Image, layer: Image, x: int, y: int) -> None:
    """Lays premultiplied RGBA pixels, which lie wholly inside the scene, over it."""
    under = scene[y : y + layer.shape[0], x : x + layer.shape[1]]
    channels = scene.shape[2]
    clear = cv2.merge([~layer[..., 3]] * channels)
    over = layer if channels == 4 else cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB)
    cv2.add(cv2.multiply(under, clear, scale=1 / 255), over, dst=under)


def _room_for(ink: Ink, face: Face) -> int:
    return math.ceil(0.3 * face.cap_px) if ink.outline or ink.shadow or ink.swell else 0


def _blotted(mask: np.ndarray, blot_px: float, seed: int) -> np.ndarray:
    noise = np.random.default_rng(seed).normal(60, 250, [math.ceil(side / blot_px) + 1 for side in mask.shape])
    return np.minimum(mask, cv2.resize(noise, mask.shape[::-1]).clip(0, 255).astype(np.uint8))


def _dotted(mask: np.ndarray, pitch: float) -> np.ndarray:
    """A round dot for each cell of a grid that the ink fills well."""
    height, width = mask.shape
    cells = cv2.resize(mask, (math.ceil(width / pitch), math.ceil(height / pitch)), interpolation=cv2.INTER_AREA)
    # The radius varies with the pitch, so that the dots of some lines touch and those of others stand apart.
    dot = np.clip(3.1 + pitch * 7 % 1.6 - np.hypot(*np.ogrid[-3.5:4, -3.5:4]), 0, 1) * 255
    dots = np.kron(cells > cells.max() * 0.3, dot).astype(np.uint8)
    return cv2.resize(dots, (width, height), interpolation=cv2.INTER_AREA)


@compiled
def _blend(pixels: Image, mask: NDArray[np.uint8], left: int, top: int, upper: Colour, lower: Colour) -> None:
    height, width = mask.shape
    colour = np.empty(4, np.int32)
    for row in range(max(-top, 0), min(height, pixels.shape[0] - top)):
        for channel in range(4):
            colour[channel] = upper[channel] + (lower[channel] - upper[channel]) * row // height
        for column in range(max(-left, 0), min(width, pixels.shape[1] - left)):
            coverage = np.int32(mask[row, column])
            if coverage:
                for channel in range(pixels.shape[2]):
                    under = pixels[top + row, left + column, channel]
                    blended = (colour[channel] * coverage + under * (255 - coverage) + 127) // 255
                    pixels[top + row, left + column, channel] = blended
