"""What is known of one file once it has been opened."""

import logging
from dataclasses import dataclass

import google_crc32c
import numpy as np

from tfpipe.records import indexes, storage
from tfpipe.records.compression import sniff
from tfpipe.records.discovery import Found
from tfpipe.records.framing import Fault
from tfpipe.records.manifest import Shard
from tfpipe.records.survey import Survey

_logger = logging.getLogger(__name__)
_CHECKSUM_HEAD_BYTES = 1 << 16


@dataclass(frozen=True)
class ShardFile:
    path: str
    compression: str | None
    records: int
    size: int
    raw_size: int
    checksum: int
    found: Found

    def load_offsets(self) -> np.ndarray:
        """Of a file that a manifest lists."""
        assert self.found.shard
        offsets = indexes.stored_offsets(self.found.folder, self.found.shard)
        if offsets is None:
            _logger.warning("%s: its index is missing or damaged, so the file is scanned instead.", self.path)
            offsets = indexes.scanned_offsets(self.path, self.compression)
        if len(offsets) - 1 != self.records or offsets[-1] != self.raw_size:
            raise Fault(self.path, count_problem(len(offsets) - 1, self.records)).error()
        return offsets


def open_listed(found: Found, shard: Shard) -> ShardFile:
    """Checks the size alone, which is enough to catch a missing or short file before training starts."""
    if fault := size_fault(found, shard):
        raise fault.error()
    return ShardFile(found.path, shard.compression, shard.records, shard.size, shard.raw_size, shard.crc32c, found)


def open_unlisted(found: Found, survey: Survey) -> tuple[ShardFile, np.ndarray, bool]:
    """(the file, its offsets, whether the survey saw its records)."""
    size, (compression, _) = storage.size_of(found.path), sniff(found.path)
    offsets = None if compression else indexes.dali_offsets(found.path, size)
    is_scanned = offsets is None
    if offsets is None:
        offsets = indexes.scanned_offsets(found.path, compression, survey.add)
    checksum = google_crc32c.value(offsets.tobytes() + storage.read_bytes(found.path, _CHECKSUM_HEAD_BYTES))
    return (
        ShardFile(found.path, compression, len(offsets) - 1, size, int(offsets[-1]), checksum, found),
        offsets,
        is_scanned,
    )


def size_fault(found: Found, shard: Shard) -> Fault | None:
    try:
        size = storage.size_of(found.path)
    except FileNotFoundError:
        return Fault(found.path, f"the file is missing, though the manifest lists it with {shard.records} records")
    if size == shard.size:
        return None
    fault = Fault(found.path, f"the file has {size} bytes, but the manifest says {shard.size}")
    offsets = None if shard.compression or size > shard.size else indexes.stored_offsets(found.folder, shard)
    if offsets is None:
        return fault
    first_lost = int(np.searchsorted(offsets, size, "right")) - 1
    return fault._replace(record=first_lost, offset=int(offsets[first_lost]))


def count_problem(found: int, listed: int) -> str:
    return f"the file has {found} records, but the manifest says {listed}"
