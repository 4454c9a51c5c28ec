"""DOTA: `x1 y1 ... x4 y4 class difficult`, under two optional lines on the image's origin."""

import re
from pathlib import Path

from tfpipe.sources.parsing.label_file import Row, read_text, rows_page
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import means_illegible
from tfpipe.sources.problems import MAX_IMAGE_LABEL_BYTES

_HEADER = re.compile(r"(?im)^(imagesource|gsd) *:.*")
# Tools that cut an image into tiles write 2 for a box that they cut.
_CLASS_AND_FLAG = re.compile(r"([^\s,;].{0,99}?)(?:[\s,;]++([012])(?:\.0+)?)?[\s,;]*+")


def claims(row: Row) -> bool:
    found = _CLASS_AND_FLAG.fullmatch(row.after(8)) if len(row.numbers) >= 8 and row.text[-1] in "012,;" else None
    # Where commas separate, `Room 1` is one field and `12,0` a price.
    return bool(found and found[2] and (row.separator is None or (len(row.numbers) == 8 and row.after(9))))


def read(file: Path) -> list[Page]:
    return [rows_page(file, _HEADER.sub("", read_text(file, MAX_IMAGE_LABEL_BYTES)), _read_row)]


def _read_row(row: Row) -> Shape:
    found = _CLASS_AND_FLAG.fullmatch(row.after(8))
    if len(row.numbers) < 8 or not found:
        raise ValueError(f"{row.finding()}; a box needs 8 (x1 y1 ... x4 y4), a class, and 0, 1 or 2 for difficult.")
    category, difficult = found.groups("0")
    return Shape(row.numbers[:8], "", difficult != "0" or means_illegible(category), category)
