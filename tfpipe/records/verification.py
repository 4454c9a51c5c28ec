"""Verifying every byte of a data set against its CRCs, manifest and indexes, and repairing one that is damaged."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfpipe._common.files import PathLike, as_path, real_path
from tfpipe._common.parallel import map_in_order
from tfpipe._common.progress import progress
from tfpipe.errors import InputError
from tfpipe.records.codec.framing import Fault, Frames
from tfpipe.records.manifest import MANIFEST, DamagedManifestError, has_our_indexes
from tfpipe.records.reading import indexes, storage
from tfpipe.records.reading.compression import ChecksummedPieces, sniff, uncompressed
from tfpipe.records.reading.discovery import (
    FoundShard,
    NoRecordsError,
    Paths,
    by_split,
    describe,
    find_shards,
    missing_shards,
)
from tfpipe.records.reading.feature_inference import Schema
from tfpipe.records.reading.indexes import scan
from tfpipe.records.reading.shard_file import count_problem, size_fault
from tfpipe.records.writing.shards import EncodedFrames, save_shard
from tfpipe.records.writing.staging import Staging


@dataclass(frozen=True)
class Verification:
    """`records` counts the sound ones."""

    records: int
    shards: int
    faults: list[Fault]


class FoundSplit(NamedTuple):
    """Its files, and what is known to be wrong before any of them is read."""

    found: list[FoundShard]
    faults: list[Fault]


def verify(path: Paths) -> Verification:
    """Takes what `Records` takes, or a folder of splits."""
    parts = find_despite_damage(path).values()
    found, faults = [item for part in parts for item in part.found], [fault for part in parts for fault in part.faults]
    records = 0
    with progress("Verifying shards", len(found)) as advance:
        for sound, shard_faults in map_in_order(_verify_shard, found):
            records += sound
            faults += shard_faults
            advance()
    return Verification(records, len(found), faults)


def find_despite_damage(path: Paths) -> dict[str, FoundSplit]:
    """As `by_split`, and with the splits that the others' manifests list, even where nothing is left of them."""
    folders = by_split(path)
    if "" in folders:
        return {"": _find(path, is_split=False)}
    parts = {name: _find(folder, is_split=True) for name, folder in folders.items()}
    for name, part in list(parts.items()):
        manifest = part.found[0].manifest if part.found else None
        # A split that was renamed or copied here says nothing about its new neighbours.
        for other in manifest.splits if manifest and name in manifest.splits else ():
            if other not in parts:
                folder = storage.join(posixpath.dirname(part.found[0].folder), other)
                lost = Fault(folder, f"the split is missing, though the manifest of {name} lists it")
                parts[other] = _find(folder, is_split=True) if storage.is_folder(folder) else FoundSplit([], [lost])
    return parts


def _find(path: Paths, is_split: bool) -> FoundSplit:
    try:
        found = find_shards(path)
    except DamagedManifestError as error:
        found, faults = find_shards(path, use_manifests=False), [error.fault]
    except NoRecordsError:
        if not is_split:
            raise
        return FoundSplit([], [Fault(str(path), "the split has lost its manifest and its shards")])
    else:
        folders = {item.folder for item in found if not item.manifest}
        manifests = [
            storage.join(folder, MANIFEST) for folder in sorted(folders) if is_split or has_our_indexes(folder)
        ]
        faults = [Fault(manifest, "the manifest is missing") for manifest in manifests if not storage.exists(manifest)]
    return FoundSplit(found, faults + missing_shards(path, found))


def examine(found: FoundShard) -> Iterator[Frames | Fault]:
    """A file's sound records and its faults. One fault is not reported again by the checks of the whole file."""
    shard = found.shard
    wrong_size = shard and size_fault(found, shard)
    if wrong_size and not storage.exists(found.path):
        yield wrong_size
        return
    if not shard and not storage.size_of(found.path):
        yield Fault(found.path, "the file is empty")
        return
    offsets = indexes.stored_offsets(found.folder, shard) if shard else None
    records = end = 0
    is_damaged, index_fits = False, offsets is not None
    pieces = ChecksummedPieces(found.path)
    stream = uncompressed(pieces, shard.compression if shard else sniff(found.path)[0])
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
    elif pieces.checksum != shard.crc32c or end != shard.raw_size:
        yield Fault(found.path, "its records are sound, but it is not the file that the manifest describes")
    elif not index_fits:
        yield Fault(storage.join(found.folder, shard.index_name), "the index is missing or does not fit its shard")


def _verify_shard(found: FoundShard) -> tuple[int, list[Fault]]:
    records, faults = 0, []
    for item in examine(found):
        if isinstance(item, Fault):
            faults.append(item)
        else:
            records += len(item.sizes)
    return records, faults


def repair(path: Paths, out: PathLike) -> Verification:
    """Copies every sound record, in order, to the new folder `out`. Returns what was saved and what was wrong.

    `path` is what `verify` takes, and is only read. Intact files with no manifest become an indexed data set.
    """
    out, parts = as_path(out), find_despite_damage(path)
    splits = [split for split, part in parts.items() if split and part.found]
    sources = {real_path(as_path(item.folder)) for found, _ in parts.values() for item in found}
    if sources & {real_path(out / split) for split in ["", *splits]}:
        raise InputError(f"{out} holds the files to repair, which are never changed; give a new folder.")
    records, all_faults = 0, []
    with Staging(out, splits) as staging:
        for split, (found, faults) in parts.items():
            records += _save(found, faults, staging, split) if found else 0
            all_faults += faults
        if not records:
            raise InputError(f"{describe(path)}: no sound record was found, so nothing was written.")
    return Verification(records, sum(len(found) for found, _ in parts.values()), all_faults)


def _save(found: list[FoundShard], faults: list[Fault], staging: Staging, split: str) -> int:
    """Adds to `faults`, and returns the number of records saved."""
    schema, shards = Schema(found), []

    def pieces(item: FoundShard) -> Iterator[EncodedFrames]:
        for part in examine(item):
            if isinstance(part, Fault):
                faults.append(part)
                continue
            if not item.shard:
                schema.inference.add(part)
            yield part.data, part.sizes

    compression = "gzip" if all(item.shard and item.shard.compression for item in found) else None
    with progress(f"Repairing {split or 'shards'}", len(found)) as advance:
        for index, item in enumerate(found):
            shards.append(save_shard(staging.folder(split), index, len(found), pieces(item), compression))
            advance()
    metadata = {**schema.metadata, "repaired": {"faults": len(faults)}}
    return staging.finish(schema.features(), shards, split=split, metadata=metadata, layout=schema.layout).records
