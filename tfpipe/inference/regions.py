"""The rectangles of an image that are worth the network's time at one scale."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.scaling import averaged
from tfpipe.east.types import SIZE_MULTIPLE, Image, Quads

_BLOCK_PX = 16
"""Regions are made of blocks of this side, in the pixels that the network sees."""
_FLAT_LEVELS = 2
_FLAT_MARGIN_BLOCKS = 3
_BOX_MARGIN_PX = 20
_SAMPLE_SHARE, _SAMPLE_SIDES_PX = 0.1, (256, 448)
_PAPER_LEVELS, _PAPER_SHARE = 12, 0.55
_THUMBNAIL_PX = 256


class Region(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def detailed_regions(image: Image, scale: float) -> list[Region]:
    """All of the image but its stretches of one flat colour."""
    block = _BLOCK_PX / scale
    rows, columns = _grid_shape(image, block)
    # Four samples to a block's side still show the thinnest stroke, as a change in their mean.
    small = averaged(image, 4 * rows, 4 * columns)
    edges = cv2.morphologyEx(small, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > _FLAT_LEVELS
    blocks = edges.view(np.uint8).reshape(rows, 4, -1).max(axis=1).reshape(rows, columns, -1).max(axis=2)
    return _rectangles(cv2.dilate(blocks, np.ones((2 * _FLAT_MARGIN_BLOCKS + 1,) * 2, np.uint8)), block, image)


def sample_of_page(image: Image) -> Region | None:
    """The busiest small part of a page or a screen, which is mostly of one tone. None for a photo or a small image."""
    height, width = image.shape[:2]
    side = min(math.sqrt(_SAMPLE_SHARE * height * width), _SAMPLE_SIDES_PX[1])
    if not _SAMPLE_SIDES_PX[0] <= side <= min(height, width):
        return None
    step = math.ceil(math.sqrt(height * width) / _THUMBNAIL_PX)
    tones = np.ascontiguousarray(image[::step, ::step, 1])
    is_paper = np.abs(tones - np.median(tones)) <= _PAPER_LEVELS
    if is_paper.mean() < _PAPER_SHARE:
        return None
    # Print changes between paper and ink more often than a picture or a black border does.
    changes = cv2.morphologyEx(is_paper.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
    busyness = cv2.blur(changes.astype(np.float32), (math.ceil(side / step),) * 2, borderType=cv2.BORDER_CONSTANT)
    side = int(side) // SIZE_MULTIPLE * SIZE_MULTIPLE
    left, top = np.clip(
        np.multiply(cv2.minMaxLoc(busyness)[3], step) - side // 2, 0, (width - side, height - side)
    ).tolist()
    return Region(left, top, left + side, top + side)


def regions_around(quads: Quads, image: Image, scale: float) -> list[Region]:
    block, margin = _BLOCK_PX / scale, _BOX_MARGIN_PX / scale
    blocks = np.zeros(_grid_shape(image, block), np.uint8)
    bounds = np.hstack([np.floor((quads.min(axis=1) - margin) / block), np.ceil((quads.max(axis=1) + margin) / block)])
    for left, top, right, bottom in bounds.clip(0).astype(int).tolist():
        blocks[top:bottom, left:right] = 1
    return _rectangles(blocks, block, image)


def _grid_shape(image: Image, block: float) -> tuple[int, int]:
    return int(-(-image.shape[0] // block)), int(-(-image.shape[1] // block))


def _rectangles(blocks: np.ndarray, block: float, image: Image) -> list[Region]:
    """Rectangles that hold the marked blocks and do not touch each other."""
    while True:
        *_, statistics, _ = cv2.connectedComponentsWithStats(blocks)
        parts = statistics[1:].tolist()
        if all(area == width * height for _, _, width, height, area in parts):
            break
        for x, y, width, height, _ in parts:
            blocks[y : y + height, x : x + width] = 1
    limits = image.shape[1::-1] * 2
    corners = (np.array((x, y, x + width, y + height)) * block for x, y, width, height, _ in parts)
    return [Region(*np.minimum(own.round(), limits).astype(int).tolist()) for own in corners]
