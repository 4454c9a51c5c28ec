"""From a file, folder, glob or list to the shard files that it means."""

import collections
import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe._common.files import PathLike, as_path, natural_key
from tfpipe.errors import InputError
from tfpipe.records.codec.framing import Fault
from tfpipe.records.manifest import (
    INCOMPLETE,
    MANIFEST,
    DamagedManifestError,
    Manifest,
    Shard,
    Swap,
    as_published,
    find_manifest,
    has_our_indexes,
    is_data_set,
)
from tfpipe.records.reading import storage
from tfpipe.records.reading.compression import has_later_header, sniff

Paths = PathLike | Sequence[PathLike]

_SERIES = re.compile(r"(.*)-(\d+)-of-(\d{1,9})(\D.*|)")
_ARCHIVE = re.compile(r".*\.(tar|tgz|gz|zip|7z|rar|zst|lz4|xz|bz2)", re.I)
# A file with such a name is read even where it does not begin as a record does, so that damage is reported.
_SHARD_LIKE = re.compile(r".*(\.(tfrecords?|tfrec|tfr|records?)(-\d+)?|-\d+-of-\d+)(\.(gz|gzip|zlib|zz|z))?", re.I)


class NoRecordsError(InputError):
    """A folder holds something else."""


class FoundShard(NamedTuple):
    """`manifest` and `shard` are set for a file that the manifest beside it lists."""

    path: str
    manifest: Manifest | None = None
    shard: Shard | None = None

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


def describe(paths: Paths) -> str:
    first, *others = _listed(paths)
    return f"{first} (and {len(others)} more)" if others else first


def find_shards(paths: Paths, use_manifests: bool = True) -> list[FoundShard]:
    """In the order given; a folder or glob in natural name order."""
    finder, listed = _Finder(use_manifests), _listed(paths)
    expanded = storage.for_each(
        lambda path: finder.expand(_absolute(path)), listed, any(map(storage.is_remote, listed))
    )
    return list(itertools.chain.from_iterable(expanded))


def missing_shards(paths: Paths, found: Sequence[FoundShard]) -> list[Fault]:
    """For each series such as `train-00001-of-00004`, the members that are not there. A file named alone has none."""
    if len(found) == 1 and found[0].path == _absolute(_listed(paths)[0]):
        return []
    series: dict[tuple[str, str, str], dict[int, str]] = collections.defaultdict(dict)
    for item in found:
        if match := _SERIES.fullmatch(item.path):
            series[match[1], match[3], match[4]][int(match[2])] = match[2]
    faults = []
    for (stem, count, suffix), members in series.items():
        if len(members) >= int(count):
            continue
        folder, prefix = posixpath.split(stem)
        present = set(members)
        for name in storage.names_in(folder):
            match = _SERIES.fullmatch(name)
            if match and match.group(1, 3, 4) == (prefix, count, suffix):
                present.add(int(match[2]))
        if (missing := int(count) - len(present)) > 0:
            lowest = 1 if int(count) in present else 0  # Some writers count from 1.
            first = next(number for number in itertools.count(lowest) if number not in present)
            digits = min(map(len, members.values()))
            others = f", as are {missing - 1} more of the {int(count)}" if missing > 1 else ""
            faults.append(Fault(f"{stem}-{first:0{digits}}-of-{count}{suffix}", f"the file is missing{others}"))
    return faults


def by_split(paths: Paths) -> dict[str, Paths]:
    """Each split of a folder of splits by name. Anything else is one part, named ""."""
    first, *others = _listed(paths)
    folder = _absolute(first)
    if others or not storage.is_folder(folder) or _holds_a_data_set(folder):
        return {"": paths}
    children = {name: storage.join(folder, name) for name in _visible_names(folder)}
    if any(_SHARD_LIKE.fullmatch(path) and not storage.is_folder(path) for path in children.values()):
        return {"": paths}
    verdicts = storage.for_each(_holds_a_data_set, children.values(), storage.is_remote(folder))
    return dict(itertools.compress(children.items(), verdicts)) or {"": paths}


def find_splits(folder: PathLike) -> dict[str, Path]:
    """A folder's data sets by split, "" naming one without splits. Empty for anything else."""
    if not (folder := as_path(folder)).is_dir():
        return {}
    splits = by_split(folder)
    return {name: folder / name for name in splits if name or is_data_set(folder)}


