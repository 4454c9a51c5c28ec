"""Paper: pages of prose, tables and receipts, scanned or photographed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tfpipe.sources.synthetic import camera, clutter, colours, words
from tfpipe.sources.synthetic.backgrounds import add_grain, background
from tfpipe.sources.synthetic.clutter import log_uniform
from tfpipe.sources.synthetic.lettering import Face, display_face, text_face
from tfpipe.sources.synthetic.stage import Picture, Stage, box_corners, warp
from tfpipe.sources.synthetic.surface import CENTRE, LEFT, RIGHT, Ink, Surface


@dataclass
class _Column:
    """A strip of paper that is filled from the top down."""

    stage: Stage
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
        clutter.rule(self.stage.rng, self.paper, (self.left, self.right), self.y, self.ink.colour)
        self.y += self.face.cap_px * 0.4 + 5

    def reserve(self, height: float, inset: float) -> tuple[int, int, int, int]:
        margin = inset * (self.right - self.left)
        box = round(self.left + margin), round(self.y), round(self.right - margin), round(self.y + height)
        self.y += height + self.face.cap_px / 2
        return box


def draw_page(stage: Stage) -> Picture:
    face = text_face(stage.rng, stage.fonts, log_uniform(stage.rng, 8, 22))
    columns = 2 if face.cap_px * 35 < stage.size and stage.rng.random() < 0.35 else 1
    blocks = [_paragraph] * 6 + [_heading, _heading, _table, _fields, _illustration, _Column.rule]
    return _capture(stage, _print(stage, face, stage.size, columns, blocks))


def draw_receipt(stage: Stage) -> Picture:
    rng = stage.rng
    fixed_width = [path for path in stage.fonts if "Mono" in path.name or "cmtt" in path.name]
    face = text_face(rng, fixed_width if rng.random() < 0.55 else stage.fonts, log_uniform(rng, 9, 28))
    face = replace(face, stretch=rng.uniform(0.62, 1.05))
    width = min(round(face.cap_px * rng.uniform(26, 40)), stage.size)
    blocks = [
        _address,
        _address,
        _fields,
        _fields,
        _fields,
        _table,
        _table,
        _heading,
        _code,
        _Column.rule,
        _Column.rule,
    ]
    return _capture(stage, _print(stage, face, width, 1, blocks))


def _print(stage: Stage, face: Face, width: int, columns: int, blocks: list[Callable[[_Column], None]]) -> Surface:
    rng = stage.rng
    paper = Surface(np.empty((stage.size, width, 3), np.uint8))
    white = colours.grey(255) if rng.random() < 0.4 else colours.shifted(rng, colours.grey(232), 20)
    paper.fill((0, 0, width, stage.size), white)
    ink = Ink(colours.shifted(rng, colours.grey(rng.triangular(0, 130, 0)), 15), dots_per_cap=rng.choice((0, 0, 0, 7)))
    margin, leading = width * rng.uniform(0.02, 0.09), rng.uniform(1.45, 2.3)
    pitch = (width - margin) / columns
    for place in range(columns):
        left = margin + place * pitch
        right = left + pitch - max(margin, 1.5 * face.cap_px)
        column = _Column(stage, paper, face, ink, leading, left, right, y=rng.uniform(4, stage.size / 10))
        while column.y < stage.size - face.cap_px:
            rng.choice(blocks)(column)
            column.y += face.cap_px * rng.choice((0, 0, 0.5, 1, 2))
    return paper


def _paragraph(column: _Column) -> None:
    rng = column.stage.rng
    count = math.ceil((column.right - column.left) / column.face.cap_px / 3)
    for _ in range(rng.randint(1, 7)):
        column.row((words.prose(rng, count), 0, 1, LEFT))
    column.row((words.prose(rng, count), 0, rng.uniform(0.3, 1), LEFT))


def _heading(column: _Column) -> None:
    rng = column.stage.rng
    face = display_face(rng, column.stage.fonts, column.face.cap_px * rng.uniform(1.1, 2.2))
    text = rng.choice(words.CASES)(words.phrase(rng, rng.randint(1, 4)))
    column.row((text, 0, 1, rng.choice((LEFT, CENTRE))), face=face)


def _address(column: _Column) -> None:
    rng = column.stage.rng
    case = rng.choice(words.CASES)
    for _ in range(rng.randint(1, 4)):
        column.row((case(words.prose(rng, rng.randint(2, 6))), 0, 1, CENTRE))


def _fields(column: _Column) -> None:
    rng = column.stage.rng
    case, colon, split = rng.choice(words.CASES), rng.choice(("", ":")), rng.uniform(0.4, 0.65)
    value, align = rng.choice(((words.price, RIGHT), (words.figure, LEFT), (words.figure, RIGHT)))
    for _ in range(rng.randint(2, 5)):
        column.row((case(words.phrase(rng, rng.randint(1, 3))) + colon, 0, split, LEFT), (value(rng), split, 1, align))


def _table(column: _Column) -> None:
    rng = column.stage.rng
    case, is_ruled = rng.choice(words.CASES), rng.random() < 0.3
    edges = np.linspace(rng.uniform(0.35, 0.5), 1, rng.randint(3, 4)).tolist()
    makers = [rng.choice((words.price, words.price, words.figure, lambda rng: str(rng.randint(1, 12)))) for _ in edges]
    top = round(column.y)
    for _ in range(rng.randint(2, 6)):
        if is_ruled:
            column.paper.fill(column.reserve(1, 0), column.ink.colour)
        figures = [(make(rng), start, end, RIGHT) for make, start, end in zip(makers, edges, edges[1:], strict=False)]
        column.row((case(words.phrase(rng, rng.randint(1, 3))), 0, edges[0], LEFT), *figures)
    for edge in edges[:-1] if is_ruled else ():
        x = round(column.left + edge * (column.right - column.left) - column.face.cap_px / 2)
        column.paper.fill((x, top, x + 1, round(column.y)), column.ink.colour)


def _code(column: _Column) -> None:
    rng = column.stage.rng
    draw, height = rng.choice(((clutter.barcode, 3), (clutter.square_code, 6)))
    draw(rng, column.paper, column.reserve(height * column.face.cap_px, rng.uniform(0.1, 0.35)), column.ink.colour)


def _illustration(column: _Column) -> None:
    stage = column.stage
    area = column.paper.region(column.reserve(stage.size * stage.rng.uniform(0.1, 0.3), stage.rng.uniform(0, 0.25)))
    if area.size:
        area[:] = background(stage.rng, stage.photos, area.shape[1], area.shape[0])


def _wear(stage: Stage, paper: Surface) -> None:
    """Fades the print in upright streaks, as a tired thermal head does."""
    height, width = paper.pixels.shape[:2]
    streaks = np.array([[stage.rng.random() ** 4 * 170 for _ in range(width // 3)]], np.uint8)
    red, green, blue = paper.pixels[0, 0].tolist()
    paper.paint(cv2.resize(streaks, (width, height)), 0, 0, (red, green, blue, 255))


def _capture(stage: Stage, paper: Surface) -> Picture:
    rng, size = stage.rng, stage.size
    is_photo = rng.random() < 0.35
    for _ in range(rng.choice((0, 0, 0, 1, 2))):
        clutter.wire(rng, paper.pixels, colours.any_colour(rng))
    if rng.random() < 0.25:
        _wear(stage, paper)
    if rng.random() < 0.6:
        add_grain(rng, paper.pixels, rng.uniform(1, 7), log_uniform(rng, 2, 80))
    height, width = paper.pixels.shape[:2]
    flat = box_corners(np.array((0, 0, width, height)))
    degrees = rng.gauss(0, 5) if is_photo else rng.choice((0, rng.gauss(0, 1.2)))
    seen = cv2.transform(flat[None], cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1))[0]
    seen += (rng.randint(0, size - width), 0)
    if is_photo:
        seen += np.array([rng.uniform(-0.06, 0.06) * width for _ in range(8)]).reshape(4, 2)
        image = background(rng, stage.photos, size, size)
    else:
        image = np.full((size, size, 3), rng.choice((255, 255, 235, 20)), np.uint8)
    paper.to_scene = cv2.getPerspectiveTransform(flat, seen)
    warp(paper.pixels, paper.to_scene, 0, 0, image)
    if is_photo:
        camera.light_unevenly(rng, image, darkest=0.6)
    blur_px = camera.blur(rng, image, most_px=1.1 if is_photo else 0.7)
    if is_photo or rng.random() < 0.4:
        camera.add_sensor_noise(rng, image)
    return Picture(image, [paper], blur_px, rng.randint(40, 92))
