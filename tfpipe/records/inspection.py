"""What a data set holds, in brief, and its index in DALI's layout."""

import posixpath
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.files import PathLike, as_path
from tfpipe._common.output_folder import OutputFolder
from tfpipe.errors import InputError
from tfpipe.records.features import Feature, Layout
from tfpipe.records.random_access import Records
from tfpipe.records.reading import indexes
from tfpipe.records.reading.discovery import Paths
from tfpipe.records.reading.store import Store

_PREVIEW_VALUES = 8
_PREVIEW_CHARACTERS = 48


@dataclass(frozen=True)
class DataSetSummary:
    """`size` is in bytes as stored. `record_bytes` holds the smallest, mean and largest, frames included."""

    path: str
    records: int
    shards: int
    size: int
    compression: list[str]
    layout: Layout
    record_bytes: dict[str, int]
    features: dict[str, Feature]
    metadata: dict[str, Any]
    record: dict[str, str]


def summarise(path: Paths, record: int = 0) -> DataSetSummary:
    """`record` is the number of the one that is shown, each value as a short line of text."""
    records = Records(path)
    store = records.store
    if len(records) and not -len(records) <= record < len(records):
        raise InputError(f"{store.name} has no record {record}; its records are 0 to {len(records) - 1}.")
    store.load_offsets(range(len(store.files)))
    sizes = (np.diff(store.offsets(number)) for number, file in enumerate(store.files) if file.records)
    extremes = [int(size) for part in sizes for size in (part.min(), part.max())] or [0]
    return DataSetSummary(
        path=store.name,
        records=len(records),
        shards=len(store.files),
        size=sum(file.size for file in store.files),
        compression=sorted({file.compression for file in store.files if file.compression}),
        layout=records.decoder.layout,
        record_bytes={"smallest": min(extremes), "mean": round(records.mean_record_bytes), "largest": max(extremes)},
        features=records.features,
        metadata=records.metadata,
        record={name: _preview(value) for name, value in records[record].items()} if len(records) else {},
    )


def write_dali_index(path: Paths, out: PathLike | None = None) -> list[Path]:
    """Writes `<file>.idx` for each file into `out`, or beside it, where it also spares tfpipe's scan on opening."""
    store = Store(path)
    targets = []
    for file in store.files:
        if file.compression:
            raise InputError(f"{file.path} is compressed, and DALI's index is for plain files; decompress it first.")
        folder, name = posixpath.split(file.path)
        targets.append(as_path(folder if out is None else out) / (name + indexes.DALI_SUFFIX))
    if len(set(targets)) < len(targets):
        raise InputError(f"{store.name}: two files have the same name; index them into separate folders.")
    folders = {folder: OutputFolder(folder) for folder in {target.parent for target in targets}}
    for number, target in enumerate(targets):
        folders[target.parent].write(target.name, indexes.dali_index(store.offsets(number)))
    return targets


def _preview(value: Any) -> str:
    if isinstance(value, (bytes, str)):
        if len(value) <= _PREVIEW_CHARACTERS:
            return repr(value)
        unit = "bytes" if isinstance(value, bytes) else "characters"
        return f"{value[: _PREVIEW_CHARACTERS // 3]!r}... ({len(value):,} {unit})"
    if not isinstance(value, np.ndarray):
        return str(value)
    shown = [_preview(item) for item in value.flat[:_PREVIEW_VALUES]]
    if value.size > _PREVIEW_VALUES:
        shown.append("...")
    shape = f" shape {value.shape}" if value.ndim > 1 or value.size > _PREVIEW_VALUES else ""
    return f"[{', '.join(shown)}]{shape}"
