"""Street scenes: signs, plates and lettering on walls, seen from any side through a camera."""

import math
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.synthetic import camera, clutter, colours, vocabulary
from tfpipe.sources.synthetic.backgrounds import background, gradient, labelled_background
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.colours import Tones
from tfpipe.sources.synthetic.fonts import SegmentFont
from tfpipe.sources.synthetic.lettering import Face, display_face
from tfpipe.sources.synthetic.picture import Picture, SceneContext, box_corners, warp
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, RIGHT, Ink, Surface, display_ink, lay_over
from tfpipe.sources.synthetic.vocabulary import needs_shaping


class _Row(NamedTuple):
    text: str
    face: Face
    baseline: float


class _SignDesign(NamedTuple):
    width: int
    height: int
    margin: float
    letter: Callable[[Surface, Tones], None]
    """Writes on a sign of that size, whose ground has these tones."""


def draw_street(context: SceneContext) -> Picture:
    rng, size = context.rng, context.size
    image, kept = labelled_background(rng, context.photos, size, size)
    largest = size * (rng.choice((0.4, 0.15, 0.1, 0.07, 0.07, 0.05)))
    count = round(rng.randint(5, 22) * max(size / 512, 0.5)) if rng.random() < 0.97 else 0
    taken: list[FloatArray] = list(kept.quads) if kept else []
    if rng.random() < 0.3:
        # It takes no room, so that signs and bare letters come to lie on it.
        wall = _patterned(rng, round(size * rng.uniform(0.7, 1.1)), round(size * rng.uniform(0.3, 0.69)), size / 50)
        if (outline := _find_room(rng, wall, size, taken)) is not None:
            _put_up(context, wall, outline, image)
    signs = []
    for cap_px in sorted((log_uniform(rng, 10, max(largest, 20)) for _ in range(count)), reverse=True):
        (make_design,) = rng.choices(list(_DESIGN_SHARES), list(_DESIGN_SHARES.values()))
        design = make_design(context.mixed(), cap_px)
        if (outline := _find_room(rng, design, size, taken)) is not None:
            taken.append(outline)
            signs.append(_put_up(context, design, outline, image))
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        clutter.wire(rng, image, colours.muted_colour(rng))
    camera.light_unevenly(rng, image, darkest=0.6)
    if rng.random() < 0.35:
        camera.add_glare(rng, image)
    # More would blur the photo's own text past reading, and its labels would no longer hold.
    blur_px = camera.blur(rng, image, most_px=0.9 if kept else 2.2)
    camera.add_sensor_noise(rng, image)
    return Picture(image, signs, blur_px, rng.randint(35, 92), margin=0.13, kept=kept)


def _words_within(context: SceneContext, face: Face, room: float, count: int, case: vocabulary.Case) -> str:
    """What is too long for large letters is cut down to a short name."""
    text = face.drawable(case(context.phrase(count))) or face.drawable(context.script.word(context.rng))
    return face.fitting(text, room) or text[: max(int(len(text) * room / (face.width(text) + 1)) - 1, 2)].strip()


def _rows(context: SceneContext, cap_px: float) -> _SignDesign:
    rng = context.rng
    face, case = display_face(rng, context.fonts, cap_px), rng.choice(vocabulary.CASES)
    if context.script is not context.usual_script and rng.random() < 0.35:
        face = replace(face, letter_spacing=rng.uniform(0.1, 1.3))  # Chinese signs spread a name over their width.
    margin, leading = cap_px * rng.uniform(0.32, 1.1), rng.uniform(0.15, 0.9)
    icon_px = cap_px * rng.uniform(1.1, 1.8) if rng.random() < 0.2 else 0
    room = context.size * 0.95 - 2 * margin - icon_px
    rows, y = [], margin
    for _ in range(rng.choice((1, 1, 1, 2, 2, 3, 4, 6)) if cap_px < context.size / 10 else rng.choice((1, 1, 2))):
        text = _words_within(context, face, room, rng.choice((1, 1, 1, 2, 2, 3, 4)), case)
        rows.append(_Row(text, face, y + face.cap_px))
        y += face.cap_px * (1 + leading + (0 if text.isupper() else 0.15))
        if rng.random() < 0.4:
            context, case = context.mixed(), rng.choice(vocabulary.CASES)
            face = display_face(rng, context.fonts, max(cap_px * rng.uniform(0.35, 0.9), 9))
    width = math.ceil(max(row.face.width(row.text) for row in rows) + 2 * margin + icon_px) + 1
    height = math.ceil(rows[-1].baseline + margin)

    def letter(sign: Surface, tones: Tones) -> None:
        ink, align = display_ink(rng, tones, cap_px), rng.choice((LEFT, CENTRE, CENTRE))
        has_stripes = not icon_px and leading > 0.35 and rng.random() < 0.25
        if icon_px:
            clutter.emblem(rng, sign, margin * 0.7, rows[0].baseline - (cap_px + icon_px) / 2, icon_px, ink.colour)
        for row in rows:
            if has_stripes:
                ink = display_ink(rng, _paint_stripe(rng, sign, row, leading / 2), row.face.cap_px)
            elif row.face is not rows[0].face:
                ink = display_ink(rng, tones, row.face.cap_px)
            sign.write(row.text, row.face, ink, (margin + icon_px, width - margin), row.baseline, align)

    return _SignDesign(width, height, margin, letter)


