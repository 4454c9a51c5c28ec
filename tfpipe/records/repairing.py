"""Saving the sound records of damaged files as a new data set."""

from collections.abc import Iterator

from tfpipe.errors import InputError
from tfpipe.files import PathLike, local_path, real_path
from tfpipe.progress import progress
from tfpipe.records.discovery import FoundShard, Paths, describe
from tfpipe.records.framing import Fault
from tfpipe.records.schema import Schema
from tfpipe.records.shard_writer import EncodedFrames, save_shard
from tfpipe.records.staging import Staging
from tfpipe.records.verification import Verification, examine, find_despite_damage


def repair(path: Paths, out: PathLike) -> Verification:
    """Copies every sound record, in order, to the new folder `out`. Returns what was saved and what was wrong.

    `path` is what `verify` takes, and is only read. Intact files with no manifest become an indexed data set.
    """
    out, parts = local_path(out), find_despite_damage(path)
    splits = [split for split, part in parts.items() if split and part.found]
    sources = {real_path(item.folder) for found, _ in parts.values() for item in found}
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
