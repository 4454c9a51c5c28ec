"""RCTW-17: `x1,y1,...,x4,y4,difficult,"text"`."""

from pathlib import Path

from tfpipe.sources.formats.icdar2013 import unquoted
from tfpipe.sources.parsing.label_file import Row, read_rows
from tfpipe.sources.parsing.page import Page, Shape


def claims(row: Row) -> bool:
    return len(row.numbers) == 9 and row.numbers[8] in (0, 1) and bool(row.after(9).strip(",;"))


def read(file: Path) -> list[Page]:
    return [read_rows(file, _read_row)]


def _read_row(row: Row) -> Shape:
    if len(row.numbers) < 9 or row.numbers[8] not in (0, 1):
        raise ValueError(f"{row.finding()}; a box needs 9: x1,y1,...,x4,y4 and 0 or 1 for difficult.")
    text = row.after(9).rstrip(row.separator)
    return Shape(row.numbers[:8], unquoted(text), bool(row.numbers[8]))
