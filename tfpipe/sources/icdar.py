"""One ICDAR-style file, as result files are: a line for each box, eight numbers and then a text or a score."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe.east.types import Quads
from tfpipe.errors import InputError
from tfpipe.sources.formats.icdar2015 import read_row
from tfpipe.sources.label_file import check_size, decode, with_plain_line_ends
from tfpipe.sources.limits import MAX_IMAGE_LABEL_BYTES
from tfpipe.sources.problems import listing
from tfpipe.sources.rows import rows_page


class ResultRows(NamedTuple):
    quads: Quads
    """The corners as written, in file order."""
    tails: tuple[str, ...]
    """What follows the numbers: a text, a score or nothing."""


def parse_boxes(content: bytes | str, name: str) -> ResultRows:
    """`name` is the file's name in the error, which lists the bad lines."""
    check_size(len(content), name, MAX_IMAGE_LABEL_BYTES)
    text = decode(content, name) if isinstance(content, bytes) else content
    page = rows_page(Path(name), with_plain_line_ends(text), read_row)
    if errors := [problem for problem in page.problems if problem.severity == "error"]:
        raise InputError(listing(errors, most_of_a_kind=20).lstrip())
    quads = np.array([shape.points for shape in page.shapes], np.float32).reshape(-1, 4, 2)
    return ResultRows(quads, tuple(shape.text for shape in page.shapes))
