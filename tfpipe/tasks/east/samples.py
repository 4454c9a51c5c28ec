"""Labelled images from either of the places that hold them: label files, or shards."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfpipe.files import PathLike
from tfpipe.records import Records
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.tasks.east.schema import open_east
from tfpipe.tasks.stored_splits import pick_split, stored_splits

_logger = logging.getLogger(__name__)


def read_samples(data: PathLike, **label_options: Any) -> Sequence[Sample]:
    """Of a folder of splits, test, or else val. `label_options` are those of `read_labels`."""
    splits = stored_splits(Path(data))
    if not splits:
        return read_labels(data, **label_options)
    folder = pick_split(splits, data, "test", "val")
    if "" not in splits:
        _logger.info("reading the %s split of %s", folder.name, data)
    return _StoredSamples(open_east(folder))


class _StoredSamples(Sequence[Sample]):
    def __init__(self, records: Records) -> None:
        self._records = records

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, number: Any) -> Any:
        if isinstance(number, slice):
            return _StoredSamples(self._records[number])
        record = self._records[number]
        boxes = record["boxes/quads"], record["boxes/ignore"], tuple(record["boxes/texts"])
        return Sample(record["image/name"], record["image/encoded"], *boxes)
