"""What every source of labelled images yields."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tfpipe.east.types import Flags, Quads
from tfpipe.errors import InputError
from tfpipe.files import PathLike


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


def refuse_to_overwrite(picture: PathLike, samples: Iterable[Sample]) -> None:
    images = (sample.image for sample in samples)
    if Path(picture).exists() and any(isinstance(image, Path) and image.samefile(picture) for image in images):
        raise InputError(f"{picture}: is one of the labelled images; choose another name for the picture.")
