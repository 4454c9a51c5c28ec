"""ICDAR 2013: `left, top, right, bottom, "text"`, with commas or only spaces."""

from pathlib import Path

from tfpipe.sources.parsing.label_file import Row, count_numbers, read_rows
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import rectangle


def claims(row: Row) -> bool:
    return len(row.numbers) == 4 and _has_a_text(row)


def read(file: Path) -> list[Page]:
    return [read_rows(file, read_row)]


def read_row(row: Row) -> Shape:
    if len(row.numbers) not in (4, 5) or not _has_a_text(row):
        raise ValueError(f"{row.finding()}; an upright box needs 4 (left,top,right,bottom) and a quad 8.")
    left, top, right, bottom = row.numbers[:4]
    if right < left or bottom < top:
        raise ValueError(f"the box ends at ({right:g}, {bottom:g}), before it starts; write left,top,right,bottom.")
    return Shape(rectangle(left, top, right, bottom), unquoted(row.after(4)))


def is_quoted_box(row: Row) -> bool:
    """Only its quotes tell an upright box from a quad or polygon that was cut short."""
    return len(row.numbers) == 4 and row.after(4).startswith('"')


def is_letter(row: Row) -> bool:
    """A line of the segmentation task: a colour, a centre, the box around that centre, and one letter."""
    if len(row.numbers) != 9 or not _is_quoted(text := row.after(9)) or len(text) > 4:
        return False
    *colour, x, y, left, top, right, bottom = row.numbers
    return max(colour) <= 255 and left <= x <= right and top <= y <= bottom


def unquoted(text: str) -> str:
    return text[1:-1].replace('\\"', '"') if _is_quoted(text) else text


def _has_a_text(row: Row) -> bool:
    """Whether a text follows the four numbers, and not the rest of a broken quad or of points written `x,y x,y`."""
    text = row.after(4)
    has_pairs = row.separator != "," and "," in row.text.removesuffix(text)
    return not has_pairs and (_is_quoted(text) or count_numbers(text) < 2)


def _is_quoted(text: str) -> bool:
    return len(text) >= 2 and text[0] == text[-1] == '"'
