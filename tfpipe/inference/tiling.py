"""The text cells of an image of any size, in bounded memory.

Tiles overlap by what a cell needs to see, and each gives only its inner cells. They are joined before any box is
decoded, so a word that crosses two tiles is one group of cells like any other.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.east.decode import Cells, text_cells
from tfpipe.east.scaling import padded, rounded_up
from tfpipe.east.types import STRIDE, FloatArray, Image

MARGIN_PX = 192
MIN_TILE_PX = 3 * MARGIN_PX


class _Span(NamedTuple):
    """Along one axis, in pixels: what a tile looks at, and the part of it that is the tile's own."""

    seen: slice
    start: int
    stop: int

    @property
    def own_cells(self) -> slice:
        return slice((self.start - self.seen.start) // STRIDE, math.ceil((self.stop - self.seen.start) / STRIDE))


def find_cells(
    network: Callable[[Image], tuple[FloatArray, FloatArray]], image: Image, threshold: float, tile_px: int
) -> Cells:
    """The cells that score above `threshold`. The network is never given more than `tile_px` squared pixels."""
    height, width = image.shape[:2]
    # A narrow image leaves room for long tiles.
    row_spans = _spans(height, max(tile_px, tile_px**2 // rounded_up(width)))
    column_spans = _spans(width, max(tile_px, tile_px**2 // rounded_up(height)))
    parts = []
    for rows in row_spans:
        for columns in column_spans:
            tile = image[rows.seen, columns.seen]
            score, geometry = network(padded(tile, rounded_up(tile.shape[0]), rounded_up(tile.shape[1])))
            own = rows.own_cells, columns.own_cells
            cells = text_cells(score[own], geometry[own], threshold)
            parts.append(cells._replace(places=cells.places + np.array([rows.start, columns.start]) // STRIDE))
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def _spans(extent: int, longest: int) -> list[_Span]:
    if extent <= longest:
        return [_Span(slice(0, extent), 0, extent)]
    count = math.ceil(extent / (longest - 2 * MARGIN_PX))
    step = rounded_up(math.ceil(extent / count))
    return [
        _Span(slice(max(start - MARGIN_PX, 0), start + step + MARGIN_PX), start, min(start + step, extent))
        for start in range(0, extent, step)
    ]