class _Finder:
    def __init__(self, use_manifests: bool) -> None:
        self._use_manifests = use_manifests
        self._listings: dict[str, dict[str, FoundShard]] = {}

    def expand(self, path: str) -> list[FoundShard]:
        if posixpath.basename(path) == MANIFEST and storage.exists(path):
            path = posixpath.dirname(path)
        if storage.is_folder(path):
            return self._folder(path)
        if storage.exists(path):
            return [self._file(path)]
        matches = sorted(storage.matching(path), key=natural_key) if re.search(r"[*?\[]", path) else []
        folders = storage.folders_among(matches)
        found = self._shards_among([match for match in matches if match not in folders])
        found = found or [found for folder in folders for found in self._folder(folder)]
        if not found:
            raise InputError(
                f"{path}: no TFRecord file is there; give a file, a folder, or a glob such as 'data/*.gz'."
            )
        return found

    def _folder(self, folder: str) -> list[FoundShard]:
        if listing := self._listing(folder):
            return list(listing.values())
        paths = [storage.join(folder, name) for name in _visible_names(folder)]
        folders = set(storage.folders_among(paths))
        found = self._shards_among([path for path in paths if path not in folders])
        if not found and "" not in (splits := by_split(folder)):
            example = next(iter(splits.values()))
            raise InputError(f"{folder} holds the data sets {', '.join(splits)}; give one of them, such as {example}.")
        if not found:
            raise NoRecordsError(f"{folder}: looked for {MANIFEST} and for TFRecord files, and found neither.")
        return found

    def _shards_among(self, paths: list[str]) -> list[FoundShard]:
        def is_shard(found: FoundShard) -> bool:
            if found.shard or _SHARD_LIKE.fullmatch(found.path) or sniff(found.path)[1]:
                return True
            return not _ARCHIVE.fullmatch(found.path) and has_later_header(found.path)

        files = [self._file(path) for path in paths]
        verdicts = storage.for_each(is_shard, files, any(map(storage.is_remote, paths)))
        # `data_3` beside the shards `data_1` and `data_2` is a shard too, whatever has become of it.
        patterns = [re.sub(r"\d+", "0", path) for path in paths]
        of_shards = set(itertools.compress(patterns, verdicts))
        return [found for found, pattern in zip(files, patterns, strict=True) if pattern in of_shards]

    def _file(self, path: str) -> FoundShard:
        folder, name = posixpath.split(path)
        return self._listing(folder).get(name, FoundShard(path))

    def _listing(self, folder: str) -> dict[str, FoundShard]:
        if folder not in self._listings:
            _refuse_if_incomplete(folder)
            manifest = find_manifest(folder) if self._use_manifests else None
            shards = manifest.shards if manifest else ()
            self._listings[folder] = {s.name: FoundShard(storage.join(folder, s.name), manifest, s) for s in shards}
        return self._listings[folder]


def _listed(paths: Paths) -> list[str]:
    listed: Sequence[Any] = paths if isinstance(paths, (list, tuple)) else [paths]
    if not listed or not all(isinstance(path, (str, os.PathLike)) for path in listed):
        raise InputError(f"the path is {paths!r:.80}; give a file, a folder, a glob, or a list of them.")
    # A URL is spelt in one way from here on.
    return [str(as_path(path)) if ":/" in os.fspath(path) else os.fspath(path) for path in listed]


def _absolute(path: str) -> str:
    return as_published(path) if storage.is_remote(path) else os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


def _holds_a_data_set(folder: str) -> bool:
    """Whether its manifest or its indexes show one, which may be damaged."""
    try:
        return storage.is_folder(folder) and (is_data_set(folder) or has_our_indexes(folder))
    except DamagedManifestError:
        return True
    except PermissionError:  # Such as `lost+found`.
        return False


def _visible_names(folder: str) -> list[str]:
    return sorted((name for name in storage.names_in(folder) if not name.startswith(".")), key=natural_key)


def _refuse_if_incomplete(folder: str) -> None:
    place = as_path(folder)
    is_marked = (place / INCOMPLETE).is_file()
    with contextlib.suppress(FileNotFoundError, PermissionError):  # Credentials may reach no higher than the folder.
        is_marked = is_marked or Path(place.name, MANIFEST) in Swap.load(place.parent).files
    if is_marked:
        raise InputError(
            f"{folder} is marked {INCOMPLETE}: its writer was stopped, or is still at work. Write it again."
        )
