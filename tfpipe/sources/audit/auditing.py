"""The audit itself: the checks of every read, then each image decoded, measured and compared with the others."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tfpipe._common.files import PathLike
from tfpipe._common.machine import memory_limit_bytes, usable_cores
from tfpipe._common.progress import progress
from tfpipe.east.maps import MIN_TEXT_PX
from tfpipe.east.quads import fit_rectangles
from tfpipe.east.types import FloatArray, Image
from tfpipe.sources.box_counts import BoxCounts, count_boxes
from tfpipe.sources.classes import Classes
from tfpipe.sources.images import read_image
from tfpipe.sources.labels import survey
from tfpipe.sources.problems import MAX_PIXELS, FileError, Problem, warning
from tfpipe.sources.sample import Sample
from tfpipe.splits import TRAIN, split_of

Thumbnail = NDArray[np.uint8]

_SIDE = 48
_BANDS = 8
_MOST_RIVALS = 64  # Pages of one form share their hashes, and comparing them all would take quadratic time.
_MOST_LEVELS_APART = 16
_MOST_MEAN_DIFFERENCE = 0.1  # As a share of the picture's contrast, so that two nearly blank pages stay apart.
_BIN_EDGES: dict[str, list[float]] = {
    "text_size_px": [0, MIN_TEXT_PX, 12, 16, 24, 32, 48, 64, 128, np.inf],
    "angle_degrees": [-90, -60, -30, -15, -5, 5, 15, 30, 60, 90],
    "aspect": [1, 2, 3, 5, 8, 12, 20, 40, np.inf],
}
_MOST_BYTES_A_DECODER = 8 * MAX_PIXELS


class Entry(NamedTuple):
    """An image that can be used."""

    source: Path
    sample: Sample
    size: tuple[int, int]
    problems: list[Problem]

    @property
    def path(self) -> str:
        return str(self.sample.image if isinstance(self.sample.image, Path) else self.source / self.sample.name)


@dataclass(frozen=True)
class Audit:
    formats: dict[str, str]
    """By source."""
    entries: list[Entry]
    unusable: int
    """Images that an error keeps out of `entries` and of the counts."""
    counts: BoxCounts
    histograms: dict[str, list[dict[str, Any]]]
    """Of the boxes that are not flagged: bins with `from`, `to` (None for no end) and `boxes`."""
    problems: list[Problem]
    copies: list[tuple[Entry, Entry]]
    """(original, copy)."""

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def summary(self) -> dict[str, Any]:
        """Plain values, fit for JSON."""
        return {
            "formats": self.formats,
            "images": len(self.entries),
            "images_without_text": sum(not len(entry.sample.quads) for entry in self.entries),
            "unusable_images": self.unusable,
            "boxes": self.counts.total,
            "ignored": self.counts.ignored,
            "ignored_by_reason": {why: count for why, count in asdict(self.counts).items() if why != "usable"},
            "histograms": self.histograms,
            "duplicates": [{"original": original.path, "copy": copy.path} for original, copy in self.copies],
            "problems": [_plain(problem) for problem in self.problems],
        }


def audit(
    source: PathLike,
    *others: PathLike,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Classes = None,
) -> Audit:
    """Audits one source of labelled images, or several splits together."""
    formats, problems, unusable = {}, [], 0
    entries: list[Entry] = []
    thumbnails: list[Thumbnail] = []
    counts = BoxCounts()
    for path in dict.fromkeys(map(Path, (source, *others))):
        found = survey(path, images, format, classes)
        decoded, pictures, damage = _decode_all(path, found.samples, found.problems)
        own = sum((count_boxes(entry.sample.quads, entry.sample.ignore, entry.size) for entry in decoded), BoxCounts())
        formats[str(path)] = found.format
        problems += found.problems + damage
        if decoded and not own.usable:
            problems.append(warning("nothing-usable", path, None, f"no box can be learnt from ({own})."))
        entries += decoded
        thumbnails += pictures
        counts += own
        unusable += found.unusable + len(damage)
    copies = [(entries[original], entries[copy]) for original, copy in find_copies(thumbnails)]
    problems += [_copy_warning(*pair) for pair in copies]
    return Audit(formats, entries, unusable, counts, _histograms(entries), problems, copies)


def measures(sample: Sample) -> dict[str, FloatArray]:
    """For each box: its short side, its long side's angle (counter-clockwise), and long side over short."""
    _, _, width, height, radians = fit_rectangles(sample.quads).T
    short, long = np.minimum(width, height), np.maximum(width, height)
    # A narrow character or a short word is taller than wide without being turned.
    is_short = np.array([0 < len(text) <= 2 for text in sample.texts], bool)
    degrees = np.degrees(radians) + 90 * ((height > 2 * width) & ~is_short).astype(np.float32)
    return {"text_size_px": short, "angle_degrees": (degrees + 90) % 180 - 90, "aspect": long / np.maximum(short, 1e-6)}


