"""Making a data set, and telling whether one that exists is what a request would make."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tfpipe
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.parallel import map_in_order
from tfpipe.records import Manifest, Staging, find_splits, is_data_set
from tfpipe.sources.counts import BoxCounts
from tfpipe.tasks.generate.local import run_locally
from tfpipe.tasks.generate.makers import Maker, Tally, sample_digest
from tfpipe.tasks.generate.request import DataRequest
from tfpipe.tasks.generate.work import ShardJob, Work, Written, shard_jobs, work_out

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """One split as it was written."""

    path: Path
    records: int
    files: int
    bytes: int
    boxes: BoxCounts
    """In the whole images, before any cropping."""
    skipped: int
    """Damaged images that were left out."""


def generate(
    request: DataRequest, out: PathLike, *, delete: bool = False, beam: Sequence[str] | None = None
) -> dict[str, Summary]:
    """Writes the data set, whole or not at all. Returns each split by name; '' names a data set without splits.

    A data set in `out` is replaced only with `delete`, and only once the new one is complete. With `beam`, the
    command-line options of an Apache Beam pipeline, that pipeline writes the same shards.
    """
    run = run_locally if beam is None else _beam_runner(beam)
    work = work_out(request)
    with Staging(out, [split for split in work.splits if split], delete=delete) as staging:
        jobs = shard_jobs(work, request.files, {split: staging.folder(split) for split in work.splits})
        written = run(jobs, work.maker)
        _report_damage(written, request.skip_bad)
        return {split: _finish(request, work, split, written, staging, Path(out, split)) for split in work.splits}


def is_current(request: DataRequest, out: PathLike) -> bool:
    """Whether `out` holds the data set of this request, made from sources with the content that they have now."""
    folders = {"": Path(out)} if is_data_set(out) else find_splits(out)
    try:
        stored = {split: Manifest.load(folder).metadata for split, folder in folders.items()}
    except InputError:
        return False
    if not stored or any(metadata.get("request") != request.settings() for metadata in stored.values()):
        return False
    work = work_out(request)
    return stored.keys() == work.splits.keys() and all(
        stored[split].get("source_digest")
        == _digest_text(work, 0 if request.source is None else sum(map_in_order(sample_digest, part.items)))
        for split, part in work.splits.items()
    )


def _beam_runner(arguments: Sequence[str]) -> Callable[[list[ShardJob], Maker], list[Written]]:
    from tfpipe.tasks.generate.beam import run_on_beam

    return functools.partial(run_on_beam, arguments=arguments)


def _report_damage(written: list[Written], skip_bad: bool) -> None:
    damaged = [message for result in written for message in result.tally.damaged]
    if damaged and not skip_bad:
        raise InputError(
            f"{len(damaged)} of the images cannot be used, so nothing was written. Mend them, or leave them out with "
            "--skip-bad:\n" + "\n".join(damaged)
        )
    for message in damaged:
        _logger.warning("skipped %s", message)


def _finish(
    request: DataRequest, work: Work, split: str, written: list[Written], staging: Staging, path: Path
) -> Summary:
    shards, tally = [], Tally()
    for result in written:
        if result.split == split:
            shards.append(result.shard)
            tally.add(result.tally)
    records = sum(shard.records for shard in shards)
    if not records:
        raise InputError(f"{path}: every one of its images is damaged, so nothing was written; mend them.")
    metadata: dict[str, Any] = {"task": request.dataset}
    if request.dataset == "east":
        metadata |= {
            "geometry": request.geometry,
            "crops": work.splits[split].crops,
            "source": None if request.source is None else os.fspath(request.source),
            "boxes": asdict(tally.boxes),
            "skipped": len(tally.damaged),
        }
    metadata |= {
        "source_digest": _digest_text(work, tally.digest),
        "request": request.settings(),
        "tfpipe": tfpipe.__version__,
    }
    staging.finish(work.maker.features, shards, split=split, metadata=metadata)
    return Summary(path, records, len(shards), sum(shard.size for shard in shards), tally.boxes, len(tally.damaged))


def _digest_text(work: Work, samples_digest: int) -> str:
    return f"{(work.digest + samples_digest) % 2**128:032x}"
