"""Where a source's label files and images are, and which format they are in."""

import functools
import logging
import os
import re
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tfpipe._common.files import PathLike, list_files, real_path
from tfpipe.errors import InputError
from tfpipe.records.manifest import find_manifest
from tfpipe.sources.formats import object_detection
from tfpipe.sources.formats.table import (
    FORMATS,
    LABEL_SUFFIXES,
    TEXT_SUFFIXES,
    WITH_IMAGES,
    Format,
    format_named,
    label_suffix,
)
from tfpipe.sources.images import find_images, is_image
from tfpipe.sources.parsing.label_file import filled_lines, parse_row, with_plain_line_ends
from tfpipe.sources.problems import printable
from tfpipe.splits import are_other_splits, name_words, splits_named

_logger = logging.getLogger(__name__)

_IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "scans"})
_LABEL_WORDS = frozenset(
    {"label", "labels", "labeltxt", "gt", "gts", "groundtruth", "box", "boxes", "annotation", "annotations", "ann"}
)
_START_BYTES = 64 * 1024
_LINES_IN_ALL, _LEAST_LINES_A_FILE = 2_000, 2
_POLYGON_SHARE = 0.2

# A line of one of these can look like a line of another, so only all the files together can tell them apart.
_CORNER_LISTS = ("polygons", "mlt", "dota", "rctw", "icdar2015", "icdar2013")


class Locations(NamedTuple):
    label_root: Path
    labels: list[Path]
    """Files that may hold labels, to judge by their suffix."""
    image_root: Path
    """Samples are named by their path from here."""
    images: list[Path]
    images_are_beside: bool = False
    """They were found next to the source, where some may belong to other labels."""


def find_locations(source: PathLike, images: PathLike | None) -> Locations:
    source = Path(source)
    if not os.path.exists(source):  # noqa: PTH110 (`Path.exists` raises for a name that is too long.)
        raise InputError(f"{source}: does not exist; give a folder of labelled images, or a label file.")
    if not source.is_dir() and label_suffix(source) in (".zip", ".gz", ".tgz", ".tar", ".7z", ".rar"):
        raise InputError(f"{source}: is an archive; unpack it and give the folder.")
    folder = source if source.is_dir() else source.parent
    files = list_files(folder) if source.is_dir() or images is None else []
    labels = _label_files(files) if source.is_dir() else [source]
    if images is not None:
        return Locations(folder, labels, Path(images), find_images(images))
    locations = Locations(folder, labels, folder, [file for file in files if is_image(file)])
    if _need_images(labels) and not locations.images:
        return _with_images_beside(locations)
    if source.is_dir() and locations.images and not _need_images(labels):
        return _with_labels_beside(locations)
    return locations


def is_generic(folder_name: str) -> bool:
    """`images`, `labels` and their like say what a folder holds, not which part of the data."""
    return folder_name.casefold() in _IMAGE_WORDS or folder_name.casefold() in _LABEL_WORDS


def _with_images_beside(locations: Locations) -> Locations:
    folder = _with_name(locations.label_root)
    if twin := _twin(folder, _LABEL_WORDS, _IMAGE_WORDS):
        _logger.info("Taking the images from %s", twin)
        return locations._replace(image_root=twin, images=find_images(twin))
    siblings = _siblings(folder)
    homes = [sibling for sibling in siblings if _holds(sibling.name, _IMAGE_WORDS)]
    # Only a folder that says it holds labels is taken to be part of something larger, as `annotations` is in COCO.
    is_a_part = not homes and _holds(folder.name, _LABEL_WORDS)
    if is_a_part:
        homes = [sibling for sibling in siblings if _holds_only_images(sibling)]
    images = [image for home in homes for image in find_images(home)]
    if is_a_part:
        images += [file for file in sorted(folder.parent.glob("[!.]*")) if is_image(file)]
    if not images:
        return locations
    _logger.info("Looking for the images in %s", ", ".join(map(str, homes or [folder.parent])))
    labels = [folder / label.relative_to(locations.label_root) for label in locations.labels]
    return Locations(folder.parent, labels, folder.parent, images, images_are_beside=True)


def _with_labels_beside(locations: Locations) -> Locations:
    folder = _with_name(locations.image_root)
    twin = _twin(folder, _IMAGE_WORDS, _LABEL_WORDS)
    homes = [twin] if twin else [sibling for sibling in _siblings(folder) if _holds(sibling.name, _LABEL_WORDS)]
    if len(homes) != 1:
        return locations
    _logger.info("Taking the labels from %s", homes[0])
    return locations._replace(label_root=homes[0], labels=_label_files(list_files(homes[0])))


def _twin(folder: Path, own_words: frozenset[str], other_words: frozenset[str]) -> Path | None:
    """`labels/train` for `images/train`, and the other way round."""
    if folder.parent.name.casefold() not in own_words:
        return None
    twins = [other / folder.name for other in _siblings(folder.parent) if other.name.casefold() in other_words]
    return next(filter(Path.is_dir, twins), None)


def _siblings(folder: Path) -> list[Path]:
    """The folders beside this one, without those of another split, whose files often have the same names."""
    splits = splits_named([folder.name])
    return [
        sibling
        for sibling in sorted(folder.parent.iterdir())
        if sibling != folder and not sibling.name.startswith(".") and os.access(sibling, os.R_OK | os.X_OK)
        if sibling.is_dir() and not are_other_splits(splits, splits_named([sibling.name]))
    ]


