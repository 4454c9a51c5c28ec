"""`manifest.json`: what a data set holds, and what each of its files should be."""

import contextlib
import dataclasses
import fnmatch
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe._common.files import PathLike, as_path, write_whole
from tfpipe.errors import InputError
from tfpipe.records.codec.framing import FRAME_BYTES, DamageError, Fault
from tfpipe.records.features import Feature, Layout
from tfpipe.records.reading import storage

MANIFEST = "manifest.json"
INCOMPLETE = "INCOMPLETE"
STAGING = ".tfpipe-staging"
INDEX_ENTRY = "<u8"
_FORMAT = "tfpipe-records"
_VERSION = 1
_MAX_BYTES = 256 << 20  # About a million shards.
_MAX_DEFLATE_RATIO = 1032
_INDEX_NAME = re.compile(r"part-\d{5,}-of-\d{5,}\.index")


@dataclass(frozen=True)
class Shard:
    """`size` and `crc32c` are those of the file; `raw_size` is its size when uncompressed."""

    name: str
    records: int
    size: int
    raw_size: int
    crc32c: int

    @property
    def compression(self) -> str | None:
        return "gzip" if self.name.endswith(".gz") else None

    @property
    def index_name(self) -> str:
        return self.name.partition(".")[0] + ".index"


def shard_name(index: int, count: int, compression: str | None) -> str:
    return f"part-{index:05d}-of-{count:05d}.tfrecords{'.gz' if compression else ''}"


@dataclass(frozen=True)
class Manifest:
    """`splits` names the folders that were published together with this one, itself included."""

    features: dict[str, Feature]
    shards: tuple[Shard, ...]
    metadata: dict[str, Any] = field(default_factory=dict)
    splits: tuple[str, ...] = ()
    layout: Layout = Layout.EXAMPLE

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def file_names(self) -> list[str]:
        return [*(name for shard in self.shards for name in (shard.name, shard.index_name)), MANIFEST]

    def save(self, folder: Path) -> None:
        document = {
            "format": _FORMAT,
            "version": _VERSION,
            "records": self.records,
            "compression": self.shards[0].compression,
            "layout": self.layout,
            "features": {name: value.to_dict() for name, value in self.features.items()},
            "splits": self.splits,
            "metadata": self.metadata,
            "shards": [dataclasses.asdict(shard) for shard in self.shards],
        }
        write_whole(folder / MANIFEST, json.dumps(document, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, folder: PathLike) -> "Manifest":
        manifest = find_manifest(as_published(folder))
        if manifest is None:
            raise InputError(f"{folder}: there is no tfpipe {MANIFEST} here; give the folder of a data set.")
        return manifest


def find_manifest(folder: str) -> Manifest | None:
    """None where the folder has no manifest, or another program's file of that name."""
    path = storage.join(folder, MANIFEST)
    if not storage.exists(path):
        return None
    try:
        document = json.loads(storage.read_bytes(path, _MAX_BYTES))
        if document["format"] != _FORMAT:
            raise ValueError(f"the format is {document['format']!r:.40}")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        if has_our_indexes(folder):
            raise _damaged(path, error) from None
        return None
    version = document.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise InputError(f"{path}: format version {version} is newer than this tfpipe reads ({_VERSION}); upgrade it.")
    try:
        return _parse(document)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _damaged(path, error) from None


def is_data_set(folder: PathLike) -> bool:
    return find_manifest(as_published(folder)) is not None


def has_our_indexes(folder: str) -> bool:
    """Only tfpipe writes these, so they show a data set whose manifest is lost or damaged."""
    return any(map(_INDEX_NAME.fullmatch, storage.names_in(folder or ".")))


class Swap(NamedTuple):
    """What an INCOMPLETE marker says. `files` are those of the old data set and the new, relative to its folder.

    In a bucket the marker is what publishes the `new` ones: they wait, whole, in the staging folder named `staged`.
    """

    files: set[Path]
    new: set[Path]
    staged: str | None

    def as_bytes(self) -> bytes:
        names = {"files": sorted(map(str, self.files)), "new": sorted(map(str, self.new))}
        return json.dumps({**names, "staged": self.staged}).encode()

    @classmethod
    def load(cls, folder: PathLike) -> "Swap":
        marker = as_path(folder) / INCOMPLETE
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            said = json.loads(marker.read_bytes())
            swap = cls(set(map(Path, said["files"])), set(map(Path, said.get("new", ()))), said.get("staged"))
            if all(map(_is_ours, swap.files | swap.new)) and re.fullmatch(r"\w*", swap.staged or ""):
                return swap
        raise InputError(f"{marker} marks the folder as unfinished, and is not tfpipe's; choose another folder.")


def as_published(path: PathLike) -> str:
    """Where to read a folder, a file or a glob. That is elsewhere only in a bucket, while a `Swap` is under way."""
    place = as_path(path)
    if not storage.is_remote(str(place)) or STAGING in place.parts:
        return str(place)
    for folder in dict.fromkeys([place, place.parent, place.parent.parent]):
        # Credentials may reach no higher than the data set.
        with contextlib.suppress(FileNotFoundError, PermissionError, InputError):
            swap, inner = Swap.load(folder), place.parts[len(folder.parts) :]
            if swap.staged and (not inner or fnmatch.filter((file.parts[0] for file in swap.files), inner[0])):
                return str(folder.joinpath(STAGING, swap.staged, *inner))
    return str(place)


def checked_metadata(metadata: Mapping[str, Any] | None) -> dict[str, Any]:
    try:
        return json.loads(json.dumps(dict(metadata or {})))
    except (TypeError, ValueError) as error:
        raise InputError(f"metadata must be a dict that JSON can hold: {error}.") from None


class DamagedManifestError(DamageError):
    """The shards may still be sound."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        return str(self.fault.error())


def _is_ours(file: Path) -> bool:
    """Whether a relative path could be a file of the data set, or of one of its splits."""
    is_inside = len(file.parts) <= 2 and file.parts[:1] not in (("..",), ("/",))
    return is_inside and (file.name == MANIFEST or file.name.startswith("part-"))


def _damaged(path: str, error: Exception) -> DamagedManifestError:
    finding = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
    return DamagedManifestError(Fault(path, f"the manifest is damaged ({finding})"))


def _parse(document: dict[str, Any]) -> Manifest:
    shards = tuple(Shard(*(entry[key.name] for key in dataclasses.fields(Shard))) for entry in document["shards"])
    for index, shard in enumerate(shards):
        numbers = (shard.records, shard.size, shard.raw_size, shard.crc32c)
        if shard.name != shard_name(index, len(shards), document["compression"]):
            raise ValueError(f"shard {index} of {len(shards)} is named {shard.name!r:.60}")
        if any(type(number) is not int or number < 0 for number in numbers):
            raise ValueError(f"a number of {shard.name} is not a count")
        largest = shard.size * _MAX_DEFLATE_RATIO if shard.compression else shard.size
        if not shard.records * FRAME_BYTES <= shard.raw_size <= largest:
            raise ValueError(f"{shard.name} cannot hold {shard.records} records in {shard.size} bytes")
    features = {name: Feature(entry["dtype"], entry["shape"]) for name, entry in document["features"].items()}
    "".join(features).encode()  # JSON can spell names that UTF-8 cannot.
    splits, layout = tuple(map(str, document["splits"])), Layout(document["layout"])
    manifest = Manifest(features, shards, dict(document["metadata"]), splits, layout)
    if document["version"] != _VERSION or not shards or not features or manifest.records != document["records"]:
        raise ValueError("its version, features, shards and record count do not agree")
    return manifest
