"""Paper: pages of prose, forms and receipts, scanned, faxed or photographed."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import cv2
import numpy as np

from tfpipe.sources.synthetic import blocks, camera, clutter, colours
from tfpipe.sources.synthetic.backgrounds import add_grain, background
from tfpipe.sources.synthetic.blocks import TextColumn
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.fonts import load_font
from tfpipe.sources.synthetic.lettering import Face, text_face
from tfpipe.sources.synthetic.stage import Picture, SceneContext, box_corners, warp
from tfpipe.sources.synthetic.surface import Ink, Surface

_MARGIN = 0.17
_Shares = Mapping[Callable[[TextColumn], None], int]
_PAGE: _Shares = {
    blocks.paragraph: 12,
    blocks.heading: 4,
    blocks.table: 2,
    blocks.fields: 1,
    blocks.contents: 1,
    blocks.illustration: 2,
    TextColumn.rule: 2,
}
_FORM: _Shares = {
    blocks.blanks: 6,
    blocks.grid: 5,
    blocks.checkboxes: 2,
    blocks.heading: 3,
    blocks.paragraph: 3,
    blocks.fields: 1,
    blocks.address: 1,
    TextColumn.rule: 1,
}
_RECEIPT: _Shares = {
    blocks.address: 2,
    blocks.fields: 3,
    blocks.table: 2,
    blocks.heading: 1,
    blocks.code: 1,
    TextColumn.rule: 2,
}


def draw_page(context: SceneContext) -> Picture:
    face = text_face(context.rng, context.fonts, log_uniform(context.rng, 7, 24))
    columns = 2 if face.cap_px * 35 < context.size and context.rng.random() < 0.35 else 1
    return _capture(context, _print(context, face, context.size, columns, _PAGE), face, faxed_share=0.2)


def draw_form(context: SceneContext) -> Picture:
    rng = context.rng
    face = _typewriter_or_other(context, log_uniform(rng, 6.5, 13) if rng.random() < 0.75 else rng.uniform(13, 28))
    paper = _print(context, face, context.size, 1, _FORM)
    if rng.random() < 0.2:
        for y in range(rng.randrange(context.size // 2), context.size, context.size // 2):
            cv2.circle(paper.pixels, (0, y), round(face.cap_px * 1.3), (0, 0, 0), cv2.FILLED)
    return _capture(context, paper, face, faxed_share=0.65)


def draw_receipt(context: SceneContext) -> Picture:
    rng = context.rng
    face = replace(_typewriter_or_other(context, log_uniform(rng, 9, 36)), stretch=rng.uniform(0.62, 1.05))
    width = min(round(face.cap_px * rng.uniform(26, 40)), context.size)
    dots_per_cap = rng.randint(6, 9) if rng.random() < 0.4 else 0
    return _capture(context, _print(context, face, width, 1, _RECEIPT, dots_per_cap), face, faxed_share=0.05)


def _typewriter_or_other(context: SceneContext, cap_px: float) -> Face:
    fixed_width = [path for path in context.fonts if load_font(path).is_fixed_width]
    return text_face(context.rng, fixed_width if fixed_width and context.rng.random() < 0.5 else context.fonts, cap_px)


def _print(
    context: SceneContext, face: Face, width: int, columns: int, shares: _Shares, dots_per_cap: int = 0
) -> Surface:
    rng = context.rng
    paper = Surface(np.empty((context.size, width, 3), np.uint8))
    white = colours.grey(255) if rng.random() < 0.4 else colours.shifted(rng, colours.grey(232), 20)
    paper.fill((0, 0, width, context.size), white)
    ink = Ink(colours.shifted(rng, colours.grey(rng.triangular(0, 130, 0)), 15), dots_per_cap=dots_per_cap)
    margin, leading = width * rng.uniform(0.02, 0.09), rng.uniform(1.4, 2.2)
    pitch = (width - margin) / columns
    for place in range(columns):
        left = margin + place * pitch
        right = left + pitch - max(margin, 1.5 * face.cap_px)
        column = TextColumn(context, paper, face, ink, leading, left, right, y=rng.uniform(4, context.size / 10))
        while column.y < context.size - face.cap_px:
            rng.choices(list(shares), list(shares.values()))[0](column)
            column.y += face.cap_px * rng.choice((0, 0, 0.5, 1, 2))
    return paper


def _wear(context: SceneContext, paper: Surface) -> None:
    """Fades the print in upright streaks, as a tired thermal head does."""
    height, width = paper.pixels.shape[:2]
    streaks = np.array([[context.rng.random() ** 4 * 170 for _ in range(width // 3)]], np.uint8)
    red, green, blue = paper.pixels[0, 0].tolist()
    paper.paint(cv2.resize(streaks, (width, height)), 0, 0, (red, green, blue, 255))


def _capture(context: SceneContext, paper: Surface, face: Face, faxed_share: float) -> Picture:
    rng, size = context.rng, context.size
    is_faxed = rng.random() < faxed_share
    is_photo = not is_faxed and rng.random() < 0.35
    for _ in range(rng.choice((0, 0, 0, 1, 2))):
        clutter.wire(rng, paper.pixels, colours.any_colour(rng))
    if not is_faxed and rng.random() < 0.25:
        _wear(context, paper)
    if rng.random() < 0.6:
        add_grain(rng, paper.pixels, rng.uniform(1, 7), log_uniform(rng, 2, 80))
    height, width = paper.pixels.shape[:2]
    flat = box_corners(np.array((0, 0, width, height)))
    degrees = rng.gauss(0, 5) if is_photo else rng.choice((0, rng.gauss(0, 1.2)))
    if rng.random() < 0.15:
        degrees += rng.choice((90, 180, 270, rng.uniform(0, 360), rng.uniform(0, 360)))
    seen = cv2.transform(flat[None], cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1))[0]
    seen += (rng.randint(0, size - width), 0)
    if is_photo:
        seen += np.array([rng.uniform(-0.06, 0.06) * width for _ in range(8)]).reshape(4, 2)
        image = background(rng, context.photos, size, size)
    else:
        image = np.full((size, size, 3), rng.choice((255, 255, 235, 20)), np.uint8)
    paper.to_scene = cv2.getPerspectiveTransform(flat, seen)
    warp(paper.pixels, paper.to_scene, 0, 0, image)
    if is_faxed:
        camera.fax(rng, image, face.cap_px)
        return Picture(image, [paper], 0, rng.randint(75, 95), _MARGIN)
    if is_photo:
        camera.light_unevenly(rng, image, darkest=0.6)
    blur_px = camera.blur(rng, image, most_px=1.1 if is_photo else 0.7)
    if is_photo or rng.random() < 0.4:
        camera.add_sensor_noise(rng, image)
    return Picture(image, [paper], blur_px, rng.randint(40, 92), _MARGIN)
