"""Things born on a screen: banners, adverts, web pages and applications."""

import math
from collections.abc import Iterator
from random import Random

import numpy as np

from tfpipe.sources.synthetic import camera, clutter, colours, vocabulary
from tfpipe.sources.synthetic.backgrounds import background, gradient
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.colours import Colour, Tones
from tfpipe.sources.synthetic.lettering import display_face, text_face
from tfpipe.sources.synthetic.picture import Picture, SceneContext
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, RIGHT, Box, Ink, Surface, display_ink

_SMALLEST_PX = 6


def draw_graphic(context: SceneContext) -> Picture:
    rng, size = context.rng, context.size
    screen = Surface(np.empty((size, size, 3), np.uint8))
    base = rng.choice((colours.grey(255), colours.grey(245), colours.grey(30), colours.any_colour(rng)))
    screen.fill((0, 0, size, size), base)
    gutter = rng.choice((0, 0, 1, 4, 8))
    for left, top, right, bottom in _panels(rng, (0, 0, size, size), rng.randint(0, 4)):
        tones = _paint_panel(context, screen, (left + gutter, top + gutter, right - gutter, bottom - gutter), base)
        inset = gutter + rng.randint(1, 18)
        box = left + inset, top + inset, right - inset, bottom - inset
        if min(box[2] - box[0], box[3] - box[1]) >= 14:
            is_plain = tones[1] - tones[0] < 60
            fill = (
                rng.choice((_advert, _advert, _advert, _article, _list, _buttons, _ornament)) if is_plain else _advert
            )
            fill(context.mixed(), screen, box, tones)
    # Pictures on the web have often been resized.
    blur_px = camera.blur(rng, screen.pixels, most_px=0.65) if rng.random() < 0.35 else 0
    return Picture(screen.pixels, [screen], blur_px, rng.choice((95, rng.randint(35, 90))))


def _panels(rng: Random, box: Box, depth: int) -> Iterator[Box]:
    left, top, right, bottom = box
    if depth and right - left > 300 and rng.random() < 0.35:
        cut = left + round((right - left) * rng.uniform(0.3, 0.7))
        halves = (left, top, cut, bottom), (cut, top, right, bottom)
    elif depth and bottom - top > 110:
        cut = top + rng.randint(44, bottom - top - 44)
        halves = (left, top, right, cut), (left, cut, right, bottom)
    else:
        yield box
        return
    for half in halves:
        yield from _panels(rng, half, depth - 1)


def _paint_panel(context: SceneContext, screen: Surface, box: Box, base: Colour) -> Tones:
    rng, area = context.rng, screen.region(box)
    height, width = area.shape[:2]
    draw, colour = rng.random(), colours.any_colour(rng)
    if draw < 0.15:
        area[:] = background(rng, context.photos, width, height)
        return colours.tones_in(area)
    if draw < 0.4:
        other = colours.shifted(rng, colour, 60)
        area[:] = gradient(rng, colour, other, width, height)[..., :3]
        if draw < 0.22:
            clutter.pattern(rng, screen, box, other)
        return colours.tones_of(colour, other)
    if draw < 0.65:
        colour = rng.choice((base, colours.shifted(rng, base, 18)))
    screen.fill(box, colour)
    return colours.tones_of(colour)


def _advert(context: SceneContext, screen: Surface, box: Box, tones: Tones) -> None:
    rng = context.rng
    left, y, right, bottom = map(float, box)
    if right - left > 1.8 * (bottom - y) and rng.random() < 0.35:
        clutter.emblem(rng, screen, left, y, bottom - y, colours.contrasting(rng, tones))
        left += (bottom - y) * 1.05
    elif bottom - y > 90 and rng.random() < 0.25:
        side = min(bottom - y, right - left) * rng.uniform(0.3, 0.55)
        clutter.emblem(rng, screen, rng.uniform(left, right - side), y, side, colours.contrasting(rng, tones))
        y += side * 1.05
    align = rng.choice((LEFT, LEFT, CENTRE, CENTRE, RIGHT))
    largest = min((bottom - y) / 1.35, rng.choice((12, 18, 30, 60, 200)))
    while (room := (bottom - y) / 1.35) >= _SMALLEST_PX:
        face = display_face(rng, context.fonts, min(log_uniform(rng, max(largest / 6, _SMALLEST_PX), largest), room))
        text = rng.choice(vocabulary.CASES)(context.phrase(rng.randint(1, 5)))
        if (first_width := face.width(text.split()[0])) > right - left:
            face = face.sized(max(face.cap_px * (right - left) / first_width * 0.98, _SMALLEST_PX))
        ink = display_ink(rng, tones, face.cap_px)
        screen.write(text, face, ink, (left, right), y + face.cap_px * 1.05, align)
        y += face.cap_px * rng.uniform(1.1 if text.isupper() else 1.35, 1.8) + rng.choice((1, 1, 2, 10, 30))
        largest = min(largest, max(face.cap_px * 1.5, 30))


