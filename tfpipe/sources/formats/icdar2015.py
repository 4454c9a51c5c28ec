"""ICDAR 2015 and SROIE: `x1,y1,...,x4,y4,text`, with `###` for what cannot be read."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from tfpipe.sources.formats import icdar2013
from tfpipe.sources.parsing.label_file import Row, parse_row, read_rows
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.problems import error

_SPREADSHEET_CELL = re.compile(r'"(###|(?=.*(?:[,;\t]|""))(?:[^"]|"")*+)"')
_LEADING_ZERO = re.compile(r"(?:^|[,;\s])0\d")


def claims(row: Row) -> bool:
    return len(row.numbers) >= 8


def read(file: Path) -> list[Page]:
    page = read_rows(file, read_row)
    if page.shapes and all(map(_is_shifted, page.shapes)):
        message = "each line seems to start with an index or a class; remove that column, so that x1 comes first."
        page.problems.append(error("columns", file, page.places[0], message))
    return [page]


def read_row(row: Row) -> Shape:
    if icdar2013.is_letter(row):
        raise ValueError("is a letter of ICDAR 2013's segmentation task, not a word; use the localisation labels.")
    if len(row.numbers) >= 8:
        doubt = "has more than 8 numbers, and the rest is read as text; if they are corners, pass --format polygons."
        return Shape(row.numbers[:8], _text(row.after(8)), doubt=doubt if has_more_corners(row) else "")
    if icdar2013.is_quoted_box(row):
        return icdar2013.read_row(row)
    raise ValueError(f'{row.finding()}; a quad needs 8 (x1,y1,...,x4,y4) and an upright box 4 with a "quoted" text.')


def has_more_corners(row: Row) -> bool:
    """Whether the numbers after the eighth go on round a polygon, as `100,000` and `12,50` do not."""
    count = len(row.numbers)
    if count < 10 or (count < 12 and not row.after(10)):
        return False
    if _LEADING_ZERO.search(row.after(8).removesuffix(row.after(count - count % 2))):
        return False
    points = list(zip(row.numbers[:10:2], row.numbers[1:10:2], strict=True))
    *first_steps, next_step = map(math.dist, points, points[1:], strict=False)
    # Four corners that make a whole box leave room for a fifth only on the way back to the first.
    is_whole = _lopsidedness(row.numbers[:8]) < min(first_steps) / 4
    return next_step <= (1.1 * math.dist(points[3], points[0]) if is_whole else 3 * sum(first_steps))


def _is_shifted(shape: Shape) -> bool:
    """Whether the corners make far more of a box when read from the second number on, into the text."""
    ninth = parse_row(shape.text).numbers[:1]
    return bool(ninth) and _lopsidedness(shape.points) > 4 * _lopsidedness([*shape.points[1:], *ninth]) + 10


def _lopsidedness(points: Sequence[float]) -> float:
    """Zero for a parallelogram."""
    x1, y1, x2, y2, x3, y3, x4, y4 = points
    return math.hypot(x1 + x3 - x2 - x4, y1 + y3 - y2 - y4)


def _text(written: str) -> str:
    """Quotes are part of the text, unless a spreadsheet had its reason to add them."""
    cell = _SPREADSHEET_CELL.fullmatch(written)
    return cell[1].replace('""', '"') if cell else written
