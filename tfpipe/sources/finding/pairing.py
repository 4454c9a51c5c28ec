"""Which image a page of labels belongs to. Only local files are ever matched, and only by name."""

import functools
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from tfpipe.sources.finding.discovery import Locations, is_generic
from tfpipe.sources.images import IMAGE_SUFFIXES
from tfpipe.sources.parsing.page import Page
from tfpipe.splits import are_other_splits, splits_named

_LABEL_AFFIXES = re.compile(r"(?i)^(poly_|rect_)?gt[_-]|[_.-]gt$")
_CTW1500_PADDING = re.compile(r"^000(?=\d{4}$)")
# Label Studio puts it before the name of an uploaded file. Eight digits alone are more likely a date.
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_UPLOAD_FOLDER, _DROPPED_ON_UPLOAD = re.compile(r"\bupload/\d+/"), re.compile(r"[^-\w.]")
_UPLOADED = "/"  # The place in the index of names as they are after an upload. No folder can have this name.


class ImageMatch(NamedTuple):
    images: list[Path]
    """One, or none, or several that fit equally well."""
    of_another_split: list[Path]


class _Folder(NamedTuple):
    parts: tuple[str, ...]
    distinctive: tuple[str, ...]
    """The parts without `images`, `labels` and their like, which differ between an image and its labels."""
    splits: frozenset[str]


class ImageIndex:
    """Images by every ending of their path, so that a look-up stays quick where many folders repeat one name."""

    def __init__(self, locations: Locations) -> None:
        self._label_depth, self._image_depth = len(locations.label_root.parts), len(locations.image_root.parts)
        self._share_a_root = locations.label_root == locations.image_root
        self._folder = functools.cache(_folder)
        self._by_ending: dict[tuple[str, ...], list[Path]] = {}
        for image in locations.images:
            stem = _key(image.stem)
            distinctive = self._folder_of(image).distinctive
            keys = [(*distinctive[start:], stem) for start in range(len(distinctive) + 1)]
            keys.append((_UPLOADED, _DROPPED_ON_UPLOAD.sub("", stem.strip().replace(" ", "_"))))
            if original := _before_upload(stem):
                keys.append(("", original))
            for key in keys:
                self._by_ending.setdefault(key, []).append(image)

    def match(self, page: Page, by_file_name: bool) -> ImageMatch:
        """`by_file_name`: the label file's own name leads, as in the tools that write one file for each image."""
        home = self._folder(page.file.parts[self._label_depth : -1])
        *folders, name = _path_parts(page.image)
        named = self._folder(tuple(folders))
        searches = [(home.distinctive + named.distinctive, name)] if name else []
        if by_file_name:
            stem = page.file.stem
            own_names = dict.fromkeys((stem, _LABEL_AFFIXES.sub("", stem), _CTW1500_PADDING.sub("", stem)))
            searches = [(home.distinctive, own_name) for own_name in own_names] + searches
            splits = home.splits or named.splits
        else:
            splits = named.splits or splits_named([page.file.stem]) or home.splits
        refused: list[Path] = []
        is_upload = bool(_UPLOAD_FOLDER.search(page.image))
        for distinctive, wanted in searches:
            for images in self._candidates(distinctive, wanted, is_upload):
                fitting = [image for image in images if not self._is_foreign(image, home, splits)]
                if fitting:
                    return ImageMatch(self._best(fitting, home, named, splits, (name, wanted)), [])
                refused = images
        return ImageMatch([], refused)

    def _candidates(self, distinctive: tuple[str, ...], name: str, is_upload: bool) -> Iterator[list[Path]]:
        """The images of that name, with or without its suffix: first those whose path ends most like this one."""
        stem, suffix = os.path.splitext(key := _key(name))  # noqa: PTH122
        stem = stem if suffix in IMAGE_SUFFIXES else key
        endings = [(*distinctive[start:], stem) for start in range(len(distinctive) + 1)]
        if original := _before_upload(stem, is_upload):
            endings += [(_UPLOADED, original), (original,)]
        for ending in (*endings, ("", stem)):
            if ending in self._by_ending:
                yield self._by_ending[ending]

    def _is_foreign(self, image: Path, home: _Folder, splits: frozenset[str]) -> bool:
        """`img_1.jpg` is in the training set and in the test set, and one's labels must not land on the other."""
        folder = self._folder_of(image)
        is_at_home = self._share_a_root and folder.distinctive == home.distinctive
        return not is_at_home and are_other_splits(splits, folder.splits)

    def _best(
        self, images: list[Path], home: _Folder, named: _Folder, splits: frozenset[str], names: tuple[str, ...]
    ) -> list[Path]:
        if len(images) == 1:
            return images

        def fit(image: Path) -> tuple[int, ...]:
            folder = self._folder_of(image)
            return (
                folder.parts == home.parts + named.parts,
                len(os.path.commonprefix([folder.parts, home.parts])),  # noqa: RUF071
                folder.distinctive == home.distinctive,
                bool(folder.splits & splits),
                _key(image.name) in map(_key, names),
                image.name in names or image.stem in names,
            )

        fits = [fit(image) for image in images]
        best = max(fits)
        return [image for image, its_fit in zip(images, fits, strict=True) if its_fit == best]

    def _folder_of(self, image: Path) -> _Folder:
        return self._folder(image.parts[self._image_depth : -1])


def _folder(parts: tuple[str, ...]) -> _Folder:
    keys = tuple(_key(part) for part in parts if part not in ("", ".", ".."))
    return _Folder(keys, tuple(key for key in keys if not is_generic(key)), splits_named(parts))


def _before_upload(stem: str, is_upload: bool = False) -> str:
    """The name without Label Studio's prefix, if it has one."""
    prefix = _UPLOAD_PREFIX.match(stem)
    return stem[prefix.end() :] if prefix and (is_upload or not stem[:8].isdecimal()) else ""


def _key(name: str) -> str:
    """macOS takes accents apart in file names, and Windows ignores letter case."""
    return unicodedata.normalize("NFC", name).casefold()


def _path_parts(address: str) -> list[str]:
    """A path from any system, or a URL -> its last folders and its file name."""
    if "://" in address or address.startswith(("/data/upload/", "/data/local-files")):
        url = urlsplit("//host/" + address.partition("://")[2] if "://" in address else address)
        address = parse_qs(url.query).get("d", [unquote(url.path)])[0]
    return re.split(r"[\\/]", address.strip())[-32:]
