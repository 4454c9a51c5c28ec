"""What is known of one file once it has been opened."""

import contextlib
import logging
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tfpipe.records.codec.framing import REMEDY, DamageError, Fault
from tfpipe.records.manifest import Shard
from tfpipe.records.reading import indexes, storage
from tfpipe.records.reading.compression import ChecksummedPieces, file_pieces, sniff
from tfpipe.records.reading.discovery import FoundShard
from tfpipe.records.reading.feature_inference import FeatureInference

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ShardFile:
    path: str
    compression: str | None
    records: int
    raw_size: int
    stamp: storage.Stamp
    known_checksum: int | None
    found: FoundShard

    @property
    def size(self) -> int:
        return self.stamp.size

    @cached_property
    def checksum(self) -> int:
        """The CRC-32C of the whole file. Where an index spared the scan, the file is read for it now."""
        if self.known_checksum is not None:
            return self.known_checksum
        pieces = ChecksummedPieces(self.path)
        for _ in pieces:
            pass
        self.require_unchanged()
        return pieces.checksum

    def require_unchanged(self, symptom: Exception | None = None) -> None:
        """Called after a read, it shows that what was read came from the file that was opened."""
        with contextlib.suppress(FileNotFoundError):
            if storage.stamp_of(self.path) == self.stamp:
                return
        finding = str(symptom).removesuffix(REMEDY) if isinstance(symptom, DamageError) else ""
        raise DamageError(
            f"{finding}{self.path} has been changed or removed since it was opened. Open the data again once it is "
            "whole, and while it is being read, write new data to another folder."
        ) from None

    def load_offsets(self) -> np.ndarray:
        """The offsets of a file that a manifest lists: from its index, or else from a scan."""
        assert self.found.shard
        offsets = indexes.stored_offsets(self.found.folder, self.found.shard)
        if offsets is None:
            _logger.warning("%s: its index is missing or damaged, so the file is scanned instead.", self.path)
            offsets = indexes.scanned_offsets(self.path, file_pieces(self.path), self.compression)
        if len(offsets) - 1 != self.records or offsets[-1] != self.raw_size:
            raise Fault(self.path, count_problem(len(offsets) - 1, self.records)).error()
        return offsets


def open_listed(found: FoundShard, shard: Shard) -> ShardFile:
    """Checks the size alone, which is enough to catch a missing or short file before training starts."""
    with contextlib.suppress(FileNotFoundError):
        if (stamp := storage.stamp_of(found.path)).size == shard.size:
            return ShardFile(found.path, shard.compression, shard.records, shard.raw_size, stamp, shard.crc32c, found)
    raise (size_fault(found, shard) or Fault(found.path, "the file is being replaced")).error()


def open_unlisted(found: FoundShard, inference: FeatureInference) -> tuple[ShardFile, np.ndarray, bool]:
    """(the file, its offsets, whether its records were used to infer features)."""
    stamp, (compression, _) = storage.stamp_of(found.path), sniff(found.path)
    offsets, checksum = None if compression else indexes.dali_offsets(found.path, stamp.size), None
    if offsets is None:
        pieces = ChecksummedPieces(found.path)
        offsets = indexes.scanned_offsets(found.path, pieces, compression, inference.add)
        checksum = pieces.checksum
    file = ShardFile(found.path, compression, len(offsets) - 1, int(offsets[-1]), stamp, checksum, found)
    return file, offsets, checksum is not None


def size_fault(found: FoundShard, shard: Shard) -> Fault | None:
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
