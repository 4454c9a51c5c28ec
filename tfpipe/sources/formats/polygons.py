"""Polygons: `x1,y1,...,xn,yn,text`, Total-Text's `x: [[...]], y: [[...]], ...`, and CTW1500's text and XML files."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from tfpipe.sources.formats import icdar2013
from tfpipe.sources.formats.icdar2015 import has_more_corners
from tfpipe.sources.parsing.label_file import Row, filled_lines, line_of, read_text, read_xml, rows_page
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import described, numbers
from tfpipe.sources.problems import MAX_BOXES, MAX_IMAGE_LABEL_BYTES, MAX_NUMBERS_A_LINE, quoted

_TOTAL_TEXT_START = re.compile(r"x:\s*\[\[")
_TOTAL_TEXT = re.compile(
    r"x:\s*\[\[([^\]]*)\]\],\s*y:\s*\[\[([^\]]*)\]\],\s*ornt:\s*\[([^\]]*)\],\s*transcriptions:\s*\[(.*)\]"
)
_PYTHON_STRING = re.compile(r"""u?(['"])(.*)\1""")
_ENDS_IN_A_THOUSAND = re.compile(r",0\d\d$")


def claims(row: Row) -> bool:
    return has_more_corners(row) or bool(_TOTAL_TEXT_START.match(row.text))


def read(file: Path) -> list[Page]:
    if file.suffix.lower() == ".xml":
        return [_read_ctw1500(file)]
    text = read_text(file, MAX_IMAGE_LABEL_BYTES)
    if not _TOTAL_TEXT_START.search(text):
        return [rows_page(file, text, _read_row)]
    # Long polygons run on over several lines.
    entries: list[tuple[int, list[str]]] = []
    for number, line in filled_lines(text):
        if not entries or _TOTAL_TEXT_START.match(line):
            entries.append((number, []))
        entries[-1][1].append(line)
        if len(entries) > MAX_BOXES:
            break
    return [Page(file).with_shapes(entries, _read_total_text)]


def _read_ctw1500(file: Path) -> Page:
    root = read_xml(file, MAX_IMAGE_LABEL_BYTES)
    if root.tag != "Annotations" or len(images := root.findall("image")) != 1:
        raise ValueError("is not CTW1500's XML, which has one <image> in <Annotations>")
    page = Page(file, image=images[0].get("file", ""))
    return page.with_shapes([(line_of(box), box) for box in images[0].iterfind("box")], _read_ctw1500_box)


def _read_ctw1500_box(box: Element) -> Shape:
    if not (corners := box.findtext("segs")):
        raise ValueError("the box has no <segs>")
    return described(numbers(corners.split(",")), {"text": box.findtext("label")})


def _read_total_text(lines: list[str]) -> Shape:
    entry = _TOTAL_TEXT.fullmatch(" ".join(lines))
    if not entry or _TOTAL_TEXT_START.search(entry[4]):
        raise ValueError(f"found {quoted(lines[0])}; expected x: [[...]], y: [[...]], ornt: [], transcriptions: [].")
    xs, ys = (numbers(values.replace(",", " ").split()) for values in entry.group(1, 2))
    if len(xs) != len(ys):
        raise ValueError(f"found {len(xs)} x and {len(ys)} y coordinates, where each point needs both")
    orientation, text = (_PYTHON_STRING.sub(r"\2", written) for written in entry.group(3, 4))
    return Shape([value for point in zip(xs, ys, strict=True) for value in point], text, "#" in (orientation, text))


def _read_row(row: Row) -> Shape:
    if icdar2013.is_quoted_box(row):
        return icdar2013.read_row(row)
    count = len(row.numbers)
    if count >= MAX_NUMBERS_A_LINE:
        raise ValueError(f"has {MAX_NUMBERS_A_LINE // 2:,} corners or more, the limit; simplify the polygon.")
    if not row.after(count):
        # The last numbers may be the text: 2015, or 100,000.
        count -= count % 2 or 2 * bool(_ENDS_IN_A_THOUSAND.search(row.text))
    # Total-Text marks some specks as illegible with a single point.
    if count % 2 or (count < 6 and not (count and row.after(count) == "###")):
        raise ValueError(f"{row.finding()}; a polygon needs an x and a y for each of at least 3 corners.")
    text = row.after(count)
    # CTW1500 puts four of them before every text.
    text = text.removeprefix("####") if text.strip("#") or len(text) == 7 else text
    return Shape(_absolute(row.numbers[:count]), icdar2013.unquoted(text))


def _absolute(values: list[float]) -> list[float]:
    """CTW1500's first release has an upright box and then 14 points measured from that box's corner."""
    if len(values) != 32:
        return values
    left, top, right, bottom, *offsets = values
    xs, ys = offsets[::2], offsets[1::2]
    if max(abs(min(xs)), abs(min(ys)), abs(left + max(xs) - right), abs(top + max(ys) - bottom)) > 2:
        return values
    return [value for x, y in zip(xs, ys, strict=True) for value in (left + x, top + y)]
