"""`evaluate`: a detector, or its result files, against labelled images."""

import collections
import contextlib
import functools
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple

import numpy as np

from tfpipe._common.files import PathLike, list_files
from tfpipe._common.parallel import map_in_order
from tfpipe._common.progress import progress
from tfpipe.east.types import Detections, Quads
from tfpipe.errors import InputError
from tfpipe.inference.detector import Detector
from tfpipe.inference.model_file import WeightType
from tfpipe.inference.text.layout import Level
from tfpipe.sources.formats.icdar2015 import read_row
from tfpipe.sources.images import check_picture_name, refuse_to_overwrite
from tfpipe.sources.parsing.label_file import decode, rows_page, with_plain_line_ends
from tfpipe.sources.problems import MAX_IMAGE_LABEL_BYTES, listing
from tfpipe.sources.sample import Sample
from tfpipe.tasks.east.schema import read_samples
from tfpipe.tasks.east.scoreboard import Scoreboard

_PLOT_SUFFIXES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
_logger = logging.getLogger(__name__)
_Opener = Callable[[], IO[Any]]


def evaluate(
    data: PathLike,
    model: PathLike | None = None,
    *,
    results: PathLike | None = None,
    plot: PathLike | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    level: Level | None = None,
    precision: WeightType | None = None,
    scales: float | Sequence[float] | None = None,
    flip: bool | None = None,
    cell_threshold: float | None = None,
    box_threshold: float | None = None,
    upright: bool | None = None,
    tile_px: int | None = None,
    threads: int | None = None,
) -> Scoreboard:
    """`data` is labelled images or shards. With `results`, a folder or zip of ICDAR result files, no model is run.

    The arguments from `level` on are those of `Detector`, and None leaves its default.
    """
    options: dict[str, Any] = {
        "model": model,
        "level": level,
        "precision": precision,
        "scales": scales,
        "flip": flip,
        "cell_threshold": cell_threshold,
        "upright": upright,
        "tile_px": tile_px,
        "threads": threads,
    }
    options = {name: value for name, value in options.items() if value is not None}
    if results is not None and options:
        raise InputError("--results scores files that are there already; leave out the model and its options.")
    if plot is not None:
        check_picture_name(plot, _PLOT_SUFFIXES)
    samples = read_samples(data, images=images, format=format, classes=classes)
    if plot is not None:
        refuse_to_overwrite(plot, samples)
    if results is None:
        boards = _score_detector(Detector(box_threshold=box_threshold, **options), samples)
    else:
        boards = _score_results(Path(results), samples, box_threshold or 0.0)
    scoreboard = Scoreboard.joined(boards)
    if plot is not None:
        scoreboard.plot(Path(plot))
    return scoreboard


def _score_detector(detector: Detector, samples: Sequence[Sample]) -> list[Scoreboard]:
    def score(sample: Sample) -> Scoreboard:
        if detector.level == "line":
            # Another threshold would give other lines, not fewer of these, so their scores can suggest none.
            quads = detector(sample.image).quads
            found = Detections(quads, np.ones(len(quads), np.float32))
        else:
            found = detector.candidates(sample.image)
        return Scoreboard.of_image(sample.quads, sample.ignore, found, detector.decoding.box_threshold)

    boards = []
    with progress("evaluating", len(samples)) as advance:
        for board in map_in_order(score, samples, detector.images_at_once):
            boards.append(board)
            advance()
    return boards


def _score_results(results: Path, samples: Sequence[Sample], threshold: float) -> list[Scoreboard]:
    found = read_results(results, [sample.name for sample in samples])
    if threshold and all((boxes.scores == 1).all() for boxes in found):
        raise InputError(f"{results}: its lines hold no scores to compare with --threshold; leave that out.")
    pairs = zip(samples, found, strict=True)
    return [Scoreboard.of_image(sample.quads, sample.ignore, boxes, threshold) for sample, boxes in pairs]


class ResultRows(NamedTuple):
    quads: Quads
    """The corners as written, in file order."""
    tails: tuple[str, ...]
    """What follows the numbers: a text, a score or nothing."""


def parse_boxes(content: bytes | str, name: str) -> ResultRows:
    """A result file: a line for each box, with eight numbers and then a text or a score. Errors call it `name`."""
    text = decode(content, name) if isinstance(content, bytes) else content
    page = rows_page(Path(name), with_plain_line_ends(text), read_row)
    if errors := [problem for problem in page.problems if problem.severity == "error"]:
        raise InputError(listing(errors, most_of_a_kind=20).lstrip())
    quads = np.array([shape.points for shape in page.shapes], np.float32).reshape(-1, 4, 2)
    return ResultRows(quads, tuple(shape.text for shape in page.shapes))


def read_results(results: Path, image_names: Sequence[str]) -> list[Detections]:
    """Each image's detections, from a folder or zip of ICDAR result files.

    An image without a file has none, and a line without a score counts as certain. So does every line of results
    that hold texts.
    """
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
        found = [_read(files[name], str(results / name)) if name else parse_boxes("", "") for name in chosen]
    scores = [np.array([_score(tail) for tail in rows.tails], np.float32) for rows in found]
    # Among texts, a price such as 0.50 is no score.
    if any(np.isnan(own).any() for own in scores):
        scores = [np.ones_like(own) for own in scores]
    return [Detections(rows.quads, own) for rows, own in zip(found, scores, strict=True)]


def _file_for(image: PurePosixPath, by_stem: dict[str, list[str]], results: Path) -> str | None:
    stem = image.stem.casefold()
    # The labels of a PDF call a page book-page3, and `detect` calls it book.page3.
    as_page = re.sub(r"-(page\d+)$", r".\1", stem)
    names = by_stem.get(f"res_{stem}") or by_stem.get(f"res_{as_page}") or by_stem.get(stem, [])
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


def _read(opener: _Opener, place: str) -> ResultRows:
    with opener() as file:
        content = file.read(MAX_IMAGE_LABEL_BYTES + 1)
    if len(content) > MAX_IMAGE_LABEL_BYTES:
        raise InputError(f"{place}: is over {MAX_IMAGE_LABEL_BYTES:,} bytes, the limit for one image's boxes.")
    return parse_boxes(content, place)


def _score(tail: str) -> float:
    """What follows the corners is a score, nothing, or a transcription, which gives NaN."""
    try:
        score = float(tail.partition(",")[0] or 1)
    except ValueError:
        return np.nan
    return score if 0 <= score <= 1 else np.nan
