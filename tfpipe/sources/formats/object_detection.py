"""The TensorFlow Object Detection API's TFRecords: an Example for each image, with its file and its upright boxes."""

from collections.abc import Collection, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.records import Records
from tfpipe.records.reading.discovery import FoundShard, missing_shards
from tfpipe.sources.images import is_image
from tfpipe.sources.parsing.page import Page, Shape, each_page
from tfpipe.sources.parsing.shapes import described, numbers, rectangle
from tfpipe.sources.problems import FileError, Problem, error, quoted

_IMAGE, _OBJECT = "image/encoded", "image/object/"
_SIDES = ("bbox/xmin", "bbox/ymin", "bbox/xmax", "bbox/ymax")
_COLUMNS = (*_SIDES, "class/text", "class/label", "text", "difficult", "is_crowd", "group_of", "weight")


def read(file: Path) -> Iterator[Page]:
    names: set[str] = set()

    def read_record(page: Page, record: dict[str, Any]) -> Page:
        written = "".join(_values(record, "image/filename")[:1] or map(str, _values(record, "image/source_id")[:1]))
        name = Path(PureWindowsPath(written).name or "image")
        name = name if is_image(name) else Path(f"{name}.jpg")
        name = name.with_stem(f"{name.stem}-{len(names)}") if str(name) in names else name
        names.add(str(name))
        page.image, page.in_fractions = f"{file.name}/{name}", True
        image = record[_IMAGE] if isinstance(record[_IMAGE], bytes) else b"".join(record[_IMAGE][:1])
        if not image:
            raise ValueError(f"{_IMAGE} is empty")
        page.with_size(*(sum(_values(record, f"image/{side}")) for side in ("height", "width")))
        page.with_shapes([(page.where, box) for box in _boxes(record)], _read_box)
        page.embedded_image = image
        return page

    return each_page(file, _records(file), read_record)


def missing_files(source: PathLike, files: list[Path]) -> list[Problem]:
    """The absent files that names such as `train.record-00001-of-00004` promise."""
    faults = missing_shards(source, [FoundShard(str(file.absolute())) for file in files])
    return [error("unreadable-file", fault.shard, None, f"{fault.problem}; copy it again.") for fault in faults]


def missing_features(names: Collection[str]) -> list[str]:
    """The features that these records need, and that are not among `names`."""
    return [name for name in (_IMAGE, *(_OBJECT + side for side in _SIDES)) if name not in names]


def _records(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        records = Records(file)
        if missing := missing_features(records.features):
            raise InputError(f"its records have no {missing[0]!r}, so they are not those of the Object Detection API.")
        for number, record in enumerate(records):
            yield f"record {number}", record
    except InputError as failure:
        raise FileError("unreadable-file", file, None, str(failure).removeprefix(f"{file}: ")) from None


def _values(record: dict[str, Any], name: str) -> list[Any]:
    """A feature comes as one value where every record has exactly one."""
    value = record.get(name, [])
    values = [value] if isinstance(value, bytes | str) else np.ravel(value).tolist()
    return [value.decode(errors="replace") if isinstance(value, bytes) else value for value in values]


def _boxes(record: dict[str, Any]) -> list[dict[str, Any]]:
    columns = {name: values for name in _COLUMNS if (values := _values(record, _OBJECT + name))}
    if len(counts := {len(values) for values in columns.values()}) > 1:
        raise ValueError(f"the lists under {_OBJECT} have from {min(counts)} to {max(counts)} values, not one a box")
    return [dict(zip(columns, box, strict=True)) for box in zip(*columns.values(), strict=True)]


def _read_box(box: dict[str, Any]) -> Shape:
    sides = numbers([box[side] for side in _SIDES])
    if not all(-1 < side < 2 for side in sides):
        raise ValueError(f"found the box {quoted(sides)}, where fractions of the image's size are expected")
    shape = described(rectangle(*sides), box, str(box.get("class/text", box.get("class/label", ""))))
    return shape._replace(ignore=True) if box.get("group_of") or box.get("weight") == 0 else shape
