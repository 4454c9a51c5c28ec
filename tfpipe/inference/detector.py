"""Images to text boxes, without TensorFlow."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike

from tfpipe._common.files import PathLike
from tfpipe.east.decode import decode_cells
from tfpipe.east.quads import clockwise, signed_areas
from tfpipe.east.scaling import scaled
from tfpipe.east.types import SIZE_MULTIPLE, Detections, Image
from tfpipe.errors import InputError
from tfpipe.inference.box_fusion import fuse_boxes
from tfpipe.inference.model_file import WeightType, find_model
from tfpipe.inference.network import Network
from tfpipe.inference.pyramid import Pyramid
from tfpipe.inference.reading_order import reading_order
from tfpipe.inference.tiling import MIN_TILE_PX, find_cells
from tfpipe.sources.images import MAX_PIXELS, as_rgb, read_image

ImageLike = PathLike | bytes | PIL.Image.Image | ArrayLike
IMAGES_AT_ONCE = 2
"""One image is decoded while the network, which has every core, works on the other."""


class Detector:
    """`Detector()(image)` gives `.quads` [n, 4, 2] in the image's own pixels and in reading order, and `.scores` [n].

    `model` is a training folder, an ONNX file or a bundled model's name. The thresholds are the model's own unless
    given, and without `scales` each word is looked at on the scale that suits its size. Several `scales`, or `flip`,
    look at the image more than once and combine the boxes. `upright` gives each quad's axis-aligned bounds. An image
    over `tile_px` squared pixels is run in tiles. Threads may share one detector.
    """

    def __init__(
        self,
        model: PathLike | Network | None = None,
        *,
        precision: WeightType | None = None,
        scales: float | Sequence[float] = (),
        flip: bool = False,
        cell_threshold: float | None = None,
        box_threshold: float | None = None,
        upright: bool = False,
        tile_px: int = 1792,
    ) -> None:
        scales = [float(scale) for scale in np.ravel(scales)]
        if not all(0 < scale <= 16 for scale in scales):
            raise InputError(f"scales are {list(scales)}; each must be above 0 and at most 16.")
        if tile_px < MIN_TILE_PX or tile_px % SIZE_MULTIPLE:
            raise InputError(f"tile_px is {tile_px}; it must be a multiple of {SIZE_MULTIPLE}, {MIN_TILE_PX} or more.")
        self.path = None if isinstance(model, Network) else find_model(model, precision)
        self._network = model if isinstance(model, Network) else Network(cast(Path, self.path))
        thresholds = {"cell_threshold": cell_threshold, "box_threshold": box_threshold}
        chosen = {name: value for name, value in thresholds.items() if value is not None}
        self.decoding = dataclasses.replace(self._network.description.decoding, **chosen)
        self._scales, self._flip, self._upright, self._tile_px = tuple(scales), flip, upright, tile_px

    def __call__(self, image: ImageLike) -> Detections:
        """A path, a file's content, or uint8 [height, width, 3] RGB (grey and RGBA too)."""
        return self._detect(image, self.decoding.box_threshold)

    def candidates(self, image: ImageLike) -> Detections:
        """The boxes under the box threshold too."""
        return self._detect(image, 0.0)

    def _detect(self, image: ImageLike, box_threshold: float) -> Detections:
        pixels = _as_image(image)
        height, width = pixels.shape[:2]
        if height * width * (largest := max(self._scales, default=1)) ** 2 > MAX_PIXELS:
            raise InputError(f"{width}x{height} at scale {largest:g} is over the limit of {MAX_PIXELS:,} pixels.")
        looks = self._looks(pixels)
        if self._flip:
            mirrored = self._looks(np.ascontiguousarray(pixels[:, ::-1]))
            looks += [Detections(clockwise((width, 0) + quads * (-1, 1)), scores) for quads, scores in mirrored]
        quads, scores = fuse_boxes(looks)
        quads = np.clip(quads, 0, np.array([width, height], np.float32))
        kept = np.flatnonzero((scores >= box_threshold) & (signed_areas(quads) > 0))
        kept = kept[reading_order(quads[kept])]
        quads = clockwise(quads[kept])
        if self._upright:
            (left, top), (right, bottom) = quads.min(axis=1).T, quads.max(axis=1).T
            quads = np.stack([left, top, right, top, right, bottom, left, bottom], axis=1).reshape(-1, 4, 2)
        return Detections(quads, scores[kept])

    def _looks(self, pixels: Image) -> list[Detections]:
        if self._scales:
            return [self._look(pixels, scale) for scale in self._scales]
        return [Pyramid(self._look, self._network.description.sizing, self.decoding.cell_threshold).detect(pixels)]

    def _look(self, pixels: Image, scale: float) -> Detections:
        view = scaled(pixels, scale)
        quads, scores = decode_cells(find_cells(self._network, view, self.decoding.cell_threshold, self._tile_px), 0.0)
        return Detections(clockwise(quads * np.divide(pixels.shape[1::-1], view.shape[1::-1])), scores)


def _as_image(image: ImageLike) -> Image:
    if isinstance(image, str | bytes | os.PathLike):
        return read_image(image)
    pixels = as_rgb(image) if isinstance(image, PIL.Image.Image) else np.asarray(image)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            f"the image is {pixels.dtype} {list(pixels.shape)}; it must be uint8 [height, width, 3] in RGB, "
            "a path, or a file's bytes, and one image at a time."
        )
    if pixels.shape[2:] == (3,):
        return pixels
    return as_rgb(PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
