"""Writing examples as a data set: its shard files and their indexes."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
from zlib_ng import zlib_ng as zlib

from tfpipe._common.bucket_path import BucketPath
from tfpipe._common.files import PathLike, as_path, atomic_path, naming_errors, write_whole
from tfpipe.errors import InputError
from tfpipe.records.features import Features
from tfpipe.records.manifest import INDEX_ENTRY, Manifest, Shard, checked_metadata, shard_name
from tfpipe.records.reading.compression import WINDOW_BITS
from tfpipe.records.writing.examples import Encoder, Examples
from tfpipe.records.writing.staging import Staging

MAX_SHARDS = 99_999
_COPY_BYTES = 1 << 20

# Bytes of a shard in order, and the sizes of the frames that begin in them or later.
EncodedFrames = tuple[np.ndarray, np.ndarray]


def checked_compression(compression: str | None) -> str | None:
    if compression and str(compression).lower() != "gzip":
        raise InputError(f"compression is {compression!r}; it is None or 'gzip'.")
    return "gzip" if compression else None


def save_shard(folder: Path, index: int, count: int, pieces: Iterable[EncodedFrames], compression: str | None) -> Shard:
    """Both files appear only when whole, so a second try may run beside or after a failed one."""
    name = shard_name(index, count, compression)
    sizes, checksum = [np.zeros(1, np.int64)], 0
    with atomic_path(folder / name) as staged, staged.open("wb") as file:
        # zlib's gzip header holds no time or name, so the bytes depend on the records alone.
        compressor = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        for data, frame_sizes in pieces:
            stored = compressor.compress(data.data) if compressor else data
            checksum = google_crc32c.extend(checksum, stored)
            file.write(stored)
            sizes.append(frame_sizes)
        if compressor:
            trailer = compressor.flush()
            checksum = google_crc32c.extend(checksum, trailer)
            file.write(trailer)
        offsets = np.cumsum(np.concatenate(sizes))
        shard = Shard(name, len(offsets) - 1, file.tell(), int(offsets[-1]), checksum)
    write_whole(folder / shard.index_name, offsets.astype(INDEX_ENTRY).tobytes())
    return shard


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
    is_remote = isinstance(as_path(out), BucketPath)
    # The cuts depend on totals that an iterable reveals only at its end, so the frames wait in one file.
    with (
        Staging(out, delete=delete) as staging,
        tempfile.TemporaryFile(dir=None if is_remote else staging.folder()) as spool,
    ):
        sizes = [np.zeros(1, np.int64)]
        for frames in encoder.frames(examples):
            with naming_errors(tempfile.gettempdir() if is_remote else out):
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
    return save_shard(as_path(folder), index, count, pieces, checked_compression(compression))


def _cuts(offsets: np.ndarray, shards: int | None, shard_mib: float) -> np.ndarray:
    """The record at which each shard begins, then the number of records."""
    records, size = len(offsets) - 1, offsets[-1]
    if shards is not None:
        return (np.arange(shards + 1) * records + shards - 1) // shards
    count = min(math.ceil(size / (shard_mib * 2**20)), records, MAX_SHARDS)
    return np.unique(np.searchsorted(offsets, np.linspace(0, size, max(count, 1) + 1)))


def _cut_tail(spool: IO[bytes], offsets: np.ndarray) -> Iterator[EncodedFrames]:
    """Gives the spool's frames from `offsets[0]` to its end, their sizes first, and then cuts them off it."""
    buffer = np.empty(_COPY_BYTES, np.uint8)
    yield buffer[:0], np.diff(offsets)
    spool.seek(offsets[0])
    while size := spool.readinto(buffer):  # type: ignore[attr-defined]
        yield buffer[:size], offsets[:0]
    spool.truncate(offsets[0])
