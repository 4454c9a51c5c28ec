"""Images that tfpipe makes: as bytes, and as files that replace only its own."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2

from tfpipe.east.types import Image
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.output_folder import check_output, write_output
from tfpipe.sources.sample import Sample


def encode_image(image: Image, suffix: str, jpeg_quality: int = 95, *more_settings: int) -> bytes:
    """`more_settings` are OpenCV's, for a JPEG."""
    settings = () if suffix.lower() == ".png" else (cv2.IMWRITE_JPEG_QUALITY, jpeg_quality, *more_settings)
    return cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), settings)[1].tobytes()


def write_image(target: PathLike, image: Image) -> None:
    write_output(target, encode_image(image, Path(target).suffix))


def check_picture_name(picture: PathLike, suffixes: Sequence[str] = (".png", ".jpg", ".jpeg")) -> None:
    if Path(picture).suffix.lower() not in suffixes:
        raise InputError(f"{picture}: a picture's name must end in {', '.join(suffixes[:-1])} or {suffixes[-1]}.")


def refuse_to_overwrite(picture: PathLike, samples: Iterable[Sample]) -> None:
    """Says before the work is done that the picture cannot be written."""
    images = (sample.image for sample in samples)
    if Path(picture).exists() and any(isinstance(image, Path) and image.samefile(picture) for image in images):
        raise InputError(f"{picture}: is one of the labelled images; choose another name for the picture.")
    check_output(picture)
