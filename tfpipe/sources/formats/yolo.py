"""YOLO: a class, then `x y width height` (of the centre), or the corners (OBB and segments), all as fractions."""

from pathlib import Path

from tfpipe.sources.page import Page, Shape
from tfpipe.sources.rows import Row, read_rows
from tfpipe.sources.shapes import centred_rectangle


def claims(row: Row) -> bool:
    return len(row.numbers) >= 5 and _in_fractions(row) and not all(value.is_integer() for value in row.numbers)


def read(file: Path) -> list[Page]:
    page = read_rows(file, _read_row)
    page.in_fractions = True
    return [page]


def _read_row(row: Row) -> Shape:
    values = row.numbers[1:]
    if len(values) < 4 or len(values) % 2 or row.after(len(row.numbers)).strip(",; "):
        raise ValueError(f"{row.finding()}; a box needs a class and 4 (x y width height) or 8 (x1 y1 ... x4 y4).")
    if not _in_fractions(row):
        raise ValueError("expected a whole class number and then fractions of the image's size, from 0 to 1.")
    return Shape(centred_rectangle(*values) if len(values) == 4 else values, category=f"{row.numbers[0]:g}")


def _in_fractions(row: Row) -> bool:
    """Corners of a turned box can lie some way outside the image."""
    return row.numbers[0].is_integer() and all(-1 < value < 2 for value in row.numbers[1:])
