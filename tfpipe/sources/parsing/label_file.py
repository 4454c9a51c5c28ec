"""A label file's bytes as text, rows of numbers, JSON or XML, within the limits."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tfpipe._common.files import PathLike
from tfpipe.sources.parsing.page import TOO_MANY_BOXES, Page, Shape
from tfpipe.sources.problems import (
    MAX_BOXES,
    MAX_IMAGE_LABEL_BYTES,
    MAX_LABEL_BYTES,
    MAX_NUMBERS_A_LINE,
    FileError,
    counted,
    error,
    quoted,
    warning,
)

_LINE_BREAK = re.compile(r"\r\n?")
_LINE_ATTRIBUTE = " line"  # With a space, so that no real attribute can have the name.
_LINE = re.compile(r".*\n?")
# The mark after the first field, which may be quoted or have a decimal comma.
_SEPARATOR = re.compile(r'(?:"[^"]*"|[^\s,;]*(?:,\d+(?= *[;\t]))?)[^\S\t]*([,;\t])')
_DIGITS = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
# Where commas do not separate they are decimal, but 1,234 could be either and so is no number.
# Nor is 1.234 between semicolons, which come from countries that write thousands so.
_DIGITS_OR_COMMA = rf"(?:{_DIGITS}|[-+]?(?![1-9]\d{{0,2}},\d{{3}}(?!\d))\d+,\d+)"
_LEADING_NUMBERS = {
    ",": re.compile(rf"(?:\s*+{_DIGITS}\s*+(?:,|$)){{0,{MAX_NUMBERS_A_LINE}}}+"),
    ";": re.compile(
        rf"(?:\s*+(?![1-9]\d?\.\d{{3}}\s*(?:;|$)){_DIGITS_OR_COMMA}\s*+(?:;|$)){{0,{MAX_NUMBERS_A_LINE}}}+"
    ),
    None: re.compile(rf"(?:{_DIGITS_OR_COMMA}(?:\s++|$)){{0,{MAX_NUMBERS_A_LINE}}}+"),
}
_FIELD_BREAK = re.compile(r'[\s,;"]+')
_NUMBER = re.compile(_DIGITS)
_THOUSANDS = re.compile(r'"?\d{1,3}[.,\s]\d{3}"?(?:[,;\s]|$)')
_COLUMN_NAME = re.compile(r"(?i)[xy]_?(\d|min|max)?|[wh]|width|height|left|top|right|bottom")
_USUAL_COLUMNS = re.compile(
    r"(?i)(x\d,y\d,){4}|(x\d,y\d|xmin,ymin|left,top),(x\d,y\d|xmax,ymax|right,bottom),(?![xy]\d)"
    r"|class(id)?,(x|cx|xcenter),(y|cy|ycenter),w(idth)?,h(eight)?,"
)


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    try:
        if (size := file.stat().st_size) > limit:
            message = f"has {size:,} bytes, over the limit of {limit >> 20} MiB for such a label file; split it."
            raise FileError("over-limit", file, None, message)
        return file.read_bytes()
    except OSError as error:
        raise FileError("unreadable-file", file, None, f"cannot be opened ({error.strerror}).") from None


def decode(content: bytes, file: PathLike) -> str:
    """UTF-8, with or without a byte-order mark."""
    remedy = "it is not UTF-8 text (UTF-16 and Windows code pages are not read); save it with the encoding UTF-8."
    if b"\0" in content:
        raise FileError("encoding", file, None, f"holds zero bytes, so {remedy}")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError("encoding", file, line, f"holds the byte {error.object[error.start]:#x}, so {remedy}") from None


def with_plain_line_ends(text: str) -> str:
    """`str.splitlines` would also break a line at characters that a transcription can hold."""
    return _LINE_BREAK.sub("\n", text)


def read_text(file: Path, limit: int = MAX_LABEL_BYTES) -> str:
    return with_plain_line_ends(decode(read_bytes(file, limit), file))


def read_json(file: Path) -> Any:
    try:
        return json.loads(read_text(file))
    except json.JSONDecodeError as error:
        message = f"is not valid JSON at column {error.colno} ({error.msg}); mend it or export it again."
        raise FileError("syntax", file, error.lineno, message) from None
    except RecursionError:
        message = "is nested more deeply than the recursion limit allows, as no labels are; export it again."
        raise FileError("syntax", file, None, message) from None


def read_xml(file: Path, limit: int = MAX_LABEL_BYTES) -> Element:
    """Through expat itself, since ElementTree's parser neither refuses entities nor tells lines."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, attributes | {_LINE_ATTRIBUTE: str(parser.CurrentLineNumber)})

    def refuse_entity(name: str, *_: object) -> None:
        message = f"uses the XML entity {name!r}, and entities are never expanded; write its text in its place."
        raise FileError("xml-entity", file, parser.CurrentLineNumber, message)

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, builder.end, builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(read_bytes(file, limit), True)
    except expat.ExpatError as error:
        finding = f"is not valid XML at column {error.offset + 1} ({expat.ErrorString(error.code)})"
        raise FileError("syntax", file, error.lineno, f"{finding}; mend it, or save it again as UTF-8.") from None
    return builder.close()


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE_ATTRIBUTE])


