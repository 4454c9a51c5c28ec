"""Telling plain, gzip and zlib files apart, and reading each as a stream of bounded pieces."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from zlib_ng import zlib_ng as zlib

from tfpipe._common import bucket_client
from tfpipe.records.codec.framing import HEADER_BYTES, next_header
from tfpipe.records.reading import storage

WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_PIECE_BYTES = 1 << 20
_INPUT_BYTES = 1 << 16
_SEARCH_BYTES = 16 << 20
_ZlibError: Any = zlib.error  # Its stub declares an instance.


class BrokenStreamError(Exception):
    """The compressed stream gives no more, though it has not ended properly."""


def sniff(path: str) -> tuple[str | None, bool]:
    """(compression, whether the content begins as a record does).

    The record header is tried first, since a length can spell gzip's own signature.
    """
    head = storage.read_bytes(path, _INPUT_BYTES)
    if _begins_with_header(head):
        return None, True
    is_zlib = len(head) > 1 and head[0] & 0x8F == 0x08 and int.from_bytes(head[:2]) % 31 == 0
    if head.startswith(b"\x1f\x8b\x08"):
        compression = "gzip"
    elif is_zlib:
        compression = "zlib"
    else:
        return None, False
    with contextlib.suppress(_ZlibError):
        inflated = zlib.decompressobj(WINDOW_BITS[compression]).decompress(head, HEADER_BYTES)
        return compression, _begins_with_header(inflated)
    # Two bytes are too weak a signature to trust: a plain file with a damaged first length may have them.
    return "gzip" if compression == "gzip" else None, False


def has_later_header(path: str) -> bool:
    """Whether a sound header follows the start of a plain file, as it does where only the first one is damaged."""
    head = storage.read_bytes(path, _INPUT_BYTES)
    # The high half of a length is zero, as in few other files, so there it pays to look past a long first record.
    if len(head) == _INPUT_BYTES and head[4:8].count(0) >= 3:
        head = storage.read_bytes(path, _SEARCH_BYTES)
    return next_header(np.frombuffer(bytearray(head), np.uint8), 0) + HEADER_BYTES <= len(head)


def file_pieces(path: str) -> Iterator[bytes]:
    if storage.is_remote(path):
        yield from bucket_client.stream(path)
        return
    with Path(path).open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            yield piece


class ChecksummedPieces:
    """`file_pieces`, and the CRC-32C of those given so far."""

    def __init__(self, path: str) -> None:
        self._path, self.checksum = path, 0

    def __iter__(self) -> Iterator[bytes]:
        for piece in file_pieces(self._path):
            self.checksum = google_crc32c.extend(self.checksum, piece)
            yield piece


def uncompressed(pieces: Iterable[bytes], compression: str | None) -> Iterator[bytes]:
    """Gives all that can be read before it raises `BrokenStreamError`."""
    if compression is None:
        yield from pieces
        return
    inflater: Any = zlib.decompressobj(WINDOW_BITS[compression])
    for piece in pieces:
        for start in range(0, len(piece), _INPUT_BYTES):
            waiting = piece[start : start + _INPUT_BYTES]
            while waiting:
                if inflater.eof:  # Compressed files that were joined end to end are one valid file.
                    inflater = zlib.decompressobj(WINDOW_BITS[compression])
                before = inflater.copy()
                try:
                    yield inflater.decompress(waiting, _PIECE_BYTES)
                except _ZlibError as error:
                    yield from _until_failure(before, waiting)
                    raise BrokenStreamError(f"the {compression} stream is damaged ({error})") from None
                waiting = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise BrokenStreamError(f"the {compression} stream is cut short")


def _until_failure(inflater: Any, data: bytes) -> Iterator[bytes]:
    """zlib discards the output of a call that fails, so the same bytes go in again one at a time."""
    with contextlib.suppress(_ZlibError):
        for place in range(len(data)):
            yield inflater.decompress(data[place : place + 1])


def _begins_with_header(head: bytes) -> bool:
    return len(head) >= HEADER_BYTES and next_header(np.frombuffer(bytearray(head[:HEADER_BYTES]), np.uint8), 0) == 0
