"""Photos to draw scenes on. Any text that the default model finds in them is flagged, and so taught as nothing."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfpipe.east.scaling import scaled
from tfpipe.inference.detector import Detector
from tfpipe.sources.images import encode_image, find_images, read_image
from tfpipe.sources.sample import Sample

_LONGEST_SIDE_PX = 448
_FLAGGED_GROWTH = 1.3


def backgrounds(folder: Path) -> Iterator[Sample]:
    detector = Detector(scales=1)
    for number, path in enumerate(find_images(folder)):
        image = read_image(path)
        image = scaled(image, min(_LONGEST_SIDE_PX / max(image.shape), 1))
        quads = detector(image).quads
        centres = quads.mean(axis=1, keepdims=True)
        grown = centres + (quads - centres) * _FLAGGED_GROWTH
        yield Sample(f"{number}.jpg", encode_image(image, ".jpg"), grown, np.ones(len(quads), bool), ("",) * len(quads))
