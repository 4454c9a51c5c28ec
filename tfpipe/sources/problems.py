"""What can be wrong with labels and where, and the limits past which input is refused."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError

type Where = int | str | None
"""A line number, an item of a JSON file such as `shapes[3]`, or the file as a whole."""

type Severity = Literal["error", "warning"]
"""After an error an image cannot be used; after a warning it can."""

_QUOTED_CHARACTERS = 60

# What is refused before it can use up time or memory. Each limit lies well above real data.

MAX_PIXELS = 128_000_000
"""In one image; a 108-megapixel phone photo fits."""

MAX_BOXES = 50_000
"""In one image; a broadsheet page has some 10,000 words."""

MAX_COORDINATE_PX = 1_000_000
MAX_NUMBERS_A_LINE = 20_000

MAX_IMAGE_LABEL_BYTES = 32 * 2**20
"""A text or XML file that labels one image."""

MAX_LABEL_BYTES = 512 * 2**20
"""A file that labels a whole data set, or that embeds its image."""

MAX_PAGES = 2_000
"""In one PDF or TIFF."""

MAX_PDF_CHARACTERS = 250_000
"""On one page."""

MAX_PDF_PAGE_PIXELS = 16_000_000
"""A larger page, from A1 on, is drawn at a lower resolution."""

MAX_EMBEDDED_BYTES = 2 * 2**30
"""All the images of a source that have no file of their own, and so are held in memory."""


@dataclass(frozen=True)
class Problem:
    severity: Severity
    kind: str
    file: str
    where: Where
    message: str
    """The finding and the remedy."""
    sample: str | None = None
    """The name of the sample that shows it, if that could be read."""
    box: int | None = None

    def __str__(self) -> str:
        return printable(f"{place(self.file, self.where)}: {self.message}")


class NoLabelsError(InputError):
    """A source has no labels at all, though it may have images."""


class FileError(InputError):
    """A file that cannot be used at all."""

    def __init__(self, kind: str, file: PathLike, where: Where, message: str) -> None:
        self.problem = error(kind, file, where, message)
        super().__init__(str(self.problem))

    def __reduce__(self) -> tuple[type["FileError"], tuple[str, str, Where, str]]:
        """Worker processes send their errors home by pickle."""
        return FileError, (self.problem.kind, self.problem.file, self.problem.where, self.problem.message)


def file_name(source: PathLike | bytes) -> str:
    """What a message calls a file that may have been given by its content."""
    return "image data" if isinstance(source, bytes) else os.fspath(source)


def check_page_count(file: PathLike, count: int) -> None:
    if count > MAX_PAGES:
        raise FileError("over-limit", file, None, f"has {count:,} pages, over the limit of {MAX_PAGES:,}; split it.")


def error(kind: str, file: PathLike, where: Where, message: str) -> Problem:
    return Problem("error", kind, str(file), where, message)


def warning(kind: str, file: PathLike, where: Where, message: str) -> Problem:
    return Problem("warning", kind, str(file), where, message)


def place(file: PathLike, where: Where) -> str:
    return f"{file}" if where is None else f"{file}:{where}"


def listing(problems: Iterable[Problem], most_of_a_kind: int | None = None) -> str:
    """One indented line each, kind by kind, so that a thousand of one kind cannot hide another."""
    by_kind: dict[str, list[Problem]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, []).append(problem)
    lines = []
    for kind, alike in by_kind.items():
        shown = alike[:most_of_a_kind]
        lines += [f"  {problem}" for problem in shown]
        if len(alike) > len(shown):
            lines.append(f"  ... and {len(alike) - len(shown):,} more of the kind {kind}; `tfpipe audit` lists all.")
    return "\n".join(lines)


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("x") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."


def printable(text: str) -> str:
    """Names come from users' files, and must not steer the terminal that shows them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
