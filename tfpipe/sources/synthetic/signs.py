"""Street scenes: signs, plates and lettering on walls, seen from any side through a camera."""

import math
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.synthetic import camera, clutter, colours, words
from tfpipe.sources.synthetic.backgrounds import background, gradient
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.colours import Tones
from tfpipe.sources.synthetic.lettering import Face, display_face
from tfpipe.sources.synthetic.stage import Picture, Stage, box_corners, warp
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, Surface, display_ink, lay_over


class _Row(NamedTuple):
    text: str
    face: Face
    baseline: float


class _Layout(NamedTuple):
    rows: list[_Row]
    width: int
    height: int
    margin: float
    icon_px: float


def draw_street(stage: Stage) -> Picture:
    rng, size = stage.rng, stage.size
    image = background(rng, stage.photos, size, size)
    largest = size * (rng.choice((0.4, 0.15, 0.08, 0.06)))
    count = round(rng.randint(4, 18) * max(size / 512, 0.5)) if rng.random() < 0.97 else 0
    taken: list[FloatArray] = []
    signs = []
    for cap_px in sorted((log_uniform(rng, 9, max(largest, 20)) for _ in range(count)), reverse=True):
        layout = _lay_out(stage, cap_px)
        if (outline := _find_room(rng, layout, size, taken)) is not None:
            taken.append(outline)
            signs.append(_put_up(rng, layout, outline, image))
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        clutter.wire(rng, image, colours.muted_colour(rng))
    camera.light_unevenly(rng, image, darkest=0.6)
    if rng.random() < 0.35:
        camera.add_glare(rng, image)
    blur_px = camera.blur(rng, image, most_px=2.4)
    camera.add_sensor_noise(rng, image)
    return Picture(image, signs, blur_px, rng.randint(35, 92))


def _lay_out(stage: Stage, cap_px: float) -> _Layout:
    rng = stage.rng
    face, case = display_face(rng, stage.fonts, cap_px), rng.choice(words.CASES)
    margin, leading = cap_px * rng.uniform(0.4, 1.1), rng.uniform(0.4, 0.9)
    icon_px = cap_px * rng.uniform(1.1, 1.8) if rng.random() < 0.2 else 0
    room = stage.size * 0.95 - 2 * margin - icon_px
    rows, y = [], margin
    for _ in range(rng.choice((1, 1, 1, 2, 2, 3, 4, 6)) if cap_px < stage.size / 10 else rng.choice((1, 1, 2))):
        text = case(words.phrase(rng, rng.choice((1, 1, 1, 2, 2, 3, 4))))
        # What is too long for large letters is cut down to a short name.
        text = face.fitting(text, room) or text[: max(int(len(text) * room / face.width(text)) - 1, 2)].strip()
        rows.append(_Row(text, face, y + face.cap_px))
        y += face.cap_px * (1 + leading)
        if rng.random() < 0.4:
            face = display_face(rng, stage.fonts, max(cap_px * rng.uniform(0.35, 0.9), 9))
            case = rng.choice(words.CASES)
    width = max(row.face.width(row.text) for row in rows) + 2 * margin + icon_px
    return _Layout(rows, math.ceil(width) + 1, math.ceil(rows[-1].baseline + margin), margin, icon_px)


def _find_room(rng: Random, layout: _Layout, size: int, taken: list[FloatArray]) -> FloatArray | None:
    """The sign's corners in the scene, clear of every other sign."""
    shape = _seen_from_somewhere(rng, layout.width, layout.height)
    reach = np.minimum(np.abs(shape).max(axis=0) * 0.85, size / 2).tolist()
    for _ in range(12):
        outline = (shape + [rng.uniform(half, size - half) for half in reach]).astype(np.float32)
        if all(cv2.intersectConvexConvex(outline, other)[0] <= 0 for other in taken):
            return outline
    return None


def _seen_from_somewhere(rng: Random, width: int, height: int) -> np.ndarray:
    """[4, 2] corners of a rectangle about the origin, turned in space and projected."""
    draw = rng.random()
    roll = rng.gauss(0, 0.07) if draw < 0.8 else rng.uniform(-0.8, 0.8) if draw < 0.96 else rng.choice((-1.57, 1.57))
    yaw, pitch = rng.triangular(-1.05, 1.05), rng.triangular(-0.6, 0.6)
    rotation = np.eye(3)
    for turn in ((0, yaw, 0), (pitch, 0, 0), (0, 0, roll)):
        rotation = cv2.Rodrigues(np.array(turn, float))[0] @ rotation
    points = box_corners(np.array((-width, -height, width, height)) / 2) @ rotation[:, :2].T
    return points[:, :2] / (1 + points[:, 2:] / (max(width, height) * rng.uniform(1.6, 5)))


def _put_up(rng: Random, layout: _Layout, outline: FloatArray, image: Image) -> Surface:
    left, top = np.maximum(np.floor(outline.min(axis=0)), 0).astype(int).tolist()
    right, bottom = np.ceil(outline.max(axis=0)).astype(int).tolist()
    wall = image[top:bottom, left:right]
    sign = Surface(np.zeros((layout.height, layout.width, 4), np.uint8))
    sign.to_scene = cv2.getPerspectiveTransform(box_corners(np.array((0, 0, layout.width, layout.height))), outline)
    tones = colours.tones_in(wall)
    is_busy = tones[1] - tones[0] > 110
    if rng.random() < (0.85 if is_busy else 0.35):
        tones = _paint_plate(rng, sign, layout.margin)
    _letter(rng, sign, layout, tones)
    layer = np.zeros((*wall.shape[:2], 4), np.uint8)
    warp(sign.pixels, sign.to_scene, left, top, layer)
    lay_over(image, layer, left, top)
    return sign


def _paint_plate(rng: Random, sign: Surface, margin: float) -> Tones:
    height, width = sign.pixels.shape[:2]
    colour = other = colours.any_colour(rng)
    if rng.random() < 0.35:
        other = colours.shifted(rng, colour, 35)
        sign.pixels[1:-1, 1:-1] = gradient(rng, colour, other, width - 2, height - 2)
        return colours.tones_of(colour, other)
    radius = round(margin * rng.uniform(0.2, 1.2)) if rng.random() < 0.35 else 0
    border = math.ceil(margin * rng.uniform(0.08, 0.3)) if rng.random() < 0.4 else 0
    sign.fill((1, 1, width - 1, height - 1), colours.any_colour(rng) if border else colour, radius)
    sign.fill((1 + border, 1 + border, width - 1 - border, height - 1 - border), colour, radius)
    return colours.tones_of(colour)


def _letter(rng: Random, sign: Surface, layout: _Layout, tones: Tones) -> None:
    first = layout.rows[0]
    ink, align = display_ink(rng, tones, first.face.cap_px), rng.choice((LEFT, CENTRE, CENTRE))
    if layout.icon_px:
        top = first.baseline - (first.face.cap_px + layout.icon_px) / 2
        clutter.icon(rng, sign, layout.margin * 0.7, top, layout.icon_px, ink.colour)
    if rng.random() < 0.04:
        clutter.pattern(rng, sign, (0, 0, layout.width, layout.height), colours.contrasting(rng, tones))
        return
    for row in layout.rows:
        if row.face is not first.face:
            ink = display_ink(rng, tones, row.face.cap_px)
        span = layout.margin + layout.icon_px, layout.width - layout.margin
        sign.write(row.text, row.face, ink, span, row.baseline, align)
