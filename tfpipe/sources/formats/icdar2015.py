"""ICDAR 2015 and SROIE: `x1,y1,...,x4,y4,text`, with `###` for what cannot be read."""

import math
import re
from pathlib import Path

from tfpipe.sources.formats import icdar2013
from tfpipe.sources.page import Page, Shape
from tfpipe.sources.rows import Row, read_rows

_SPREADSHEET_CELL = re.compile(r'"(###|(?=.*(?:[,;\t]|""))(?:[^"]|"")*+)"')
_LEADING_ZERO = re.compile(r"(?:^|[,;\s])0\d")


def claims(row: Row) -> bool:
    return len(row.numbers) >= 8


def read(file: Path) -> list[Page]:
    return [read_rows(file, read_row)]


def read_row(row: Row) -> Shape:
    if len(row.numbers) >= 8:
        doubt = "has more than 8 numbers, and the rest is read as text; if they are corners, pass --format polygons."
        return Shape(row.numbers[:8], _text(row.after(8)), doubt=doubt if has_more_corners(row) else "")
    # Only its quotes tell an upright box from a quad that was cut short.
    if len(row.numbers) == 4 and row.after(4).startswith('"'):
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
    *first_steps, next_step = map(math.dist, points, points[1:])
    return next_step <= 3 * sum(first_steps)


def _text(written: str) -> str:
    """Quotes are part of the text, unless a spreadsheet had its reason to add them."""
    cell = _SPREADSHEET_CELL.fullmatch(written)
    return cell[1].replace('""', '"') if cell else written
