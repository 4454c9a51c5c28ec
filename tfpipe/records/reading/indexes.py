"""Where each record begins: from our index, from one in DALI's layout, or from a scan.

Offsets are [records + 1], in uncompressed bytes, and end with the file's uncompressed size.
"""

import io
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from tfpipe.records.codec import framing
from tfpipe.records.codec.framing import FINDINGS, FRAME_BYTES, HEADER_BYTES, Fault, Frames
from tfpipe.records.manifest import INDEX_ENTRY, Shard
from tfpipe.records.reading import storage
from tfpipe.records.reading.compression import BrokenStreamError, uncompressed

DALI_SUFFIX = ".idx"
_RUN_RECORDS = 8192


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
    except ValueError, OverflowError:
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


def scan(path: str, pieces: Iterable[bytes], offsets: np.ndarray | None = None) -> Iterator[Frames | Fault]:
    """Reads a whole file: runs of sound frames, each end to end in its buffer, and the faults between them.

    Trusted `offsets` say where the record after a fault begins. Without them it is searched for.
    """
    stream, record = _Stream(pieces), 0
    while stream.fill(HEADER_BYTES) or len(stream.data):
        sizes = np.empty(_RUN_RECORDS, np.int64)
        count, finding, size = framing.walk(stream.data, 0, sizes)
        if count:
            sizes = sizes[:count].copy()
            yield Frames(stream.data[: sizes.sum()], np.cumsum(sizes) - sizes, sizes)
            stream.skip(int(sizes.sum()))
            record += count
        elif finding != framing.CUT_SHORT or not stream.fill(size):
            if finding == framing.CUT_SHORT and stream.failure:
                break
            is_doubtful = finding == framing.BAD_HEADER and not stream.offset and offsets is None
            doubt = ", so this may not be a TFRecord file" if is_doubtful else ""
            yield Fault(path, FINDINGS[finding] + doubt, record, stream.offset)
            record += 1
            if offsets is not None and record < len(offsets) and offsets[record - 1] == stream.offset:
                stream.skip(int(offsets[record]) - stream.offset)
            elif finding == framing.CUT_SHORT:
                return
            else:
                _skip_to_next_header(stream, size)
    if stream.failure:
        yield Fault(path, stream.failure, record, stream.offset)


class _Stream:
    """`data` holds the bytes from `offset` on. It grows only by bytes that have arrived."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self.data, self.offset, self.failure = np.empty(0, np.uint8), 0, ""
        self._pieces = iter(pieces)

    def fill(self, size: int) -> bool:
        """Whether `size` bytes could be had."""
        parts, available = [self.data], len(self.data)
        try:
            while available < size and (piece := next(self._pieces, None)) is not None:
                parts.append(np.frombuffer(piece, np.uint8))
                available += len(piece)
        except BrokenStreamError as error:
            self.failure = str(error)
        if len(parts) > 1:
            self.data = np.concatenate(parts)
        return available >= size

    def skip(self, size: int) -> None:
        self.fill(size)
        size = min(int(size), len(self.data))
        self.data, self.offset = self.data[size:], self.offset + size


def _skip_to_next_header(stream: _Stream, stated_size: int) -> None:
    # The stated size comes first, so that records stored inside a damaged one are not taken for the file's own.
    if stated_size > HEADER_BYTES:
        stream.fill(stated_size + HEADER_BYTES)
        rest = stream.data[stated_size:][:HEADER_BYTES]
        if framing.next_header(rest, 0) == 0:
            stream.skip(stated_size)
            return
    stream.skip(1)
    while stream.fill(HEADER_BYTES):
        place = framing.next_header(stream.data, 0)
        stream.skip(place)
        if len(stream.data) >= HEADER_BYTES:
            return
    stream.skip(len(stream.data))
