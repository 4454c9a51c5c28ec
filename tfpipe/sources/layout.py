"""Where a source's label files and images are."""

import functools
import logging
import os
from pathlib import Path
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.files import PathLike, real_path
from tfpipe.records import is_data_set
from tfpipe.sources.folders import list_files
from tfpipe.sources.formats.table import LABEL_SUFFIXES, WITH_IMAGES, label_suffix
from tfpipe.sources.images import find_images, is_image
from tfpipe.splits import are_other_splits, name_words, splits_named

_logger = logging.getLogger(__name__)

_IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages", "photos", "pictures", "scans"})
_LABEL_WORDS = frozenset(
    {"label", "labels", "labeltxt", "gt", "gts", "groundtruth", "box", "boxes", "annotation", "annotations", "ann"}
)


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
    return (
        _with_labels_beside(locations)
        if source.is_dir() and locations.images and not _need_images(labels)
        else locations
    )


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
    """But for those of another split, whose files often have the same names."""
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
    """But for tfpipe's own shards, which may have been written among the labels."""
    suffixes, is_ours = {file: label_suffix(file) for file in files}, functools.cache(is_data_set)
    return [
        file
        for file, suffix in suffixes.items()
        if suffix in LABEL_SUFFIXES and not (suffix == ".record" and is_ours(file.parent))
    ]


def _need_images(labels: list[Path]) -> bool:
    return any(label_suffix(file) not in WITH_IMAGES for file in labels)