def _paint_stripe(rng: Random, sign: Surface, row: _Row, margin_share: float) -> Tones:
    """A band of colour that the row's letters nearly fill."""
    colour, cap_px = colours.any_colour(rng), row.face.cap_px
    top, bottom = round(row.baseline - cap_px * (1 + margin_share)), round(row.baseline + cap_px * margin_share)
    sign.fill((1, top, sign.pixels.shape[1] - 1, bottom), colour, round(cap_px * rng.choice((0, 0.3, 0.7))))
    return colours.tones_of(colour)


def _poster(context: SceneContext, cap_px: float) -> _SignDesign:
    """A block of rows that nearly touch, each as large as fills the width, as on a package."""
    rng, cap_px = context.rng, min(max(cap_px, 14), context.size / 10)
    face, case = display_face(rng, context.fonts, cap_px), rng.choice((str.upper, str.upper, str.title))
    face = replace(face, letter_spacing=rng.uniform(-0.06, 0.03), boldness=rng.uniform(0.4, 1))
    room, margin, leading = cap_px * rng.uniform(3.5, 8), cap_px * rng.uniform(0.2, 0.7), rng.uniform(0.08, 0.3)
    rows, y = [], margin
    for _ in range(rng.randint(2, 5)):
        text = _words_within(context, face, 1.3 * room, rng.choice((1, 1, 2, 3)), case)
        fitted = face.sized(cap_px * min(room / (face.width(text) + 1), 1.5))
        rows.append(_Row(text, fitted, y + fitted.cap_px))
        y += fitted.cap_px * (1 + leading + (0 if text.isupper() else 0.15))
    width = math.ceil(room + 2 * margin)

    def letter(sign: Surface, tones: Tones) -> None:
        ink = display_ink(rng, tones, cap_px)
        for row in rows:
            ink = display_ink(rng, tones, cap_px) if rng.random() < 0.25 else ink
            sign.write(row.text, row.face, ink, (margin, width - margin), row.baseline, CENTRE)

    return _SignDesign(width, math.ceil(rows[-1].baseline + margin), margin, letter)


def _badge(context: SceneContext, cap_px: float) -> _SignDesign:
    """Words on an arc or, as on a seal, above and below an emblem."""
    rng, cap_px = context.rng, min(cap_px, context.size / 12)
    face, case, is_round = display_face(rng, context.fonts, cap_px), rng.choice(vocabulary.CASES), rng.random() < 0.45
    radius = min(cap_px * (rng.uniform(2.3, 6) if is_round else log_uniform(rng, 3, 12)), context.size * 0.4)
    upper, lower = (_words_within(context, face, 2.8 * radius, rng.randint(1, 5), case) for _ in range(2))
    half_band = cap_px * rng.uniform(0.75, 1.2)
    outer, half_turn = radius + half_band, min((face.width(upper) + cap_px) / 2 / radius, math.pi / 2)
    width = math.ceil(2 * outer * (1 if is_round else math.sin(half_turn)))
    height = width if is_round else math.ceil(outer - (radius - 1.2 * cap_px) * math.cos(half_turn))
    smiles = not is_round and rng.random() < 0.3

    def letter(sign: Surface, tones: Tones) -> None:
        centre = width / 2, height - outer if smiles else outer
        ink = inner_ink = display_ink(rng, tones, cap_px)
        if rng.random() < 0.5:
            band, thickness = colours.any_colour(rng), round(half_band * rng.uniform(1.6, 1.9))
            cv2.circle(sign.pixels, tuple(map(round, centre)), round(radius), band, thickness, cv2.LINE_AA)
            ink = display_ink(rng, colours.tones_of(band), cap_px)
        sign.write_on_arc(upper, face, ink, centre, -radius if smiles else radius)
        for ring in (outer - 0.1 * cap_px, radius - half_band):
            if rng.random() < 0.55:
                thickness = math.ceil(cap_px * rng.uniform(0.03, 0.2))
                cv2.circle(sign.pixels, tuple(map(round, centre)), round(ring), ink.colour, thickness, cv2.LINE_AA)
        if is_round:
            sign.write_on_arc(lower, face, ink, centre, -radius)
            inner = 0.7 * (radius - half_band)
            if rng.random() < 0.6:
                inner *= rng.uniform(1, 1.25)
                clutter.icon(rng, sign, outer - inner, outer - inner, 2 * inner, inner_ink.colour)
            else:
                span = outer - 1.3 * inner, outer + 1.3 * inner
                sign.write(case(context.phrase(1)), face, inner_ink, span, outer + cap_px / 2, CENTRE)

    return _SignDesign(width, height, cap_px / 2, letter)


