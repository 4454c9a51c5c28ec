"""Checking every byte of a data set: both CRCs of each record, and each file against the manifest and its index."""

from collections.abc import Iterator
from dataclasses import dataclass

import google_crc32c
import numpy as np

from tfpipe.parallel import map_in_order
from tfpipe.progress import progress
from tfpipe.records import indexes, storage
from tfpipe.records.compression import file_pieces, sniff, uncompressed
from tfpipe.records.discovery import Found, Paths, by_split, find_shards
from tfpipe.records.framing import Fault, Frames
from tfpipe.records.manifest import DamagedManifestError
from tfpipe.records.scanning import scan
from tfpipe.records.shard_file import count_problem, size_fault


@dataclass(frozen=True)
class Verification:
    """`records` counts the sound ones."""

    records: int
    shards: int
    faults: list[Fault]


def verify(path: Paths) -> Verification:
    """Takes what `Records` takes, or a folder of splits."""
    found, faults = [], []
    for part in by_split(path).values():
        shards, manifest_faults = find_despite_damage(part)
        found += shards
        faults += manifest_faults
    records = 0
    with progress("Verifying shards", len(found)) as advance:
        for sound, shard_faults in map_in_order(_verify_shard, found):
            records += sound
            faults += shard_faults
            advance()
    return Verification(records, len(found), faults)


def find_despite_damage(path: Paths) -> tuple[list[Found], list[Fault]]:
    try:
        return find_shards(path), []
    except DamagedManifestError as error:
        return find_shards(path, use_manifests=False), [error.fault]


def examine(found: Found) -> Iterator[Frames | Fault]:
    """A file's sound records and its faults. One fault is not reported again by the checks of the whole file."""
    shard = found.shard
    wrong_size = shard and size_fault(found, shard)
    if wrong_size and not storage.exists(found.path):
        yield wrong_size
        return
    offsets = indexes.stored_offsets(found.folder, shard) if shard else None
    checksum = records = end = 0
    is_damaged, index_fits = False, offsets is not None

    def pieces() -> Iterator[bytes]:
        nonlocal checksum
        for piece in file_pieces(found.path):
            checksum = google_crc32c.extend(checksum, piece)
            yield piece

    stream = uncompressed(pieces(), shard.compression if shard else sniff(found.path)[0])
    for item in scan(found.path, stream, None if wrong_size else offsets):
        yield item
        if isinstance(item, Fault):
            is_damaged = True
            continue
        if offsets is not None:
            index_fits &= np.array_equal(offsets[records : records + len(item.sizes)], end + item.starts)
        records, end = records + len(item.sizes), end + len(item.data)
    if not shard or is_damaged:
        return
    if wrong_size:
        yield wrong_size
    elif records != shard.records:
        yield Fault(found.path, count_problem(records, shard.records))
    elif checksum != shard.crc32c or end != shard.raw_size:
        yield Fault(found.path, "its records are sound, but it is not the file that the manifest describes")
    elif not index_fits:
        yield Fault(storage.join(found.folder, shard.index_name), "the index is missing or does not fit its shard")


def _verify_shard(found: Found) -> tuple[int, list[Fault]]:
    records, faults = 0, []
    for item in examine(found):
        if isinstance(item, Fault):
            faults.append(item)
        else:
            records += len(item.sizes)
    return records, faults
