"""Labelled images from either of the places that hold them: label files, or shards."""

from collections.abc import Sequence
from typing import Any

from tfpipe.files import PathLike
from tfpipe.records import Records, find_splits
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.splits import FOR_SCORING, choose_split, own_splits
from tfpipe.tasks.east.schema import open_east


def read_samples(data: PathLike, use: Sequence[str] = FOR_SCORING, **label_options: Any) -> Sequence[Sample]:
    """Of data with splits, the one for this use. `label_options` are those of `read_labels`."""
    if splits := find_splits(data):
        return StoredSamples(open_east(choose_split(splits, use, data)))
    return choose_split(own_splits(read_labels(data, **label_options), data), use, data)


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
