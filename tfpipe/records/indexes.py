"""Where each record begins: from our index, from one in DALI's layout, or from a scan.

Offsets are [records + 1], in uncompressed bytes, and end with the file's uncompressed size.
"""

import io
from collections.abc import Callable, Iterable

import numpy as np

from tfpipe.records import storage
from tfpipe.records.compression import uncompressed
from tfpipe.records.framing import FRAME_BYTES, Fault, Frames
from tfpipe.records.manifest import INDEX_ENTRY, Shard
from tfpipe.records.scanning import scan

DALI_SUFFIX = ".idx"


def stored_offsets(folder: str, shard: Shard) -> np.ndarray | None:
    """None where the index is missing or does not fit the manifest."""
    size = (shard.records + 1) * np.dtype(INDEX_ENTRY).itemsize
    try:
        data = storage.read_bytes(storage.join(folder, shard.index_name), size + 1)
    except FileNotFoundError:
        return None
    return _if_plausible(np.frombuffer(data, INDEX_ENTRY), shard.raw_size) if len(data) == size else None


def dali_offsets(path: str, size: int) -> np.ndarray | None:
    """From the index beside a plain file. None where there is none that fits it."""
    index = path + DALI_SUFFIX
    if not storage.exists(index) or storage.stamp_of(index).modified_ns < storage.stamp_of(path).modified_ns:
        return None
    try:
        numbers = np.array(storage.read_bytes(index, 2 * size).split(), np.int64)
    except (ValueError, OverflowError):
        return None
    return _if_plausible(np.append(numbers[::2], numbers[-2:].sum()), size)


def dali_index(offsets: np.ndarray) -> bytes:
    """A line for each record: its offset and its size, frame included."""
    lines = io.StringIO()
    np.savetxt(lines, np.stack([offsets[:-1], np.diff(offsets)], axis=1), "%d")
    return lines.getvalue().encode()


def scanned_offsets(
    path: str, pieces: Iterable[bytes], compression: str | None, visit: Callable[[Frames], None] | None = None
) -> np.ndarray:
    """Raises at the first fault."""
    sizes = [np.zeros(1, np.int64)]
    for found in scan(path, uncompressed(pieces, compression)):
        if isinstance(found, Fault):
            raise found.error()
        sizes.append(found.sizes)
        if visit:
            visit(found)
    return np.cumsum(np.concatenate(sizes))


def _if_plausible(offsets: np.ndarray, raw_size: int) -> np.ndarray | None:
    offsets = offsets.astype(np.int64)
    is_inside = offsets[0] == 0 and offsets[-1] == raw_size and offsets.min() == 0 and offsets.max() == raw_size
    return offsets if is_inside and (np.diff(offsets) >= FRAME_BYTES).all() else None
