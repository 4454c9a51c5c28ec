"""Which split of a folder of shards is meant."""

from collections.abc import Mapping
from pathlib import Path

from tfpipe.records import find_splits
from tfpipe.splits import FOR_SHOWING, choose_split

stored_splits = find_splits


def find_split(splits: Mapping[str, Path], *_: str) -> Path | None:
    return choose_split(splits, FOR_SHOWING, "the data") if splits else None
