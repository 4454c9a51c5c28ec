"""MSRA-TD500: `index difficult left top width height radians`, turned about the centre."""

import math
from pathlib import Path

from tfpipe.sources.parsing.label_file import Row, read_rows
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import rectangle


def claims(row: Row) -> bool:
    # With commas and a whole last number, it is more likely a quad that lacks a number.
    return _fits(row) and (row.separator is None or not row.numbers[6].is_integer())


def read(file: Path) -> list[Page]:
    return [read_rows(file, _read_row)]


def _read_row(row: Row) -> Shape:
    if not _fits(row):
        raise ValueError(f"{row.finding()}; a box needs 7: index, difficult (0 or 1), x, y, width, height, radians.")
    _, difficult, left, top, width, height, radians = row.numbers
    return Shape(rectangle(left, top, left + width, top + height, radians), row.after(7), bool(difficult))


def _fits(row: Row) -> bool:
    return len(row.numbers) == 7 and row.numbers[1] in (0, 1) and abs(row.numbers[6]) <= math.tau