def _stack(context: SceneContext, cap_px: float) -> _SignDesign:
    """Upright letters, each under the one before."""
    rng = context.rng
    face, margin = display_face(rng, context.fonts, cap_px), cap_px * rng.uniform(0.4, 0.8)
    word = face.drawable(context.script.word(rng).upper())
    word = word[: min(int(context.size * 0.8 / face.stacked_pitch(word)), 9)]
    if len(word) < 2 or needs_shaping(word):
        return _rows(context, cap_px)
    width = math.ceil(max(map(face.width, word)) + 2 * margin)

    def letter(sign: Surface, tones: Tones) -> None:
        sign.write_stacked(word, face, display_ink(rng, tones, cap_px), width / 2, margin + cap_px)

    return _SignDesign(
        width, math.ceil((len(word) - 1) * face.stacked_pitch(word) + cap_px + 2 * margin), margin, letter
    )


def _mark(context: SceneContext, cap_px: float) -> _SignDesign:
    """A lone letter or a short number, as on a lift's button or a speed limit. Emblems alone would teach that
    whatever stands in a ring is no text."""
    rng, cap_px = context.rng, max(cap_px, 14)
    face = display_face(rng, context.fonts, cap_px)
    lone_letter, number = context.script.word(rng)[:1].upper(), vocabulary.figure(rng, ("#", "#", "#", "##", "#0"))
    text = face.drawable(rng.choice((lone_letter, number)))
    if not text:
        return _rows(context, cap_px)
    radius = math.ceil(math.hypot(face.width(text), cap_px) * rng.uniform(0.62, 0.95))
    ring = math.ceil(radius * rng.uniform(0.05, 0.25))
    middle = radius + ring

    def letter(sign: Surface, tones: Tones) -> None:
        if rng.random() < 0.5:
            disc = colours.any_colour(rng)
            cv2.circle(sign.pixels, (middle, middle), radius, disc, cv2.FILLED, cv2.LINE_AA)
            tones = colours.tones_of(disc)
        ink = display_ink(rng, tones, cap_px)
        if rng.random() < 0.45:
            colour = rng.choice((ink.colour, colours.vivid_colour(rng)))
            cv2.circle(sign.pixels, (middle, middle), radius, colour, ring, cv2.LINE_AA)
        sign.write(text, face, ink, (0, 2 * middle), middle + cap_px / 2, CENTRE)

    return _SignDesign(2 * middle, 2 * middle, cap_px / 2, letter)


def _display(context: SceneContext, cap_px: float) -> _SignDesign:
    """A meter or a clock, in seven segments."""
    rng, cap_px = context.rng, max(cap_px, 16)
    font = SegmentFont(rng.randint(28, 40), rng.randint(4, 9), rng.randint(1, 3))
    face = Face(font, cap_px, slant=rng.choice((0, 0.1)), letter_spacing=rng.uniform(0, 0.12))
    readings, margin = [vocabulary.reading(rng) for _ in range(rng.randint(1, 3))], cap_px * rng.uniform(0.3, 1)
    width, pitch = math.ceil(max(map(face.width, readings)) + 2 * margin), cap_px * rng.uniform(1.4, 2)

    def letter(sign: Surface, tones: Tones) -> None:
        ink = Ink(colours.contrasting(rng, tones))
        for row, reading in enumerate(readings):
            sign.write(reading, face, ink, (margin, width - margin), margin + cap_px + row * pitch, RIGHT)

    return _SignDesign(width, math.ceil((len(readings) - 1) * pitch + cap_px + 2 * margin), margin, letter)


