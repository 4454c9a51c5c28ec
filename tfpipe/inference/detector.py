"""Images to text boxes, without TensorFlow."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from tfpipe._common.files import PathLike
from tfpipe._common.parallel import map_in_order
from tfpipe.east.decode import decode_cells
from tfpipe.east.quads import clockwise, signed_areas, upright_bounds
from tfpipe.east.scaling import scaled
from tfpipe.east.types import SIZE_MULTIPLE, Detections, Image
from tfpipe.errors import InputError
from tfpipe.inference.box_fusion import fuse_boxes
from tfpipe.inference.model_file import WeightType
from tfpipe.inference.network import Network, fastest_model
from tfpipe.inference.pyramid import Pyramid
from tfpipe.inference.text.layout import Layout, Level, lay_out, right_way_up
from tfpipe.inference.tiling import MIN_TILE_PX, find_cells
from tfpipe.sources.images import MAX_PIXELS, ImageLike, as_image


class Detector:
    """`Detector()(image)` gives `.quads` [n, 4, 2] in the image's own pixels and in reading order, and `.scores` [n].

    `model` is a training folder, an ONNX file or a bundled model's name. The boxes are words, or with `level="line"`
    whole lines. The thresholds are the model's own unless given, and without `scales` each word is looked at on the
    scale that suits its size. Several `scales`, or `flip`, look at the image more than once and combine the boxes.
    `upright` gives each quad's axis-aligned bounds. An image over `tile_px` squared pixels is run in tiles. The network
    runs on `threads` threads, or else on every core. Threads may share one detector, and it can be pickled.
    """

    def __init__(
        self,
        model: PathLike | Network | None = None,
        *,
        level: Level = "word",
        precision: WeightType | None = None,
        scales: float | Sequence[float] = (),
        flip: bool = False,
        cell_threshold: float | None = None,
        box_threshold: float | None = None,
        upright: bool = False,
        tile_px: int = 1792,
        threads: int | None = None,
    ) -> None:
        scales = [float(scale) for scale in np.ravel(scales)]
        if not all(0 < scale <= 16 for scale in scales):
            raise InputError(f"scales are {list(scales)}; each must be above 0 and at most 16.")
        if tile_px < MIN_TILE_PX or tile_px % SIZE_MULTIPLE:
            raise InputError(f"tile_px is {tile_px}; it must be a multiple of {SIZE_MULTIPLE}, {MIN_TILE_PX} or more.")
        if level not in get_args(Level):
            raise InputError(f"level is {level!r}; it must be word or line.")
        self.level, self.upright, self.threads = level, upright, threads
        self.path: Path | None = None
        if isinstance(model, Network):
            self._network = model
        else:
            self.path = fastest_model(model, precision)
            self._network = Network(self.path, threads=threads)
        thresholds = {"cell_threshold": cell_threshold, "box_threshold": box_threshold}
        chosen = {name: value for name, value in thresholds.items() if value is not None}
        self.decoding = dataclasses.replace(self._network.description.decoding, **chosen)
        self._scales, self._flip, self._tile_px = tuple(scales), flip, tile_px

    def __call__(self, image: ImageLike) -> Detections:
        """A path, a file's content, or uint8 [height, width, 3] RGB (grey and RGBA too)."""
        return self.boxes(self.layout(image))

    def map(self, images: Iterable[ImageLike]) -> Iterator[Detections]:
        """Each image's boxes, in order. Only a few images are taken ahead, so there may be any number of them."""
        return map_images(self, images, self)

    @property
    def images_at_once(self) -> int:
        """One is decoded while the network works on another, unless two in it at once would exceed `threads`."""
        return 1 if self.threads else 2

    def layout(self, image: ImageLike) -> Layout:
        """Both the words and the lines, and which words form each line. `level` and `upright` change nothing here."""
        pixels = as_image(image)
        return right_way_up(lay_out(self._words(pixels, self.decoding.box_threshold)), pixels)

    def boxes(self, layout: Layout) -> Detections:
        """What this detector's `level` and `upright` ask for."""
        return self.shaped(layout.at(self.level))

    def candidates(self, image: ImageLike) -> Detections:
        """The words under the box threshold too, for scoring, and in no particular order."""
        return self.shaped(self._words(as_image(image), 0.0))

    def _words(self, pixels: Image, box_threshold: float) -> Detections:
        height, width = pixels.shape[:2]
        if height * width * (largest := max(self._scales, default=1)) ** 2 > MAX_PIXELS:
            raise InputError(f"{width}x{height} at scale {largest:g} is over the limit of {MAX_PIXELS:,} pixels.")
        looks = self._looks(pixels)
        if self._flip:
            mirrored = self._looks(np.ascontiguousarray(pixels[:, ::-1]))
            looks += [Detections(clockwise((width, 0) + quads * (-1, 1)), scores) for quads, scores in mirrored]
        quads, scores = fuse_boxes(looks)
        quads = np.clip(quads, 0, np.array([width, height], np.float32))
        kept = (scores >= box_threshold) & (signed_areas(quads) > 0)
        return Detections(clockwise(quads[kept]), scores[kept])

    def shaped(self, boxes: Detections) -> Detections:
        """As they are, or their axis-aligned bounds if this detector is `upright`."""
        return boxes._replace(quads=upright_bounds(boxes.quads)) if self.upright else boxes

    def _looks(self, pixels: Image) -> list[Detections]:
        if self._scales:
            return [self._look(pixels, scale) for scale in self._scales]
        return [Pyramid(self._look, self._network.description.sizing, self.decoding.cell_threshold).detect(pixels)]

    def _look(self, pixels: Image, scale: float) -> Detections:
        view = scaled(pixels, scale)
        quads, scores = decode_cells(find_cells(self._network, view, self.decoding.cell_threshold, self._tile_px), 0.0)
        return Detections(clockwise(quads * np.divide(pixels.shape[1::-1], view.shape[1::-1])), scores)


def map_images[Result](
    function: Callable[[ImageLike], Result], images: Iterable[ImageLike], detector: Detector
) -> Iterator[Result]:
    """In order, for a function that runs this detector. The next image is decoded meanwhile."""
    if isinstance(images, str | bytes | os.PathLike) or getattr(images, "shape", ())[2:] in ((1,), (3,), (4,)):
        raise InputError("map takes a list of images; for one image, call the detector or reader itself.")
    if detector.images_at_once == 1:
        return map(function, map_in_order(as_image, images, 1))
    return map_in_order(function, images, detector.images_at_once)
