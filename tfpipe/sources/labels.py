"""Labelled images from a folder."""

from pathlib import Path

import numpy as np

from tfpipe.east.quads import clockwise, signed_areas
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.sources.icdar import parse_boxes
from tfpipe.sources.images import find_images
from tfpipe.sources.sample import Sample


def read_labels(
    source: PathLike, *, images: PathLike | None = None, format: str | None = None, skip_bad: bool = False
) -> list[Sample]:
    samples = []
    for image in find_images(images or source):
        label = Path(source, f"gt_{image.stem}.txt")
        boxes = parse_boxes(label.read_bytes(), str(label))
        quads = clockwise(boxes.quads)
        ignore = np.array([text == "###" for text in boxes.tails], bool) | (signed_areas(quads) <= 0)
        samples.append(Sample(image.relative_to(images or source).as_posix(), image, quads, ignore, boxes.tails))
    if not samples:
        raise InputError(f"{source}: holds no images.")
    return samples