def _holds_only_images(folder: Path) -> bool:
    files = list(folder.iterdir())
    return any(map(is_image, files)) and not _need_images(_label_files(files))


def _with_name(folder: Path) -> Path:
    return real_path(folder) if folder.name in ("", "..") else folder


def _holds(folder_name: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint([folder_name.casefold(), *name_words(folder_name)])


def _label_files(files: list[Path]) -> list[Path]:
    """The files that may hold labels. Shards that tfpipe made are left out, as they may lie among the labels."""
    suffixes, is_ours = {file: label_suffix(file) for file in files}, functools.cache(_holds_our_shards)
    return [
        file
        for file, suffix in suffixes.items()
        if suffix in LABEL_SUFFIXES and not (suffix == ".record" and is_ours(file.parent))
    ]


def _holds_our_shards(folder: Path) -> bool:
    """`repair` gives the Object Detection API's records a manifest too, and they are still labels."""
    manifest = find_manifest(str(folder))
    return manifest is not None and bool(object_detection.missing_features(manifest.features))


def _need_images(labels: list[Path]) -> bool:
    return any(label_suffix(file) not in WITH_IMAGES for file in labels)


class Recognised(NamedTuple):
    format: Format
    files: list[Path]
    unsure: list[Path]
    """Files with the format's suffix that look like no labels: empty or broken ones, or notes."""


def recognise(files: list[Path], name: str | None, source: Path) -> Recognised:
    """Which format the files are in, unless `name` says, and which of them hold labels."""
    lines_a_file = max(_LEAST_LINES_A_FILE, _LINES_IN_ALL // max(len(files), 1))
    votes = {file: _votes(file, lines_a_file) for file in files}
    families: dict[str, list[Path]] = {}
    for file, of_file in votes.items():
        if of_file:
            families.setdefault(_family(max(of_file, key=of_file.__getitem__)), []).append(file)
    format = format_named(name) if name else _choose(families, votes, source)
    fitting = [file for file in files if label_suffix(file) in format.suffixes or file == source]
    if own := families.get(_family(format.name)):
        return Recognised(format, own, [file for file in fitting if not votes[file]])
    if format.holds_images or (name and (source.is_file() or not format.one_file_an_image)):
        return Recognised(format, fitting, [])
    return Recognised(format, [], fitting)


def _votes(file: Path, most_lines: int) -> Counter[str]:
    """For each format, how much of the file's start looks like it."""
    suffix = label_suffix(file)
    if suffix in WITH_IMAGES:
        return Counter()
    formats = [format for format in FORMATS if suffix in format.suffixes or suffix not in LABEL_SUFFIXES]
    try:
        with file.open("rb") as opened:
            start = opened.read(_START_BYTES)
    except OSError:
        return Counter()
    # Leniently, so that a file in another encoding is still taken for labels, and then refused for its encoding.
    text = start.replace(b"\0", b"").decode(errors="ignore")
    if marked := next((format for format in formats if format.mark and re.search(format.mark, text)), None):
        return Counter([marked.name])
    votes: Counter[str] = Counter()
    if suffix in TEXT_SUFFIXES or suffix not in LABEL_SUFFIXES:
        rows = (parse_row(line) for _, line in islice(filled_lines(with_plain_line_ends(text)), most_lines))
        for row in rows:
            if claimant := next((format for format in formats if format.claims and format.claims(row)), None):
                votes[claimant.name] += 1
    return votes


def _family(name: str) -> str:
    return "corner lists" if name in _CORNER_LISTS else name


def _choose(families: dict[str, list[Path]], votes: dict[Path, Counter[str]], source: Path) -> Format:
    candidates: dict[str, Path] = {}
    for files in families.values():
        total: Counter[str] = Counter()
        for file in files:
            total.update(votes[file])
        for name in _possible_names(total):
            candidates[name] = next((file for file in files if votes[file][name]), files[0])
    # A PDF among other labels is a paper or a licence, so it counts only where there are none.
    candidates = candidates or {
        WITH_IMAGES[suffix].name: file for file in votes if (suffix := label_suffix(file)) in WITH_IMAGES
    }
    if len(candidates) > 1:
        named = " or ".join(f"{name} (as {file} is)" for name, file in candidates.items())
        raise InputError(printable(f"{source}: the labels could be {named}; choose with --format."))
    # With nothing to go by, reading the files as the commonest format gives an error for each line.
    return format_named(next(iter(candidates), "icdar2015"))


def _possible_names(votes: Counter[str]) -> list[str]:
    likeliest = max(votes, key=votes.__getitem__)
    if likeliest not in _CORNER_LISTS:
        return [likeliest]
    # A text may end or start as a flag does, but hardly on most lines. Between most and all, nobody can tell.
    if likeliest in ("dota", "rctw"):
        return [likeliest] if votes[likeliest] == votes.total() else [likeliest, "icdar2015"]
    quads = "mlt" if votes["mlt"] > votes["icdar2015"] else "icdar2015"
    if votes["polygons"]:
        is_sure = votes["polygons"] >= _POLYGON_SHARE * votes.total() or not votes[quads]
        return ["polygons"] if is_sure else [quads, "polygons"]
    return [quads if votes.total() > votes["icdar2013"] else "icdar2013"]