def _decoy(context: SceneContext, cap_px: float) -> _SignDesign:
    """A sign with no text on it."""
    rng, height = context.rng, math.ceil(min(cap_px * context.rng.uniform(1.2, 5), context.size / 2))
    width = height if rng.random() < 0.35 else math.ceil(min(height * rng.uniform(1.2, 6), context.size * 0.9))
    if width != height:
        return _patterned(rng, width, height, cap_px / 2)

    def letter(sign: Surface, tones: Tones) -> None:
        clutter.emblem(rng, sign, 1, 1, height - 2, colours.contrasting(rng, tones))

    return _SignDesign(width, height, cap_px / 2, letter)


def _patterned(rng: Random, width: int, height: int, margin: float) -> _SignDesign:
    """Slats, windows or a perforated sheet."""

    def letter(sign: Surface, tones: Tones) -> None:
        clutter.pattern(rng, sign, (0, 0, width, height), colours.contrasting(rng, tones))

    return _SignDesign(width, height, margin, letter)


_DESIGN_SHARES = {_rows: 38, _poster: 11, _badge: 24, _stack: 6, _mark: 8, _display: 4, _decoy: 9}


def _find_room(rng: Random, design: _SignDesign, size: int, taken: list[FloatArray]) -> FloatArray | None:
    """The sign's corners in the scene, clear of every other sign."""
    shape = _seen_from_somewhere(rng, design.width, design.height)
    reach = np.minimum(np.abs(shape).max(axis=0) * 0.85, size / 2).tolist()
    for _ in range(12):
        outline = (shape + [rng.uniform(half, size - half) for half in reach]).astype(np.float32)
        if all(cv2.intersectConvexConvex(outline, other)[0] <= 0 for other in taken):
            return outline
    return None


def _seen_from_somewhere(rng: Random, width: int, height: int) -> np.ndarray:
    """[4, 2] corners of a rectangle about the origin, turned in space and projected."""
    draw = rng.random()
    if draw < 0.66:
        roll = rng.gauss(0, 0.07)
    elif draw < 0.96:
        roll = rng.uniform(-1.7, 1.7)
    else:
        roll = rng.uniform(0, math.tau)
    yaw, pitch = rng.triangular(-1.05, 1.05), rng.triangular(-0.6, 0.6)
    rotation = np.eye(3)
    for turn in ((0, yaw, 0), (pitch, 0, 0), (0, 0, roll)):
        rotation = cv2.Rodrigues(np.array(turn, float))[0] @ rotation
    points = box_corners(np.array((-width, -height, width, height)) / 2) @ rotation[:, :2].T
    return points[:, :2] / (1 + points[:, 2:] / (max(width, height) * rng.uniform(1.6, 5)))


def _put_up(context: SceneContext, design: _SignDesign, outline: FloatArray, image: Image) -> Surface:
    rng = context.rng
    left, top = np.maximum(np.floor(outline.min(axis=0)), 0).astype(int).tolist()
    right, bottom = np.ceil(outline.max(axis=0)).astype(int).tolist()
    wall = image[top:bottom, left:right]
    sign = Surface(np.zeros((design.height, design.width, 4), np.uint8))
    sign.to_scene = cv2.getPerspectiveTransform(box_corners(np.array((0, 0, design.width, design.height))), outline)
    tones = colours.tones_in(wall)
    is_busy = tones[1] - tones[0] > 110
    if rng.random() < (0.72 if is_busy else 0.35):
        tones = _paint_plate(rng, sign, design.margin)
        if rng.random() < 0.35:
            _add_texture(sign, background(rng, context.photos, design.width, design.height), rng.uniform(0.15, 0.6))
    design.letter(sign, tones)
    layer = np.zeros((*wall.shape[:2], 4), np.uint8)
    warp(sign.pixels, sign.to_scene, left, top, layer)
    lay_over(image, layer, left, top)
    return sign


def _add_texture(sign: Surface, texture: Image, strength: float) -> None:
    """Real plates are seldom of one flat colour: they show their grain, or what is mirrored in them."""
    plate = cv2.cvtColor(sign.pixels, cv2.COLOR_RGBA2RGB)
    textured = cv2.addWeighted(plate, 1, texture, strength, -strength * sum(cv2.mean(texture)) / 3)
    cv2.copyTo(cv2.cvtColor(textured, cv2.COLOR_RGB2RGBA), (sign.pixels[..., 3] == 255).view(np.uint8), sign.pixels)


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
