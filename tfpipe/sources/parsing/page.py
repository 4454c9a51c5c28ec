"""What a format's reader makes of a label file: a page for each image, before any image is looked at."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe.sources.problems import MAX_BOXES, MAX_COORDINATE_PX, FileError, Problem, Where, error, quoted

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
"""What comes of reading a value that is not as its format has it."""

TOO_MANY_BOXES = f"has over {MAX_BOXES:,} boxes for one image, the limit; split the image and its labels."

# Some data sets put a script or a flag before the mark, and spreadsheets add quotes and empty cells.
_ILLEGIBLE = re.compile(r"""(?:^|[,;\t])["' ]*+###["' ]*+(?:[,;\t]|$)""")


class Shape(NamedTuple):
    points: Sequence[float]
    """x1, y1, x2, y2, ...: a quad, or any number of points for a quad to enclose."""
    text: str = ""
    ignore: bool = False
    category: str = ""
    doubt: str = ""
    """A warning about how it was read."""
    unknown_flags: tuple[str, ...] = ()
    """Those that are set, and may mean that the box should be ignored."""


@dataclass
class Page:
    file: Path
    where: Where = None
    image: str = ""
    """The path or URL by which the label file knows its image."""
    sizes: tuple[tuple[float, float], ...] = ()
    """The (height, width) that the labels were made for; any one may hold."""
    in_fractions: bool = False
    """Points are fractions of the image's width and height."""
    embedded_image: bytes = b""
    """Used where the image has no file."""
    split: str = ""
    """The file's own name for the part of the data that the image is in."""
    shapes: list[Shape] = field(default_factory=list)
    places: list[Where] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def with_size(self, height: Any, width: Any) -> "Page":
        """Tools that do not know the size leave it out or write zeros."""
        if height and width and float(height) > 0 and float(width) > 0:
            self.sizes += ((float(height), float(width)),)
        return self

    def with_shapes[Item](self, items: Sequence[tuple[Where, Item]], read: Callable[[Item], Shape]) -> "Page":
        """Reads each item. One that is malformed becomes a problem, so that all of them are found in one run."""
        if len(items) > MAX_BOXES:
            self.problems.append(error("over-limit", self.file, self.where, TOO_MANY_BOXES))
            return self
        for where, item in items:
            try:
                shape = _checked(read(item))
            except MALFORMED as malformed:
                self.problems.append(error("bad-box", self.file, where, explain(malformed)))
                continue
            self.shapes.append(shape)
            self.places.append(where)
        return self


def each_page[Item](
    file: Path, items: Iterable[tuple[Where, Item]], read: Callable[[Page, Item], Page | None]
) -> Iterator[Page]:
    """Has `read` fill in a page for each item, or return None for an image that nobody has labelled yet."""
    for where, item in items:
        page = Page(file, where)
        try:
            if read(page, item) is None:
                continue
        except MALFORMED as malformed:
            page.problems.append(problem_from(malformed, file, where))
        yield page


def indexed(name: str, items: Any) -> list[tuple[Where, Any]]:
    """The items of a JSON list, each with its place."""
    if not isinstance(items, list):
        raise ValueError(f"found {quoted(items)} where {name or 'the file'} should be a list")
    return [(f"{name}[{index}]", item) for index, item in enumerate(items)]


def problem_from(malformed: Exception, file: Path, where: Where) -> Problem:
    if isinstance(malformed, FileError):
        return malformed.problem
    return error("bad-entry", file, where, explain(malformed))


def explain(malformed: Exception) -> str:
    """A reader's own message is a whole sentence; Python's needs a frame."""
    finding = f"{malformed} is missing" if isinstance(malformed, KeyError) else str(malformed)
    if not isinstance(malformed, KeyError | ValueError):
        finding = f"is not laid out as its format has it ({finding})"
    return finding if finding.endswith(".") else f"{finding[:200]}; mend it or export the labels again."


def _checked(shape: Shape) -> Shape:
    if not shape.points or len(shape.points) % 2:
        raise ValueError(f"found {len(shape.points)} coordinates, where each point needs an x and a y")
    for value in shape.points:
        if not -MAX_COORDINATE_PX <= value <= MAX_COORDINATE_PX:
            raise ValueError(f"found the coordinate {value:g}, where one within {MAX_COORDINATE_PX:,} is expected")
    return shape._replace(ignore=True) if "###" in shape.text and _ILLEGIBLE.search(shape.text) else shape
