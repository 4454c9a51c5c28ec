"""An EAST record (the encoded image, its boxes and its maps), and labelled images read back from such records."""

import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from tfpipe._common.files import PathLike
from tfpipe.east.maps import MIN_TEXT_PX, blank_maps, make_maps
from tfpipe.east.types import STRIDE, Flags, Geometry, Maps, Quads
from tfpipe.errors import InputError
from tfpipe.records import Feature, Records, find_splits
from tfpipe.records.reading.discovery import NoRecordsError
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.splits import FOR_SCORING, choose_split, own_splits

FEATURES = {
    "image/encoded": Feature("bytes"),
    "image/name": Feature("string"),
    "image/height": Feature("int64"),
    "image/width": Feature("int64"),
    "boxes/quads": Feature("float32", (None, 4, 2)),
    "boxes/ignore": Feature("bool", (None,)),
    "boxes/texts": Feature("string", (None,)),
    # Each map is a zlib stream. Score and mask are one byte a cell, row by row. Geometry is little-endian float32 for
    # the cells whose score is 1, in the same order: it is zero elsewhere, and that would be 99% of a photo's.
    "maps/score": Feature("bytes"),
    "maps/geometry": Feature("bytes"),
    "maps/mask": Feature("bytes"),
}


def make_record(
    *,
    name: str,
    encoded: bytes,
    size: tuple[int, int],
    quads: Quads,
    ignore: Flags,
    texts: Sequence[str],
    geometry: Geometry,
    min_text_px: float = MIN_TEXT_PX,
) -> dict[str, Any]:
    """`encoded` is an upright JPEG or PNG of this (height, width)."""
    maps = make_maps(quads, ignore, size, geometry, min_text_px=min_text_px)
    return {
        "image/encoded": encoded,
        "image/name": name,
        "image/height": size[0],
        "image/width": size[1],
        "boxes/quads": quads,
        "boxes/ignore": ignore,
        "boxes/texts": list(texts),
        "maps/score": zlib.compress(maps.score.astype(np.uint8).tobytes(), 1),
        "maps/geometry": zlib.compress(maps.geometry[maps.score > 0].astype("<f4").tobytes(), 1),
        "maps/mask": zlib.compress(maps.mask.astype(np.uint8).tobytes(), 1),
    }


def open_east(data: PathLike | Records) -> Records:
    remedy = "make them from labelled images with `tfpipe gen-data`"
    try:
        records = data if isinstance(data, Records) else Records(data)
    except NoRecordsError as error:
        raise InputError(f"{error} EAST records are needed; {remedy}.") from None
    if records.metadata.get("task") != "east":
        raise InputError(f"{data}: does not hold EAST records; {remedy}.")
    return records


def record_size(record: Mapping[str, Any]) -> tuple[int, int]:
    return int(record["image/height"]), int(record["image/width"])


def stored_maps(record: Mapping[str, Any], geometry: Geometry) -> Maps:
    maps = blank_maps(record_size(record), geometry)
    unpack_maps(record, maps)
    return maps


def unpack_maps(record: Mapping[str, Any], out: Maps) -> None:
    """Into the top left corner of blank maps, whose other cells become masked."""
    rows, columns = (math.ceil(side / STRIDE) for side in record_size(record))
    score, mask, cells = (zlib_ng.decompress(record[f"maps/{name}"]) for name in ("score", "mask", "geometry"))
    is_text = np.frombuffer(score, bool).reshape(rows, columns)
    out.score[:rows, :columns], out.mask[:rows, :columns] = is_text, np.frombuffer(mask, np.uint8).reshape(rows, -1)
    out.mask[rows:], out.mask[:rows, columns:] = 0, 0
    places = np.divmod(np.flatnonzero(is_text), columns)
    out.geometry[places] = np.frombuffer(cells, "<f4").reshape(-1, out.geometry.shape[-1])


def read_samples(
    data: PathLike,
    use: Sequence[str] = FOR_SCORING,
    *,
    images: PathLike | None = None,
    format: str | None = None,
    classes: str | Collection[str] | None = None,
) -> Sequence[Sample]:
    """From label files or shards. Of data with splits, the one for this use. The options are `read_labels`'."""
    if splits := find_splits(data):
        return StoredSamples(open_east(choose_split(splits, use, data)))
    return choose_split(own_splits(read_labels(data, images=images, format=format, classes=classes), data), use, data)


class StoredSamples(Sequence[Sample]):
    def __init__(self, records: Records) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return StoredSamples(self.records[number])
        record = self.records[number]
        boxes = record["boxes/quads"], record["boxes/ignore"], tuple(record["boxes/texts"])
        return Sample(record["image/name"], record["image/encoded"], *boxes)
