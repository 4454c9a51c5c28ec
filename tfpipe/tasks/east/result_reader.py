"""Detections from a folder or zip of ICDAR result files."""

import collections
import contextlib
import functools
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any

import numpy as np

from tfpipe.east.types import Detections
from tfpipe.errors import InputError
from tfpipe.sources.folders import list_files
from tfpipe.sources.icdar import parse_boxes
from tfpipe.sources.limits import MAX_IMAGE_LABEL_BYTES

_logger = logging.getLogger(__name__)
_NOTHING = Detections(np.empty((0, 4, 2), np.float32), np.empty(0, np.float32))
_Opener = Callable[[], IO[Any]]


def read_results(results: Path, image_names: Sequence[str]) -> list[Detections]:
    """Each image's detections. One without a file has none, and a line without a score counts as certain."""
    with _text_files(results) as files:
        by_stem = collections.defaultdict(list)
        for name in files:
            by_stem[PurePosixPath(name).stem.casefold()].append(name)
        chosen = [_file_for(PurePosixPath(name), by_stem, results) for name in image_names]
        if not any(chosen):
            wanted = f"res_{PurePosixPath(image_names[0]).stem}.txt"
            raise InputError(f"{results}: holds no result file for any of the labelled images, such as {wanted}.")
        uses = collections.Counter(filter(None, chosen))
        if shared := [name for name, count in uses.items() if count > 1]:
            raise InputError(f"{results / shared[0]}: fits several images; put results in sub-folders like theirs.")
        if unused := [name for name in files if name not in uses]:
            _logger.warning("%d result files belong to no labelled image, such as %s.", len(unused), unused[0])
        if missing := chosen.count(None):
            _logger.info("%d of %d images have no result file, and so no detections.", missing, len(chosen))
        return [_read(files[name], str(results / name)) if name else _NOTHING for name in chosen]


def _file_for(image: PurePosixPath, by_stem: dict[str, list[str]], results: Path) -> str | None:
    stem = image.stem.casefold()
    names = by_stem.get(f"res_{stem}") or by_stem.get(stem, [])
    if len(names) > 1:
        # In one wrapping folder, perhaps, as when a folder is zipped.
        same_place = [name for name in names if PurePosixPath(name).parent == image.parent]
        names = same_place or [name for name in names if PurePosixPath(name).parent.parts[1:] == image.parent.parts]
    if len(names) > 1:
        raise InputError(f"{results}: both {names[0]} and {names[1]} could be the results of {image}; keep one.")
    return names[0] if names else None


@contextlib.contextmanager
def _text_files(results: Path) -> Iterator[dict[str, _Opener]]:
    if results.is_dir():
        paths = [path for path in list_files(results) if path.suffix.lower() == ".txt"]
        yield {path.relative_to(results).as_posix(): functools.partial(path.open, "rb") for path in paths}
        return
    try:
        with zipfile.ZipFile(results) as archive:
            names = [name for name in archive.namelist() if name.lower().endswith(".txt")]
            visible = [name for name in names if not PurePosixPath(name).name.startswith(".")]
            yield {name: functools.partial(archive.open, name) for name in visible}
    except (FileNotFoundError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{results}: is neither a folder nor a zip file that can be read ({error}).") from None


def _read(opener: _Opener, place: str) -> Detections:
    with opener() as file:
        content = file.read(MAX_IMAGE_LABEL_BYTES + 1)
    if len(content) > MAX_IMAGE_LABEL_BYTES:
        raise InputError(f"{place}: is over {MAX_IMAGE_LABEL_BYTES:,} bytes, the limit for one image's boxes.")
    boxes = parse_boxes(content, place)
    return Detections(boxes.quads, np.array([_score(tail) for tail in boxes.tails], np.float32))


def _score(tail: str) -> float:
    """What follows the corners is a score, a transcription, or nothing."""
    try:
        score = float(tail.partition(",")[0])
    except ValueError:
        return 1.0
    return score if 0 <= score <= 1 else 1.0
