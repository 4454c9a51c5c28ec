"""EAST records to batches of images and maps, in NumPy. Both readers call these."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe.east.augment import Augmentation, Photo, PixelSlices, random_crop
from tfpipe.east.maps import aligned_empty, blank_maps, channels_of, make_maps
from tfpipe.east.scaling import PADDING_LEVEL, Sizing, rounded_up
from tfpipe.east.types import STRIDE, Geometry, Image, Maps
from tfpipe.errors import InputError
from tfpipe.pipeline import RecordKey
from tfpipe.records import Feature
from tfpipe.sources.images import read_image
from tfpipe.tasks.east.schema import record_size, unpack_maps

Record = Mapping[str, Any]
Batch = dict[str, np.ndarray]
RegionDecoder = Callable[[Record, PixelSlices], Image]

_IMAGE_FEATURES = ("image/encoded", "image/name", "image/height", "image/width")
BOX_FEATURES = (*_IMAGE_FEATURES, "boxes/quads", "boxes/ignore")
MAP_FEATURES = (*_IMAGE_FEATURES, "maps/score", "maps/geometry", "maps/mask")


def record_image(record: Record) -> Image:
    try:
        return read_image(record["image/encoded"])
    except InputError as error:
        raise InputError(f"the record of {record['image/name']}: {error}") from None


def decode_whole(record: Record, region: PixelSlices) -> Image:
    return record_image(record)[region]


class DecodedImages:
    """Keeps the first images that fit. Evicting would gain nothing, since each epoch visits all in a new order."""

    def __init__(self, budget_bytes: int = 0) -> None:
        self._budget_bytes = self._free_bytes = budget_bytes
        self._images: dict[tuple[int, int], Image] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return DecodedImages, (self._budget_bytes,)

    def get(self, record: Record, key: RecordKey) -> Image | None:
        place, (height, width) = (key.source, key.record), record_size(record)
        if place not in self._images and height * width * 3 <= self._free_bytes:
            image = record_image(record)
            with self._lock:
                if place not in self._images and image.nbytes <= self._free_bytes:
                    self._images[place] = image
                    self._free_bytes -= image.nbytes
        return self._images.get(place)


class FreshCrops:
    """A new random crop of each record, with maps made from its quads. `sizings` has one for each data set."""

    def __init__(
        self,
        augmentation: Augmentation,
        geometry: Geometry,
        sizings: Sequence[Sizing],
        cache: DecodedImages,
        decode_region: RegionDecoder,
    ) -> None:
        self._augmentation, self._geometry, self._sizings = augmentation, geometry, sizings
        self._cache, self._decode_region = cache, decode_region
        self.outputs = _outputs(geometry, augmentation.sizes[0] if len(augmentation.sizes) == 1 else None)

    def __call__(self, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch:
        sizes = self._augmentation.sizes
        size = sizes[0]
        if len(sizes) > 1:
            # From a child generator, so that the size is independent of the first record's crop.
            size = sizes[keys[0].rng().spawn(1)[0].integers(len(sizes))]
        images = aligned_empty((len(records), size, size, 3), np.uint8)
        maps = blank_maps((size, size), self._geometry, (len(records),))
        for record, key, image, *row in zip(records, keys, images, *maps, strict=True):
            photo = self._photo(record, key)
            crop = random_crop(photo, size, key.rng(), self._augmentation, self._sizings[key.source], out=image)
            least_px = self._augmentation.min_text_px
            make_maps(crop.quads, crop.ignore, (size, size), self._geometry, min_text_px=least_px, out=Maps(*row))
        return {"images": images, **maps._asdict()}

    def _photo(self, record: Record, key: RecordKey) -> Photo:
        boxes = record["boxes/quads"], record["boxes/ignore"]
        if (image := self._cache.get(record, key)) is not None:
            return Photo.of(image, *boxes)
        return Photo(lambda region: self._decode_region(record, region), *record_size(record), *boxes)


class StoredMaps:
    """What `stored_batch` makes in TensorFlow ops, for where there is no TensorFlow.

    Images are padded at the right and bottom to the batch's largest, rounded up to 32, with mask 0.
    """

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self.outputs = _outputs(geometry, None)

    def __call__(self, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch:
        sizes = [record_size(record) for record in records]
        height, width = (rounded_up(max(size[axis] for size in sizes)) for axis in (0, 1))
        images = aligned_empty((len(records), height, width, 3), np.uint8)
        maps = blank_maps((height, width), self._geometry, (len(records),))
        for record, (rows, columns), image, *row in zip(records, sizes, images, *maps, strict=True):
            image[:rows, :columns] = record_image(record)
            image[rows:], image[:rows, columns:] = PADDING_LEVEL, PADDING_LEVEL
            unpack_maps(record, Maps(*row))
        return {"images": images, **maps._asdict()}


def _outputs(geometry: Geometry, side: int | None) -> dict[str, Feature]:
    cells = (None, None) if side is None else (side // STRIDE, side // STRIDE)
    return {
        "images": Feature("uint8", (side, side, 3)),
        "score": Feature("float32", cells),
        "geometry": Feature("float32", (*cells, channels_of(geometry))),
        "mask": Feature("float32", cells),
    }
