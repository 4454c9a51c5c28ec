"""Things with the strokes and rhythm of text that are not text. They teach a detector what to leave alone."""

import math
from random import Random

import cv2
import numpy as np

from tfpipe.east.types import Image
from tfpipe.sources.synthetic.colours import Colour
from tfpipe.sources.synthetic.fonts import icons
from tfpipe.sources.synthetic.surface import Box, Surface


def log_uniform(rng: Random, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def icon(rng: Random, surface: Surface, x: float, y: float, side: float, colour: Colour) -> None:
    pixels = max(round(side), 2)
    mask = cv2.resize(rng.choice(icons()), (pixels, pixels), interpolation=cv2.INTER_AREA)
    surface.paint(mask, round(x), round(y), colour)


def emblem(rng: Random, surface: Surface, x: float, y: float, side: float, colour: Colour) -> None:
    """An icon as a firm's mark: bare, in a ring, or cut out of a disc."""
    pixels, style = max(round(side), 4), rng.randrange(3)
    mask, inset = np.zeros((pixels, pixels), np.uint8), pixels // 7 if style else 0
    inner = mask[inset : pixels - inset, inset : pixels - inset]
    if style:
        thickness = math.ceil(pixels * rng.uniform(0.03, 0.08))
        radius = max(pixels // 2 - thickness, 1)
        cv2.circle(mask, (pixels // 2,) * 2, radius, 255, thickness if style == 1 else cv2.FILLED, cv2.LINE_AA)
    inner ^= np.asarray(cv2.resize(rng.choice(icons()), inner.shape, interpolation=cv2.INTER_AREA), np.uint8)
    surface.paint(mask, round(x), round(y), colour)


def barcode(rng: Random, surface: Surface, box: Box, colour: Colour) -> None:
    _random_cells(rng, surface, box, (1, (box[2] - box[0]) // rng.randint(2, 4) + 1), colour)


def square_code(rng: Random, surface: Surface, box: Box, colour: Colour) -> None:
    side, cells = min(box[2] - box[0], box[3] - box[1]), rng.randint(17, 29)
    _random_cells(rng, surface, (box[0], box[1], box[0] + side, box[1] + side), (cells, cells), colour)


def rule(rng: Random, surface: Surface, span: tuple[float, float], y: float, colour: Colour) -> None:
    """A solid, dashed or doubled line across a page."""
    mask = np.full((rng.choice((1, 1, 2, 4)), max(round(span[1] - span[0]), 1)), 255, np.uint8)
    mask[1:-1] = 0
    if rng.random() < 0.5:
        period = rng.randint(4, 12)
        mask[:, np.arange(mask.shape[1]) % period >= period * 0.65] = 0
    surface.paint(mask, round(span[0]), round(y), colour)


def wire(rng: Random, image: Image, colour: Colour) -> None:
    """A cable, a crease or the stroke of a pen, too thin to hide the text that it crosses."""
    size = len(image)
    centre = rng.randrange(size), rng.randrange(size)
    axes = round(size * log_uniform(rng, 0.05, 2)), round(size * log_uniform(rng, 0.03, 0.4))
    cv2.ellipse(image, centre, axes, rng.uniform(0, 180), 0, rng.uniform(120, 360), colour, 1, cv2.LINE_AA)


def pattern(rng: Random, surface: Surface, box: Box, colour: Colour) -> None:
    """Windows, bricks, railings, slats, lamps, icons or twigs, filling `box`."""
    width, height = box[2] - box[0], box[3] - box[1]
    if min(width, height) < 4:
        return
    cell_width = round(log_uniform(rng, 5, 48))
    cell_height = max(round(cell_width * log_uniform(rng, 0.4, 3)), 4)
    cell = np.zeros((cell_height, cell_width), np.uint8)
    thickness = rng.randint(1, max(cell_width // 5, 1))
    match rng.randrange(12):
        case 0:
            cell[thickness:, thickness:] = 255
        case 1:
            cell[:, :thickness] = 255
        case 2:
            cell[:thickness] = cell[:, :thickness] = 255
            cell = np.vstack([cell, np.roll(cell, cell_width // 2, axis=1)])
        case 3:
            centre, radius = (cell_width // 2, cell_height // 2), min(cell.shape) // rng.randint(3, 4)
            cv2.circle(cell, centre, radius, 255, rng.choice((cv2.FILLED, thickness)), cv2.LINE_AA)
        case 4:
            corners = np.array([(0, 0), (cell_width // 2, cell_height - 1), (cell_width, 0)])
            cv2.polylines(cell, [corners], False, 255, thickness, cv2.LINE_AA)
        case 5:
            side = min(height, 2 * cell_width + 6)
            for x in range(box[0], box[2] - side + 1, round(side * rng.uniform(1, 1.6))):
                icon(rng, surface, x, box[1], side, colour)
            return
        case 6 | 7 | 8:
            # Slots or perforations in rows that stand apart, as lines of small print do.
            across = max(round(cell_width * rng.uniform(0.3, 0.8)), 3)
            cell = np.zeros((round(cell_height * rng.uniform(1, 1.8)), across), np.uint8)
            axes = round(across * rng.uniform(0.1, 0.35)), round(cell_height * rng.uniform(0.1, 0.4))
            cv2.ellipse(cell, (across // 2, len(cell) // 2), axes, rng.gauss(0, 15), 0, 360, 255, -1, cv2.LINE_AA)
        case 9:
            cell[: round(cell_height * rng.uniform(0.35, 0.7)), : round(cell_width * rng.uniform(0.35, 0.75))] = 255
        case 10:
            cell = np.zeros((cell_width // 2 + 3, width), np.uint8)
            cell[: round(len(cell) * rng.uniform(0.2, 0.6))] = 255
        case _:
            cell = _twigs(rng, width, height)
    tiled = np.tile(cell, (math.ceil(height / cell.shape[0]), math.ceil(width / cell.shape[1])))
    surface.paint(np.ascontiguousarray(tiled[:height, :width]), box[0], box[1], colour)


def _twigs(rng: Random, width: int, height: int) -> np.ndarray:
    generator = np.random.default_rng(rng.getrandbits(64))
    count = rng.randint(4, 30)
    turns = generator.normal(0, 0.7, (count, 6)).cumsum(axis=1) + generator.uniform(0, 2 * np.pi, (count, 1))
    steps = np.stack([np.cos(turns), np.sin(turns)], axis=-1) * rng.uniform(3, 14)
    points = steps.cumsum(axis=1) + generator.uniform(0, (width, height), (count, 1, 2))
    return cv2.polylines(
        np.zeros((height, width), np.uint8), list(points.astype(np.int32)), False, 255, rng.randint(1, 3)
    )


def _random_cells(rng: Random, surface: Surface, box: Box, shape: tuple[int, int], colour: Colour) -> None:
    if box[2] > box[0] and box[3] > box[1]:
        cells = (np.frombuffer(rng.randbytes(shape[0] * shape[1]), np.uint8).reshape(shape) >> 7) * np.uint8(255)
        mask = cv2.resize(cells, (box[2] - box[0], box[3] - box[1]), interpolation=cv2.INTER_NEAREST)
        surface.paint(mask, box[0], box[1], colour)
