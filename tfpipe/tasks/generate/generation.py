"""Making a data set, and telling whether one that exists is what a request would make."""

import collections
import contextlib
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import tfpipe
from tfpipe._common.files import PathLike, as_path
from tfpipe._common.machine import usable_cores
from tfpipe._common.parallel import map_in_order
from tfpipe._common.progress import progress
from tfpipe.errors import InputError
from tfpipe.records import Records, Staging, find_splits
from tfpipe.sources.box_counts import BoxCounts
from tfpipe.sources.problems import counted, printable
from tfpipe.sources.sample import Sample
from tfpipe.tasks.generate.makers import ItemStatistics, MadeRecords, Maker, Part, content_digest, sample_digest
from tfpipe.tasks.generate.request import DataRequest
from tfpipe.tasks.generate.work import ShardJob, Work, Written, shard_jobs, work_out, write_job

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


@dataclass(frozen=True)
class Generated:
    splits: dict[str, Summary]
    """A data set without splits has one entry, named ''."""
    skipped: int
    """Images that `skip_bad` left out."""


def generate(
    request: DataRequest, out: PathLike, *, delete: bool = False, beam: Sequence[str] | None = None
) -> Generated:
    """Writes the data set, whole or not at all. One that is in `out` is replaced only with `delete`.

    With `beam`, the command-line options of an Apache Beam pipeline, that pipeline writes the same files.
    """
    run = _run_locally if beam is None else _beam_runner(beam)
    work = work_out(request if beam is None else request.with_absolute_paths())
    with Staging(out, [split for split in work.splits if split], delete=delete) as staging:
        if request.source is not None and len(work.splits) > 1:
            _warn_of_copies(work.splits)
        written = run(shard_jobs(work, request.files, staging.folder), work.maker)
        skipped = work.skipped + _count_damaged(written, request.skip_bad)
        summaries = {}
        for split in work.splits:
            results = [result for result in written if result.split == split]
            statistics = sum((result.statistics for result in results), ItemStatistics())
            shards = [result.shard for result in results]
            metadata = _metadata(request, work, split, statistics, skipped)
            records = staging.finish(work.maker.features, shards, split=split, metadata=metadata).records
            if not records:
                raise InputError(f"{as_path(out) / split}: all of its images are damaged, so nothing was written.")
            size = sum(shard.size for shard in shards)
            summaries[split] = Summary(as_path(out) / split, records, len(shards), size, statistics.boxes)
    return Generated(summaries, skipped)


def is_current(request: DataRequest, out: PathLike) -> bool:
    """Whether `out` holds the data set of this request, made from sources with the content that they have now."""
    try:
        stored = {split: Records(folder).metadata for split, folder in find_splits(out).items()}
    except InputError:
        return False
    if not stored or not all(request.matches(metadata.get("request")) for metadata in stored.values()):
        return False
    work = work_out(request)
    if stored.keys() != work.splits.keys():
        return False
    for split, part in work.splits.items():
        digest = 0 if request.source is None else sum(map_in_order(sample_digest, part.items))
        if stored[split].get("source_digest") != _digest_text(work, digest):
            return False
    return True


def _beam_runner(arguments: Sequence[str]) -> Callable[[list[ShardJob], Maker], list[Written]]:
    from tfpipe.tasks.generate.beam import run_on_beam

    return functools.partial(run_on_beam, arguments=arguments)


def _warn_of_copies(splits: Mapping[str, Part]) -> None:
    """Warns of image files that are in two splits. Only those of the same size as another split's are read."""
    by_size: dict[int, list[tuple[str, Sample]]] = collections.defaultdict(list)
    for split, part in splits.items():
        for sample in part.items:
            size = len(sample.image) if isinstance(sample.image, bytes) else sample.image.stat().st_size
            by_size[size].append((split, sample))
    suspects = []
    for alike in by_size.values():
        if len({split for split, _ in alike}) > 1:
            suspects += alike
    first: dict[int, tuple[str, Sample]] = {}
    copies = []
    for split, sample in suspects:
        first_split, original = first.setdefault(content_digest(sample.image), (split, sample))
        if first_split != split:
            copies.append(f"{sample.name} in {split} is {original.name} in {first_split}")
    if copies:
        _logger.warning(
            "%s in two splits, which flatters scores (%s); `tfpipe audit` lists all, and near copies too",
            counted(len(copies), "image"),
            printable(copies[0]),
        )


def _count_damaged(written: list[Written], skip_bad: bool) -> int:
    damaged = [message for result in written for message in result.statistics.damaged]
    if damaged and not skip_bad:
        heading = f"{counted(len(damaged), 'image')} cannot be used, so nothing was written:"
        raise InputError("\n  ".join([heading, *damaged]) + "\nMend them, or pass --skip-bad to use the others.")
    for message in damaged:
        _logger.warning("skipped %s", message)
    return len(damaged)


def _metadata(request: DataRequest, work: Work, split: str, statistics: ItemStatistics, skipped: int) -> dict[str, Any]:
    of_images = {
        "geometry": request.geometry,
        "crops": work.splits[split].crops,
        "boxes": asdict(statistics.boxes),
        "skipped": skipped,
        "source": None if request.source is None else os.fspath(request.source),
    }
    return {
        "task": request.dataset,
        **(of_images if request.dataset == "east" else {}),
        "source_digest": _digest_text(work, statistics.digest),
        "request": request.settings(),
        "tfpipe": tfpipe.__version__,
    }


def _digest_text(work: Work, samples_digest: int) -> str:
    return f"{(work.digest + samples_digest) % 2**128:032x}"


def _run_locally(jobs: list[ShardJob], maker: Maker) -> list[Written]:
    """All cores work on one shard after another, so even a single file uses them all."""
    records = sum(job.part.records for job in jobs)
    processes = maker.gains_from_processes(records, usable_cores())
    tasks = (task for job in jobs for task in job.tasks(maker))
    with (
        progress("Writing records", records) as advance,
        contextlib.closing(map_in_order(maker, tasks, processes=processes)) as results,
    ):

        def results_of(job: ShardJob) -> Iterator[MadeRecords]:
            for made in itertools.islice(results, len(job.tasks(maker))):
                advance(len(made.records), job.split)
                yield made

        return [write_job(job, maker, results_of(job)) for job in jobs]
