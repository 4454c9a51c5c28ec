"""Reading a file from end to end, checking every frame and finding the way past damage."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfpipe.records import framing
from tfpipe.records.compression import BrokenStreamError
from tfpipe.records.framing import FINDINGS, HEADER_BYTES, Fault, Frames

_RUN_RECORDS = 8192


def scan(path: str, pieces: Iterable[bytes], offsets: np.ndarray | None = None) -> Iterator[Frames | Fault]:
    """Runs of sound frames, each end to end in its buffer, and the faults between them.

    Trusted `offsets` say where the record after a fault begins. Without them it is searched for.
    """
    stream, record = _Stream(pieces), 0
    while stream.fill(HEADER_BYTES) or len(stream.data):
        sizes = np.empty(_RUN_RECORDS, np.int64)
        count, finding, size = framing.walk(stream.data, 0, sizes)
        if count:
            sizes = sizes[:count].copy()
            yield Frames(stream.data[: sizes.sum()], np.cumsum(sizes) - sizes, sizes)
            stream.skip(sizes.sum())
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
