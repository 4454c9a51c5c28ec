"""Images, scene numbers and row numbers turned into records. Each record depends on its own item alone."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfpipe.east.augment import Augmentation, Photo, random_crop
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import Geometry
from tfpipe.errors import InputError
from tfpipe.sources.box_counts import BoxCounts, count_boxes
from tfpipe.sources.images import encode_image, image_size, read_image, storable_bytes
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import Scenes
from tfpipe.tasks.east import schema
from tfpipe.tasks.numpy import rows

Record = dict[str, Any]

_CROP_JPEG_QUALITY = 90
_BLOCK_ROWS = 500


class Part(NamedTuple):
    """Some of a split's items: samples, or the numbers of scenes or rows."""

    items: Sequence[Any]
    crops: int

    @property
    def records(self) -> int:
        return len(self.items) * max(self.crops, 1)

    def cut(self, count: int) -> list["Part"]:
        """Into `count` parts, as equal as can be."""
        edges = [len(self.items) * place // count for place in range(count + 1)]
        return [Part(self.items[edges[place] : edges[place + 1]], self.crops) for place in range(count)]


@dataclass
class ItemStatistics:
    """What is learned about items while they are made."""

    boxes: BoxCounts = field(default_factory=BoxCounts)
    damaged: list[str] = field(default_factory=list)
    digest: int = 0
    """The sum of `sample_digest` over labelled images; a sum does not depend on how the work was cut."""

    def __add__(self, other: "ItemStatistics") -> "ItemStatistics":
        return ItemStatistics(self.boxes + other.boxes, self.damaged + other.damaged, self.digest + other.digest)


class MadeRecords(NamedTuple):
    records: list[Record]
    statistics: ItemStatistics


@dataclass(frozen=True)
class RowMaker:
    seed: int

    features: ClassVar = rows.FEATURES
    records_per_file: ClassVar = rows.ROWS_PER_FILE
    records_per_task: ClassVar = 2000

    def gains_from_processes(self, records: int, cores: int) -> bool:
        """Sending a row to another process costs more than making it."""
        return False

    def __call__(self, part: Part) -> MadeRecords:
        """Rows come in blocks with a seed each, so that a row is the same whichever part holds it."""
        records: list[Record] = []
        first, end = part.items[0], part.items[-1] + 1
        for block in range(first // _BLOCK_ROWS, math.ceil(end / _BLOCK_ROWS)):
            columns = rows.make_rows(_BLOCK_ROWS, np.random.default_rng([self.seed, 1 + block]))
            block_start = block * _BLOCK_ROWS
            wanted = slice(max(first - block_start, 0), end - block_start)
            values = zip(*(column[wanted] for column in columns.values()), strict=True)
            records += (dict(zip(columns, row, strict=True)) for row in values)
        return MadeRecords(records, ItemStatistics())


@dataclass(frozen=True)
class EastMaker:
    seed: int
    geometry: Geometry
    augmentation: Augmentation
    scenes: Scenes | None

    features: ClassVar = schema.FEATURES
    records_per_file: ClassVar = 500
    records_per_task: ClassVar = 8

    def gains_from_processes(self, records: int, cores: int) -> bool:
        """Whether threads would wait for the GIL for longer than processes take to start.

        A scene holds it for half of its 5 ms, and a photo or a crop for a quarter of its 1.5 ms.
        """
        if self.scenes:
            return records > 500
        return records > 4000 and cores > 4

    def __call__(self, part: Part) -> MadeRecords:
        made = MadeRecords([], ItemStatistics())
        for item in part.items:
            sample = self.scenes[item] if self.scenes else item
            if not self.scenes:
                made.statistics.digest += sample_digest(sample)
            try:
                encoded = storable_bytes(sample.image)
                size = image_size(encoded)
            except InputError as error:
                made.statistics.damaged.append(str(error))
                continue
            made.statistics.boxes += count_boxes(sample.quads, sample.ignore, size, self.augmentation.min_text_px)
            if part.crops:
                made.records.extend(self._crops(sample, encoded, part.crops))
            else:
                made.records.append(self._record(sample, encoded, size))
        return made

    def _crops(self, sample: Sample, encoded: bytes, count: int) -> Iterator[Record]:
        photo = Photo.of(read_image(encoded), sample.quads, sample.ignore)
        rng = np.random.default_rng([self.seed, *os.fsencode(sample.name)])
        for number in range(count):
            size = int(rng.choice(self.augmentation.sizes))
            crop = random_crop(photo, size, rng, self.augmentation, Sizing())
            jpeg = encode_image(crop.image, ".jpg", _CROP_JPEG_QUALITY)
            texts = tuple(sample.texts[box] for box in crop.kept)
            name = f"{sample.name}.crop_{number}.jpg"
            yield self._record(Sample(name, jpeg, crop.quads, crop.ignore, texts), jpeg, (size, size))

    def _record(self, sample: Sample, encoded: bytes, size: tuple[int, int]) -> Record:
        return schema.make_record(
            name=os.fsencode(sample.name).decode(errors="backslashreplace"),  # A file's name need not be UTF-8.
            encoded=encoded,
            size=size,
            quads=sample.quads,
            ignore=sample.ignore,
            texts=sample.texts,
            geometry=self.geometry,
            min_text_px=self.augmentation.min_text_px,
        )


Maker = RowMaker | EastMaker


def sample_digest(sample: Sample) -> int:
    labels = repr((sample.name, sample.texts)).encode() + sample.quads.tobytes() + sample.ignore.tobytes()
    return content_digest(sample.image, labels)


def content_digest(file: Path | bytes, prefix: bytes = b"") -> int:
    try:
        content = file if isinstance(file, bytes) else file.read_bytes()
    except OSError:
        content = b""  # Reported when it is read as an image.
    digest = hashlib.sha256(prefix)
    digest.update(content)
    return int.from_bytes(digest.digest()[:16])
