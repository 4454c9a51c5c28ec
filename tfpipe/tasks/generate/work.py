"""A request worked out: its splits, their shards, and how one shard is written."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe._common.files import PathLike
from tfpipe._common.parallel import map_in_order
from tfpipe.errors import InputError
from tfpipe.records import Shard, write_shard
from tfpipe.records.writing.shards import MAX_SHARDS
from tfpipe.sources.images import find_images
from tfpipe.sources.labels import checked_survey, read_labels
from tfpipe.sources.problems import NoLabelsError
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import Scenes
from tfpipe.sources.synthetic.backgrounds import BackgroundPhoto
from tfpipe.sources.synthetic.fonts import find_fonts
from tfpipe.sources.synthetic.vocabulary import read_words
from tfpipe.splits import FOR_TRAINING, TEST, TRAIN, VAL, choose_split, consecutive, divide, is_held_out, own_splits
from tfpipe.tasks.generate.makers import (
    EastMaker,
    ItemStatistics,
    MadeRecords,
    Maker,
    Part,
    Record,
    RowMaker,
    content_digest,
    sample_digest,
)
from tfpipe.tasks.generate.request import DataRequest

_DEFAULT_SCENES = 1000
_DEFAULT_SHARES = {TRAIN: 0.8, VAL: 0.1, TEST: 0.1}


class Work(NamedTuple):
    maker: Maker
    splits: dict[str, Part]
    digest: int = 0
    """Of the fonts, backgrounds and words that every scene may use."""
    skipped: int = 0
    """Images that errors in their labels keep out."""


class ShardJob(NamedTuple):
    split: str
    folder: Path
    number: int
    shards: int
    part: Part

    def tasks(self, maker: Maker) -> list[Part]:
        wanted = math.ceil(self.part.records / maker.records_per_task)
        return self.part.cut(min(wanted, len(self.part.items)))


class Written(NamedTuple):
    split: str
    shard: Shard
    statistics: ItemStatistics


def work_out(request: DataRequest) -> Work:
    """Reads and checks the labels, but decodes no image."""
    seed = request.seed or 0
    if request.dataset == "numpy":
        shares = request.split or (_DEFAULT_SHARES if request.count else dict.fromkeys(_DEFAULT_SHARES, 1))
        largest_split = (request.files or 1) * RowMaker.records_per_file
        count = request.count or round(largest_split * sum(shares.values()) / max(shares.values()))
        return Work(RowMaker(seed), _parts(request, consecutive(range(count), shares)))
    if request.source is None:
        scenes = _scenes(request, seed)
        numbers = consecutive(range(request.count or _DEFAULT_SCENES), request.split or _DEFAULT_SHARES)
        maker = EastMaker(seed, request.geometry, request.augmentation, scenes)
        return Work(maker, _parts(request, numbers), _scenes_digest(scenes))
    found = checked_survey(
        request.source, images=request.images, format=request.format, classes=request.classes, skip_bad=request.skip_bad
    )
    own = {name: members[: request.count] for name, members in own_splits(found.samples, request.source).items()}
    splits = divide(own, request.split, request.seed)
    maker = EastMaker(seed, request.geometry, request.augmentation, scenes=None)
    return Work(maker, _parts(request, splits), skipped=found.unusable)


def shard_jobs(work: Work, files: int | None, folder_of: Callable[[str], Path]) -> list[ShardJob]:
    """The cuts depend on the request alone, never on the machine."""
    jobs = []
    for split, part in work.splits.items():
        wanted = files or math.ceil(part.records / work.maker.records_per_file)
        shards = min(wanted, len(part.items), MAX_SHARDS)
        jobs += [
            ShardJob(split, folder_of(split), number, shards, piece) for number, piece in enumerate(part.cut(shards))
        ]
    return jobs


def write_job(job: ShardJob, maker: Maker, made: Iterable[MadeRecords] | None = None) -> Written:
    """Writes one shard; a second try is harmless. `made` is its tasks' results, where other cores have made them."""
    task_statistics: list[ItemStatistics] = []

    def records() -> Iterator[Record]:
        for result in map(maker, job.tasks(maker)) if made is None else made:
            task_statistics.append(result.statistics)
            yield from result.records

    shard = write_shard(job.folder, job.number, job.shards, records(), maker.features)
    return Written(job.split, shard, sum(task_statistics, ItemStatistics()))


def _parts(request: DataRequest, splits: Mapping[str, Sequence[Any]]) -> dict[str, Part]:
    # A score on augmented crops could not be compared with any other.
    return {name: Part(items, 0 if is_held_out(name) else request.crops) for name, items in splits.items()}


def _scenes(request: DataRequest, seed: int) -> Scenes:
    fonts = find_fonts(Path(request.fonts)) if request.fonts else ()
    backgrounds = tuple(_backgrounds(request.backgrounds)) if request.backgrounds else ()
    words = read_words(Path(request.words)) if request.words else ()
    scenes = Scenes(request.scene_size, request.level, seed, fonts, backgrounds, words, tuple(request.kinds))
    _ = scenes.scripts  # Refuses fonts and words that do not go together, before anything is written.
    return scenes


def _backgrounds(folder: PathLike) -> Sequence[BackgroundPhoto]:
    """Of labelled photos only the training split, since the scenes are trained on."""
    photos = find_images(folder)
    try:
        return choose_split(own_splits(read_labels(folder), folder), FOR_TRAINING, folder)
    except NoLabelsError:
        if photos:
            return photos
    raise InputError(f"{folder}: holds no images; give a folder of photos that are labelled, or that have no text.")


def _scenes_digest(scenes: Scenes) -> int:
    def digest(item: Path | Sample) -> int:
        return sample_digest(item) if isinstance(item, Sample) else content_digest(item)

    files = list(map_in_order(digest, scenes.fonts + scenes.backgrounds))
    return content_digest(f"{files}{' '.join(scenes.words)}".encode())