def _decode_all(
    source: Path, samples: list[Sample], problems: list[Problem]
) -> tuple[list[Entry], list[Thumbnail], list[Problem]]:
    by_sample: dict[str | None, list[Problem]] = {}
    for problem in problems:
        by_sample.setdefault(problem.sample, []).append(problem)
    entries, thumbnails, damage = [], [], []
    threads = max(1, min(usable_cores(), memory_limit_bytes() // _MOST_BYTES_A_DECODER))
    with ThreadPoolExecutor(threads) as pool, progress("Decoding images", len(samples)) as advance:
        for sample, result in zip(samples, pool.map(_decode, samples), strict=True):
            if isinstance(result, Problem):
                damage.append(result if isinstance(sample.image, Path) else replace(result, file=sample.name))
            else:
                entries.append(Entry(source, sample, result[0], by_sample.get(sample.name, [])))
                thumbnails.append(result[1])
            advance()
    return entries, thumbnails, damage


def _decode(sample: Sample) -> tuple[tuple[int, int], Thumbnail] | Problem:
    try:
        image = read_image(sample.image)
    except FileError as damaged:
        return damaged.problem
    return (image.shape[0], image.shape[1]), thumbnail(image)


def thumbnail(image: Image) -> Thumbnail:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def find_copies(thumbnails: Sequence[Thumbnail]) -> Iterator[tuple[int, int]]:
    """(original, copy) by position, also where the copy was resized or saved again. The earlier is the original."""
    originals: dict[tuple[int, bytes], list[int]] = {}
    for position, picture in enumerate(thumbnails):
        keys = list(enumerate(_hashes(picture)))
        rivals = sorted({rival for key in keys for rival in originals.get(key, [])[-_MOST_RIVALS:]})
        original = next((rival for rival in rivals if _are_alike(thumbnails[rival], picture)), None)
        if original is None:
            for key in keys:
                originals.setdefault(key, []).append(position)
        else:
            yield original, position


def _hashes(picture: Thumbnail) -> list[bytes]:
    """Several hashes of the light and dark parts, at least one of which survives saving again, and one of it all."""
    coarse = cv2.resize(picture, (16, 16), interpolation=cv2.INTER_AREA).ravel()
    # A fixed scatter, so that no hash sees only a page's blank margin.
    bits = (coarse > coarse.mean())[np.arange(256) * 101 % 256]
    return [*(band.tobytes() for band in np.packbits(bits).reshape(_BANDS, -1)), picture.tobytes()]


def _are_alike(first: Thumbnail, second: Thumbnail) -> bool:
    if cv2.norm(first, second, cv2.NORM_INF) > _MOST_LEVELS_APART:
        return False
    return bool(cv2.norm(first, second, cv2.NORM_L1) / first.size <= _MOST_MEAN_DIFFERENCE * first.std())


def _copy_warning(original: Entry, copy: Entry) -> Problem:
    if len({(entry.source, split_of(entry.sample) or TRAIN) for entry in (original, copy)}) > 1:
        message = f"looks the same as {original.path} of another split, which flatters the score; remove one."
        return warning("duplicate-across-splits", copy.path, None, message)
    return warning("duplicate", copy.path, None, f"looks the same as {original.path}; remove one if it is a copy.")


def _histograms(entries: list[Entry]) -> dict[str, list[dict[str, Any]]]:
    values: dict[str, list[FloatArray]] = {name: [np.zeros(0, np.float32)] for name in _BIN_EDGES}
    for entry in entries:
        for name, measure in measures(entry.sample).items():
            values[name].append(measure[~entry.sample.ignore])
    histograms = {}
    for name, edges in _BIN_EDGES.items():
        counts, _ = np.histogram(np.concatenate(values[name]), edges)
        histograms[name] = [
            {"from": low, "to": high if np.isfinite(high) else None, "boxes": int(count)}
            for (low, high), count in zip(pairwise(edges), counts, strict=True)
        ]
    return histograms


def _plain(problem: Problem) -> dict[str, Any]:
    line, item = (problem.where, None) if isinstance(problem.where, int) else (None, problem.where)
    place = {"file": problem.file, "line": line, "item": item}
    return {"severity": problem.severity, "kind": problem.kind, **place, "message": problem.message}
