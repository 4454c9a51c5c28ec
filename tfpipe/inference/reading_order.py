"""Lines in the order that a left-to-right page is read: down each column of running text, and otherwise by rows.

The tallest gutter with running text on both sides cuts the page into what is above it, left of it, right of it and
below it, and each part is cut again in the same way. A part with no such gutter is a column, a table or a receipt.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfpipe.inference.lines import Boxes, Numbers

# Lengths are in heights of a line.
_LEAST_PROSE_WORDS, _LEAST_PROSE_LENGTH, _LEAST_LENGTH_OF_PHRASES = 3, 6, 14
_LEAST_FILL = 0.7
_LEAST_COLUMN_LINES = 3
_PARAGRAPH_SPACE, _SECTION_SPACE = 0.5, 3
_MOST_ROW_OFFSET = 0.55

_LINE = np.dtype(
    [("number", int), ("left", float), ("right", float), ("y", float), ("height", float), ("is_prose", bool)]
)
"""A line on the page set level. A part of the page is an array of these, from the top down."""


def reading_order(lines: Boxes, word_counts: Numbers, direction: complex) -> list[list[int]]:
    """Rows of line numbers, for a page whose text runs in this direction."""
    centres, turns = lines.centres / direction, lines.directions / direction
    half_widths = (lines.lengths * np.abs(turns.real) + lines.heights * np.abs(turns.imag)) / 2
    aspects = 2 * half_widths / lines.heights
    has_words = (word_counts >= _LEAST_PROSE_WORDS) & (aspects > _LEAST_PROSE_LENGTH)
    page = np.empty(len(centres), _LINE)
    page["number"], page["y"], page["height"] = np.arange(len(page)), centres.imag, lines.heights
    page["left"], page["right"] = centres.real - half_widths, centres.real + half_widths
    page["is_prose"] = has_words | (aspects > _LEAST_LENGTH_OF_PHRASES)
    rows: list[list[int]] = []
    waiting = _split_at_spaces(page[np.argsort(page["y"], kind="stable")], _SECTION_SPACE)[::-1]
    while waiting:
        part = waiting.pop()
        if pieces := _cut_at_gutter(part):
            waiting += [piece for piece in reversed(pieces) if len(piece)]
        else:
            rows += _rows(part)
    return rows


def _split_at_spaces(part: NDArray, least: float) -> list[NDArray]:
    """Cuts wherever the space across the whole part exceeds the usual one between its rows by `least` heights."""
    bottoms = np.maximum.accumulate(part["y"] + part["height"] / 2)
    tops = np.minimum.accumulate((part["y"] - part["height"] / 2)[::-1])[::-1]
    spaces = (tops[1:] - bottoms[:-1]) / np.median(part["height"])
    usual = np.quantile(spaces[spaces > 0], 0.25) if (spaces > 0).any() else 0
    return np.split(part, np.flatnonzero(spaces > min(usual, 1) + least) + 1)


def _cut_at_gutter(part: NDArray) -> list[NDArray]:
    for start, stop, x in sorted(_gutters(part), key=lambda gutter: part["y"][gutter[0]] - part["y"][gutter[1] - 1]):
        # A short heading or a running head leaves the gutter open, but stands clear of the columns.
        for block in _split_at_spaces(part[start:stop], _PARAGRAPH_SPACE):
            prose = block[block["is_prose"]]
            if min((prose["left"] < x).sum(), (prose["left"] > x).sum()) >= 2:
                break
            start += len(block)
        band = part[start:stop]
        left, right = band[band["left"] < x], band[band["left"] > x]
        if _is_column(left, x - left["right"]) and _is_column(right, right["left"] - x):
            return [part[:start], left, right, part[stop:]]
    return []


def _gutters(part: NDArray) -> Iterator[tuple[int, int, float]]:
    """Each run of lines, as start and stop, that has prose on both sides of some x and nothing across it."""
    step = np.median(part["height"]) / 3
    for x in np.unique(part["left"][part["is_prose"]] // step - 1) * step:
        is_across = (part["left"] <= x) & (part["right"] >= x)
        stops = np.append(np.flatnonzero(is_across), len(part))
        starts, runs = np.append(0, stops[:-1] + 1), np.cumsum(is_across)
        sides = (part["right"] < x, part["left"] > x)
        counts = np.minimum(*(np.bincount(runs, side & part["is_prose"]) for side in sides))
        yield from ((starts[run], stops[run], x) for run in np.flatnonzero(counts >= _LEAST_COLUMN_LINES - 1))


def _is_column(side: NDArray, distances: NDArray) -> bool:
    """Whether the lines next to a gutter are mostly running text, which unlike a table's cells fills its width."""
    if not side["is_prose"].any():
        return False
    widths = side["right"] - side["left"]
    nearest = np.argsort(np.where(side["is_prose"], distances, np.inf))[: min(side["is_prose"].sum(), 5)]
    width = np.median(widths[nearest])
    is_near = distances < distances[nearest[0]] + width
    is_full = is_near & side["is_prose"] & (widths > _LEAST_FILL * widths[is_near].max())
    return bool(is_full.sum() >= max(_LEAST_COLUMN_LINES - 1, is_near.sum() / 2))


def _rows(part: NDArray) -> list[list[int]]:
    rows: list[list[tuple[float, int]]] = []
    row_y, row_height = -np.inf, 0.0
    for number, left, y, height in part[["number", "left", "y", "height"]].tolist():
        if y - row_y > _MOST_ROW_OFFSET * (height + row_height) / 2:
            rows.append([])
            row_y, row_height = y, height
        rows[-1].append((left, number))
    return [[number for _, number in sorted(row)] for row in rows]