def _article(context: SceneContext, screen: Surface, box: Box, tones: Tones) -> None:
    rng = context.rng
    body, ink = text_face(rng, context.fonts, log_uniform(rng, _SMALLEST_PX, 18)), Ink(colours.contrasting(rng, tones))
    y, leading = float(box[1]), rng.uniform(1.45, 2.3)
    while y + 1.3 * body.cap_px < box[3]:
        text, y = context.prose(math.ceil((box[2] - box[0]) / body.cap_px / 3)), y + body.cap_px
        if rng.random() < 0.2:
            link = Ink(colours.contrasting(rng, tones))
            width = screen.write(text, body, link, (box[0], rng.randint(box[0], box[2])), y, LEFT)
            if width and rng.random() < 0.5:
                screen.fill((box[0], round(y) + 2, box[0] + round(width), round(y) + 3), link.colour)
        else:
            screen.write(text, body, ink, (box[0], box[2]), y, LEFT)
        y += body.cap_px * (leading - 1 + rng.choice((0, 0, 0, 0, 1.2)))


def _list(context: SceneContext, screen: Surface, box: Box, tones: Tones) -> None:
    rng = context.rng
    face, ink = text_face(rng, context.fonts, log_uniform(rng, 7, 22)), Ink(colours.contrasting(rng, tones))
    cap, pitch, is_ruled = face.cap_px, face.cap_px * rng.uniform(2, 3.4), rng.random() < 0.4
    split = box[0] + (box[2] - box[0]) * 0.7
    for y in np.arange(box[1] + 1.3 * cap, box[3] - 0.4 * cap, pitch).tolist():
        clutter.icon(rng, screen, box[0], y - 1.3 * cap, 1.6 * cap, ink.colour)
        label = context.phrase(rng.randint(1, 4)).capitalize()
        screen.write(label, face, ink, (box[0] + 2.2 * cap, split - cap), y, LEFT)
        if rng.random() < 0.5:
            screen.write(vocabulary.figure(rng), face, ink, (split, box[2]), y, RIGHT)
        if is_ruled and (below := round(y + (pitch - cap) / 2)) < box[3]:
            screen.fill((box[0], below, box[2], below + 1), colours.grey(sum(tones) / 4 + 64))


def _buttons(context: SceneContext, screen: Surface, box: Box, tones: Tones) -> None:
    rng = context.rng
    face, case = text_face(rng, context.fonts, log_uniform(rng, 7, 24)), rng.choice(vocabulary.CASES)
    height, radius = round(face.cap_px * rng.uniform(2, 3)), rng.choice((0, 4, 8, 40))
    for top in range(box[1], box[3] - height + 1, round(height * rng.uniform(1.2, 2.2))):
        left, colour = box[0], rng.choice((None, colours.any_colour(rng)))
        ink = Ink(colours.contrasting(rng, colours.tones_of(colour) if colour else tones))
        while True:
            text = case(context.phrase(rng.choice((1, 1, 2))))
            right = left + round(face.width(text) + 2 * face.cap_px)
            if right > box[2]:
                break
            if colour:
                screen.fill((left, top, right, top + height), colour, radius)
            screen.write(text, face, ink, (left, right), top + (height + face.cap_px) / 2, CENTRE)
            left = right + rng.randint(2, 14)


def _ornament(context: SceneContext, screen: Surface, box: Box, tones: Tones) -> None:
    draw = context.rng.choice((clutter.pattern, clutter.pattern, clutter.square_code, clutter.barcode))
    draw(context.rng, screen, box, colours.contrasting(context.rng, tones))
