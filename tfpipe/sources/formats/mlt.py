"""ICDAR 2017 and 2019 MLT: `x1,y1,...,x4,y4,script,text`."""

import re
from pathlib import Path

from tfpipe.sources.formats import icdar2015
from tfpipe.sources.parsing.label_file import Row, read_rows
from tfpipe.sources.parsing.page import Page, Shape

_SCRIPT = re.compile(r"(?i)(Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|null|Symbols)\s*[,;\t]\s*")


def claims(row: Row) -> bool:
    return len(row.numbers) == 8 and bool(_SCRIPT.match(row.after(8)))


def read(file: Path) -> list[Page]:
    return [read_rows(file, _read_row)]


def _read_row(row: Row) -> Shape:
    shape = icdar2015.read_row(row)
    script = _SCRIPT.match(shape.text)
    return shape._replace(text=shape.text[script.end() :]) if script else shape
