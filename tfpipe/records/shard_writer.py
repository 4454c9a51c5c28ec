"""One shard file and its index."""

from collections.abc import Iterable
from pathlib import Path

import google_crc32c
import numpy as np
from zlib_ng import zlib_ng as zlib

from tfpipe.errors import InputError
from tfpipe.files import atomic_path, write_whole
from tfpipe.records.compression import WINDOW_BITS
from tfpipe.records.manifest import INDEX_ENTRY, Shard, shard_name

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
            file.write(stored)  # type: ignore[arg-type]
            sizes.append(frame_sizes)
        if compressor:
            trailer = compressor.flush()
            checksum = google_crc32c.extend(checksum, trailer)
            file.write(trailer)
        offsets = np.cumsum(np.concatenate(sizes))
        shard = Shard(name, len(offsets) - 1, file.tell(), int(offsets[-1]), checksum)
    write_whole(folder / shard.index_name, offsets.astype(INDEX_ENTRY).tobytes())
    return shard
