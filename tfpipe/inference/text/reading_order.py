"""Lines in the order that a left-to-right page is read: down each column of running text, and otherwise by rows.

The tallest gutter with running text on both sides cuts the page into what is above it, left of it, right of it and
below it, and each part is cut again in the same way. A part with no such gutter is a column, a table or a receipt.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tfpipe.inference.text.lines import Boxes, Numbers

# Lengths are in heights of a line. Prose is a line of several words, or a very long one, as in Chinese.
_LEAST_PROSE_WORDS, _LEAST_PROSE_LENGTH, _LONG_LINE = 3, 6, 14
_LEAST_COLUMN_LINES, _LEAST_PROSE_IN_COLUMN = 2, 25
_MOST_INDENT, _MOST_HEADING_DEPTH = 3, 2
_WORD_LENGTH, _ROW_SLACK = 3.5, 0.3
_PARAGRAPH_SPACE, _SECTION_SPACE = 0.5, 3
_MOST_ROW_OFFSET = 0.55

# These are shares.
_FULL_LINE = 0.7
_LEAST_IN_ROWS = 0.8
_LEAST_FILL, _LEAST_FILL_IN_ROWS = 0.25, 0.65
"""Of a column's text that is in full lines. More is asked where both sides line up in rows, as a table's do."""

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
    page["is_prose"] = has_words | (aspects > _LONG_LINE)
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
            if np.ptp(block["y"]) > _MOST_HEADING_DEPTH * block["height"].max():
                break
            start += len(block)
        band = part[start:stop]
        left, right = band[band["left"] < x], band[band["left"] > x]
        if len(band) and _are_columns(left, right):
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
        yield from ((starts[run], stops[run], x) for run in np.flatnonzero(counts >= _LEAST_COLUMN_LINES))


def _are_columns(left: NDArray, right: NDArray) -> bool:
    """Whether the two sides of a gutter are running text, and not the cells of a table."""
    height = np.median(np.append(left["height"], right["height"]))
    prose_px = min((side["right"] - side["left"]) @ side["is_prose"] for side in (left, right))
    if prose_px < _LEAST_PROSE_IN_COLUMN * height:
        return False
    widths, fills = np.transpose([_nearest_column(left, -left["right"]), _nearest_column(right, right["left"])])
    # Dates or codes fill their column too, but it is narrow beside the text that they go with.
    if widths.min() < min(widths.max() / 2, _LONG_LINE * height):
        return False
    fewer, more = sorted((left["y"], right["y"]), key=len)
    slack = _ROW_SLACK * height
    is_in_row = np.searchsorted(more, fewer - slack) < np.searchsorted(more, fewer + slack)
    return bool(fills.min() > (_LEAST_FILL_IN_ROWS if is_in_row.mean() > _LEAST_IN_ROWS else _LEAST_FILL))


def _nearest_column(side: NDArray, distances: NDArray) -> tuple[float, float]:
    """The width of the column next to a gutter, and the share of its text that is in full lines. A paragraph's lines
    are full, since they wrap, and a table's cells are as long as they happen to be."""
    widths, distances = side["right"] - side["left"], distances - distances[side["is_prose"]].min()
    width = widths[side["is_prose"] & (distances < _MOST_INDENT * side["height"])].max()
    is_near = distances < width
    is_full = widths > np.minimum(_FULL_LINE * width, width - _WORD_LENGTH * side["height"])
    return width, widths[is_near & is_full].sum() / widths[is_near].sum()


def _rows(part: NDArray) -> list[list[int]]:
    rows: list[list[tuple[float, int]]] = []
    row_y, row_height = -np.inf, 0.0
    for number, left, y, height in part[["number", "left", "y", "height"]].tolist():
        if y - row_y > _MOST_ROW_OFFSET * (height + row_height) / 2:
            rows.append([])
            row_y, row_height = y, height
        rows[-1].append((left, number))
    return [[number for _, number in sorted(row)] for row in rows]
