"""One ICDAR-style file: a line for each box, eight numbers and then a text or a score."""

from typing import NamedTuple

import numpy as np

from tfpipe.east.types import Quads
from tfpipe.errors import InputError


class Boxes(NamedTuple):
    quads: Quads
    """The corners as written, in file order."""
    tails: tuple[str, ...]
    """What follows the numbers: a text, a score or nothing."""
    lines: tuple[int, ...]


def parse_boxes(content: bytes | str, name: str) -> Boxes:
    text = content.decode("utf-8-sig") if isinstance(content, bytes) else content
    corners, tails, lines = [], [], []
    for number, line in enumerate(text.splitlines(), 1):
        if line.strip():
            fields = line.split(",", 8)
            try:
                corners.append(np.array(fields[:8], np.float32).reshape(4, 2))
            except ValueError:
                raise InputError(f"{name}:{number}: a quad needs 8 numbers (x1,y1,...,x4,y4).") from None
            tails.append("".join(fields[8:]).strip())
            lines.append(number)
    return Boxes(np.array(corners, np.float32).reshape(-1, 4, 2), tuple(tails), tuple(lines))
