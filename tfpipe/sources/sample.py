"""What every source of labelled images yields."""

from dataclasses import dataclass
from pathlib import Path

from tfpipe.east.types import Flags, Quads


@dataclass(frozen=True, eq=False)
class Sample:
    """One image with its boxes, in the pixels of the upright image."""

    name: str
    """A relative path with forward slashes and a suffix, unique in its data set."""
    image: Path | bytes
    """An image file, or the content of one."""
    quads: Quads
    ignore: Flags
    texts: tuple[str, ...]
    """One for each quad; empty where the labels give none."""
    split: str = ""
    """train, val or test, where the labels or the folders say so."""
