"""Examples to a data set."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.files import PathLike, naming_errors
from tfpipe.records.encoder import Encoder, Examples
from tfpipe.records.features import Features
from tfpipe.records.manifest import Manifest, Shard, checked_metadata
from tfpipe.records.shard_writer import EncodedFrames, checked_compression, save_shard
from tfpipe.records.staging import Staging

MAX_SHARDS = 99_999
_COPY_BYTES = 1 << 20


def write(
    examples: Examples,
    out: PathLike,
    *,
    features: Features | None = None,
    shards: int | None = None,
    shard_mib: float = 128,
    compression: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    delete: bool = False,
) -> Manifest:
    """Writes an iterable of dicts, or one dict of whole columns, as a data set in the folder `out`, in order.

    There are `shards` files with equal record counts, or else files of equal size, about `shard_mib` at most.
    """
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out is {out!r:.60}; give the examples first, and then the folder to write.")
    if shards is not None and not (isinstance(shards, (int, np.integer)) and 1 <= shards <= MAX_SHARDS):
        raise InputError(f"shards is {shards!r}; it is a whole number from 1 to {MAX_SHARDS}.")
    if not shard_mib > 0:
        raise InputError(f"shard_mib is {shard_mib!r}; it must be above 0.")
    compression, metadata, encoder = checked_compression(compression), checked_metadata(metadata), Encoder(features)
    # The cuts depend on totals that an iterable reveals only at its end, so the frames wait in one file.
    with Staging(out, delete=delete) as staging, tempfile.TemporaryFile(dir=staging.folder()) as spool:
        sizes = [np.zeros(1, np.int64)]
        for frames in encoder.frames(examples):
            with naming_errors(out):
                spool.write(frames.data.data)
            sizes.append(frames.sizes)
        offsets = np.cumsum(np.concatenate(sizes))
        if len(offsets) == 1:
            raise InputError(f"{out}: there are no records to write; was the iterable already used up?")
        cuts = _cuts(offsets, shards, shard_mib)
        written = []
        # Last first, so that the spool shrinks as the shards grow.
        for index in reversed(range(len(cuts) - 1)):
            pieces = _cut_tail(spool, offsets[cuts[index] : cuts[index + 1] + 1])
            written.append(save_shard(staging.folder(), index, len(cuts) - 1, pieces, compression))
        return staging.finish(encoder.features, written, metadata=metadata)


def write_shard(
    folder: PathLike, index: int, count: int, examples: Examples, features: Features, compression: str | None = None
) -> Shard:
    """Writes shard `index` of `count` into a `Staging` folder, from any process. Equal examples give equal bytes."""
    pieces = ((frames.data, frames.sizes) for frames in Encoder(features).frames(examples))
    return save_shard(Path(folder), index, count, pieces, checked_compression(compression))


def _cuts(offsets: np.ndarray, shards: int | None, shard_mib: float) -> np.ndarray:
    """The record at which each shard begins, then the number of records."""
    records, size = len(offsets) - 1, offsets[-1]
    if shards is not None:
        return -(np.arange(shards + 1) * -records // shards)
    count = min(math.ceil(size / (shard_mib * 2**20)), records, MAX_SHARDS)
    return np.unique(np.searchsorted(offsets, np.linspace(0, size, max(count, 1) + 1)))


def _cut_tail(spool: IO[bytes], offsets: np.ndarray) -> Iterator[EncodedFrames]:
    buffer = np.empty(_COPY_BYTES, np.uint8)
    yield buffer[:0], np.diff(offsets)
    spool.seek(offsets[0])
    while size := spool.readinto(buffer):  # type: ignore[attr-defined]
        yield buffer[:size], offsets[:0]
    spool.truncate(offsets[0])