class Row(NamedTuple):
    """A line that holds some numbers and then a text, with whatever separator it was saved with."""

    text: str
    separator: str | None
    """None for spaces and tabs."""
    numbers: list[float]
    """Those that it starts with. Some may belong to the transcription."""

    def after(self, count: int) -> str:
        """What follows the first `count` fields."""
        fields = self.text.split(self.separator, count)
        return fields[count].strip() if len(fields) > count else ""

    def finding(self) -> str:
        rest = self.after(len(self.numbers))
        finding = f"found {counted(len(self.numbers), 'number')}" + (f" and then {quoted(rest)}" if rest else "")
        return finding + (" (write numbers without a mark for thousands)" if _THOUSANDS.match(rest) else "")


def parse_row(text: str) -> Row:
    found = _SEPARATOR.match(text)
    mark = found[1] if found else " "
    if text.startswith('"') and len(text) < csv.field_size_limit():
        text = mark.join(next(csv.reader([text], delimiter=mark, skipinitialspace=True)))
    separator = mark if mark in ",;" else None
    leading = _LEADING_NUMBERS[separator].match(text)
    written = leading[0] if leading else ""
    fields = (written if separator == "," else written.replace(",", ".")).split(separator)
    return Row(text, separator, [float(field) for field in fields if field])


def filled_lines(text: str) -> Iterator[tuple[int, str]]:
    """(line number, line), without empty lines and a spreadsheet's empty rows."""
    for number, found in enumerate(_LINE.finditer(text), 1):
        # Files that were joined have byte-order marks in the middle.
        line = found[0].lstrip("\ufeff").strip()
        if line.strip(',;" \t\x1a'):
            yield number, line


def count_numbers(text: str) -> int:
    """How many of its first fields are numbers, wherever they stand."""
    return sum(bool(_NUMBER.fullmatch(field)) for field in _FIELD_BREAK.split(text, 32))


def read_rows(file: Path, read: Callable[[Row], Shape]) -> Page:
    return rows_page(file, read_text(file, MAX_IMAGE_LABEL_BYTES), read)


def rows_page(file: Path, text: str, read: Callable[[Row], Shape]) -> Page:
    """A page with a box for each line. A title or a header above the first box is passed over."""
    lines = list(islice(filled_lines(text), MAX_BOXES + 1))
    if len(lines) > MAX_BOXES:
        raise FileError("over-limit", file, None, TOO_MANY_BOXES)
    page = Page(file)
    rows = [(number, parse_row(line)) for number, line in lines]
    start = next((at for at, (_, row) in enumerate(rows) if row.numbers or count_numbers(row.text) >= 2), len(rows))
    # Words alone are a transcript or a note, which must not pass for an image without text.
    if start == len(rows) and not (rows and _columns(rows[-1][1])):
        start = 0
    for number, row in rows[:start]:
        if not (columns := _columns(row)):
            page.problems.append(warning("title", file, number, f"{quoted(row.text)} is no box, and is passed over."))
        elif not _USUAL_COLUMNS.match(columns):
            message = f"the columns {quoted(row.text)} are not in the order x1,y1,...,x4,y4,text; put them so."
            page.problems.append(error("columns", file, number, message))
    return page.with_shapes(rows[start:], read)


def _columns(row: Row) -> str:
    """The names in a header, each with a comma after it; nothing for any other line."""
    names = [name.replace("_", "") for name in _FIELD_BREAK.split(row.text.lstrip("# "), 32)]
    return ",".join([*names, ""]) if sum(bool(_COLUMN_NAME.fullmatch(name)) for name in names) >= 2 else ""
