"""An EAST record: the encoded image, its boxes, and its maps."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe.east.maps import MIN_TEXT_PX, blank_maps, make_maps
from tfpipe.east.types import Flags, Geometry, Maps, Quads
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.records import Feature, Records
from tfpipe.records.discovery import NoRecordsError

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
    maps.score.ravel()[:] = np.frombuffer(zlib.decompress(record["maps/score"]), np.uint8)
    maps.mask.ravel()[:] = np.frombuffer(zlib.decompress(record["maps/mask"]), np.uint8)
    cells = np.frombuffer(zlib.decompress(record["maps/geometry"]), "<f4")
    maps.geometry[maps.score > 0] = cells.reshape(-1, maps.geometry.shape[-1])
    return maps
