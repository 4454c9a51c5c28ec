"""Paper: pages of prose, forms and receipts, scanned, faxed or photographed."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tfpipe.sources.synthetic import camera, clutter, colours, vocabulary
from tfpipe.sources.synthetic.backgrounds import add_grain, background
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.fonts import load_font
from tfpipe.sources.synthetic.lettering import Face, display_face, text_face
from tfpipe.sources.synthetic.picture import Picture, SceneContext, box_corners, warp
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, RIGHT, Ink, Surface


@dataclass
class TextColumn:
    """A strip of paper that is filled from the top down."""

    context: SceneContext
    paper: Surface
    face: Face
    ink: Ink
    leading: float
    left: float
    right: float
    y: float

    def row(self, *cells: tuple[str, float, float, float], face: Face | None = None) -> None:
        """Each cell is its text, the shares of the width where it starts and ends, and its alignment."""
        face, width = face or self.face, self.right - self.left
        if self.y + 1.35 * face.cap_px < self.paper.pixels.shape[0]:
            for text, start, end, align in cells:
                span = self.left + start * width, self.left + end * width - (face.cap_px if end < 1 else 0)
                self.paper.write(text, face, self.ink, span, self.y + face.cap_px, align)
        self.y += face.cap_px * self.leading

    def rule(self) -> None:
        clutter.rule(self.context.rng, self.paper, (self.left, self.right), self.y, self.ink.colour)
        self.y += self.face.cap_px * 0.4 + 5

    def reserve(self, height: float, inset: float) -> tuple[int, int, int, int]:
        margin = inset * (self.right - self.left)
        box = round(self.left + margin), round(self.y), round(self.right - margin), round(self.y + height)
        self.y += height + self.face.cap_px / 2
        return box


def paragraph(column: TextColumn) -> None:
    rng = column.context.rng
    count = math.ceil((column.right - column.left) / column.face.cap_px / 3)
    for _ in range(rng.randint(1, 7)):
        column.row((column.context.prose(count), 0, 1, LEFT))
    column.row((column.context.prose(count), 0, rng.uniform(0.3, 1), LEFT))


def heading(column: TextColumn) -> None:
    rng = column.context.rng
    face = display_face(rng, column.context.fonts, column.face.cap_px * rng.uniform(1, 2))
    text = rng.choice(vocabulary.CASES)(column.context.phrase(rng.randint(1, 4)))
    align, below = rng.choice((LEFT, CENTRE)), column.y + face.cap_px * rng.uniform(1, 1.25)
    text = face.fitting(text, column.right - column.left)
    if text and rng.random() < 0.3:
        start = column.left + align * (column.right - column.left - face.width(text))
        clutter.rule(rng, column.paper, (start, start + face.width(text)), below, column.ink.colour)
    column.row((text, 0, 1, align), face=face)


def address(column: TextColumn) -> None:
    rng = column.context.rng
    case = rng.choice(vocabulary.CASES)
    for _ in range(rng.randint(1, 4)):
        column.row((case(column.context.prose(rng.randint(2, 6))), 0, 1, CENTRE))


def fields(column: TextColumn) -> None:
    rng = column.context.rng
    case, colon, split = rng.choice(vocabulary.CASES), rng.choice(("", ":")), rng.uniform(0.4, 0.65)
    value, align = rng.choice(((vocabulary.price, RIGHT), (vocabulary.figure, LEFT), (vocabulary.figure, RIGHT)))
    for _ in range(rng.randint(2, 5)):
        name = case(column.context.phrase(rng.randint(1, 3))) + colon
        column.row((name, 0, split, LEFT), (value(rng), split, 1, align))


def table(column: TextColumn) -> None:
    rng = column.context.rng
    case, is_ruled = rng.choice(vocabulary.CASES), rng.random() < 0.3
    edges = np.linspace(rng.uniform(0.35, 0.5), 1, rng.randint(3, 4)).tolist()
    makers = [rng.choice((vocabulary.price, vocabulary.price, vocabulary.figure, vocabulary.digit)) for _ in edges]
    top = round(column.y)
    for _ in range(rng.randint(2, 6)):
        if is_ruled:
            column.paper.fill(column.reserve(1, 0), column.ink.colour)
        figures = [(make(rng), start, end, RIGHT) for make, start, end in zip(makers, edges, edges[1:], strict=False)]
        column.row((case(column.context.phrase(rng.randint(1, 3))), 0, edges[0], LEFT), *figures)
    for edge in edges[:-1] if is_ruled else ():
        x = round(column.left + edge * (column.right - column.left) - column.face.cap_px / 2)
        column.paper.fill((x, top, x + 1, round(column.y)), column.ink.colour)


def code(column: TextColumn) -> None:
    rng = column.context.rng
    draw, height = rng.choice(((clutter.barcode, 3), (clutter.square_code, 6)))
    draw(rng, column.paper, column.reserve(height * column.face.cap_px, rng.uniform(0.1, 0.35)), column.ink.colour)


def illustration(column: TextColumn) -> None:
    context = column.context
    height, inset = context.size * context.rng.uniform(0.1, 0.3), context.rng.uniform(0, 0.25)
    area = column.paper.region(column.reserve(height, inset))
    if area.size:
        area[:] = background(context.rng, context.photos, area.shape[1], area.shape[0])


def blanks(column: TextColumn) -> None:
    """Labels, each with a rule that is filled in by typewriter or by hand, and seldom neatly."""
    context, rng, face = column.context, column.context.rng, column.face
    case, colon, cap_px = rng.choice(vocabulary.CASES), rng.choice(("", ":", ":")), face.cap_px
    filler = (display_face if rng.random() < 0.3 else text_face)(rng, context.fonts, cap_px * rng.uniform(0.95, 1.35))
    edges = np.linspace(column.left, column.right, rng.choice((2, 2, 3))).tolist()
    for _ in range(rng.randint(1, 5)):
        baseline = column.reserve(cap_px * rng.uniform(1.4, 2.4), 0)[3] - 0.3 * cap_px
        for left, right in itertools.pairwise(edges):
            label = case(context.phrase(rng.randint(1, 3))) + colon
            start = left + column.paper.write(label, face, column.ink, (left, right - 4 * cap_px), baseline, LEFT)
            clutter.rule(rng, column.paper, (start + cap_px / 2, right - cap_px), baseline + 1, column.ink.colour)
            if rng.random() < 0.7:
                span = start + cap_px * rng.uniform(1, 4), right - cap_px
                height = baseline + cap_px * rng.uniform(-0.35, 0.3)
                column.paper.write(context.prose(rng.randint(1, 4)), filler, column.ink, span, height, LEFT)


def grid(column: TextColumn) -> None:
    """Ruled cells, some empty and many with a lone digit. Text may touch the rules."""
    context, rng, cap_px = column.context, column.context.rng, column.face.cap_px
    pitch, thickness, filled = cap_px * rng.uniform(1.6, 3.2), rng.choice((1, 1, 2)), rng.uniform(0.3, 1)
    is_square, rows = rng.random() < 0.3, rng.randint(2, 7)
    left, top, right, _ = column.reserve(rows * pitch, 0)
    edges = [float(left)]
    while (edge := edges[-1] + (pitch if is_square else cap_px * rng.uniform(2.5, 12))) <= right:
        edges.append(edge)
    for start, end in itertools.pairwise(edges):
        makers = (
            vocabulary.digit,
            vocabulary.price,
            vocabulary.figure,
            context.script.word,
            lambda _: context.phrase(3).title(),
        )
        make, align = (
            (vocabulary.digit, CENTRE) if is_square else (rng.choice(makers), rng.choice((LEFT, CENTRE, RIGHT)))
        )
        drop = (pitch + cap_px) / 2 + (0 if is_square else (pitch - cap_px) * rng.uniform(-0.3, 0.5))
        for y in (top + pitch * np.arange(rows)).tolist():
            corners = (round(start), round(y)), (round(end), round(y + pitch))
            cv2.rectangle(column.paper.pixels, *corners, column.ink.colour, thickness)
            if rng.random() < filled:
                column.paper.write(make(rng), column.face, column.ink, (start + 3, end - 2), y + drop, align)


def checkboxes(column: TextColumn) -> None:
    context, rng, cap_px = column.context, column.context.rng, column.face.cap_px
    case, side = rng.choice(vocabulary.CASES), round(cap_px * rng.uniform(0.9, 1.5))
    for _ in range(rng.randint(1, 3)):
        x, baseline = column.left, column.reserve(1.5 * cap_px, 0)[3]
        while x + 6 * cap_px < column.right:
            cv2.rectangle(
                column.paper.pixels, (round(x), baseline - side), (round(x) + side, baseline), column.ink.colour
            )
            span = x + side + 0.7 * cap_px, column.right
            label = case(context.phrase(rng.randint(1, 2)))
            width = column.paper.write(label, column.face, column.ink, span, baseline, LEFT)
            x = span[0] + width + cap_px * rng.uniform(1, 5)


def contents(column: TextColumn) -> None:
    """Dots lead from each entry to its number."""
    rng, face = column.context.rng, column.face
    period, end = round(face.cap_px * rng.uniform(0.4, 1.4)) + 1, column.right - 3 * face.cap_px
    for _ in range(rng.randint(2, 4)):
        entry = face.fitting(column.context.prose(rng.randint(1, 5)), (column.right - column.left) * 0.7)
        baseline = round(column.y + face.cap_px)
        for x in range(round(column.left + face.width(entry)) + period, round(end), period):
            column.paper.fill((x, baseline - 2, x + 2, baseline), column.ink.colour)
        column.row((entry, 0, 1, LEFT), (str(rng.randint(1, 40)), 0, 1, RIGHT))


_MARGIN = 0.17
# How often each block is printed on each kind of paper.
_Shares = Mapping[Callable[[TextColumn], None], int]
_PAGE: _Shares = {
    paragraph: 12,
    heading: 4,
    table: 2,
    fields: 1,
    contents: 1,
    illustration: 2,
    TextColumn.rule: 2,
}
_FORM: _Shares = {
    blanks: 6,
    grid: 5,
    checkboxes: 2,
    heading: 3,
    paragraph: 3,
    fields: 1,
    address: 1,
    TextColumn.rule: 1,
}
_RECEIPT: _Shares = {
    address: 2,
    fields: 3,
    table: 2,
    heading: 1,
    code: 1,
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
