"""Reading the files of a data set, local or in a bucket. Paths are strings, since a data set has very many."""

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfpipe._common import bucket_client
from tfpipe._common.files import as_path, read_part

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")


class Stamp(NamedTuple):
    """Differs once a file has been rewritten or replaced. The inode is left out, as mounted buckets renumber theirs."""

    size: int
    modified_ns: int
    e_tag: str | None = None


class RemoteFile(NamedTuple):
    """One version of an object. The store itself refuses to read it once it has been replaced."""

    url: str
    e_tag: str | None


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def join(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}" if folder else name


def exists(path: str) -> bool:
    return as_path(path).exists()


def is_folder(path: str) -> bool:
    return as_path(path).is_dir()


def folders_among(paths: Sequence[str]) -> list[str]:
    return list(itertools.compress(paths, for_each(is_folder, paths, any(map(is_remote, paths)))))


def size_of(path: str) -> int:
    return stamp_of(path).size


def stamp_of(path: str) -> Stamp:
    if is_remote(path):
        found = bucket_client.status(path)
        return Stamp(found.st_size, found.st_mtime_ns, found.version.e_tag)
    status = os.stat(path)  # noqa: PTH116
    return Stamp(status.st_size, status.st_mtime_ns)


def names_in(folder: str) -> list[str]:
    return [path.name for path in as_path(folder).iterdir()]


def matching(pattern: str) -> list[str]:
    """As in the shell, a wildcard matches no hidden name."""
    if not is_remote(pattern):
        return glob.glob(pattern, recursive=True)  # noqa: PTH207
    plain = re.split(r"[*?\[]", pattern)[0].rpartition("/")[0]
    matches = map(str, as_path(plain).glob(pattern.removeprefix(f"{plain}/")))
    return [match for match in matches if "/." not in match.removeprefix(plain)]


def read_bytes(path: str, limit: int) -> bytes:
    """The file's first `limit` bytes, or all that it has."""
    return read_part(as_path(path), 0, limit)


def for_each[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], remote: bool) -> list[Result]:
    """Remote requests overlap, since each is mostly waiting."""
    return bucket_client.concurrently(function, items) if remote else list(map(function, items))


def read_spans(files: Sequence[str | RemoteFile], spans: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Reads each of `spans` [n, (file number, offset, size, place in `out`)]. Returns the bytes that each gave."""
    remote = {number: file for number, file in enumerate(files) if isinstance(file, RemoteFile)}
    if not remote:
        return _read_local(list(map(str, files)), spans, out)
    delivered, is_local = spans[:, 2].copy(), ~np.isin(spans[:, 0], list(remote))
    delivered[is_local] = _read_local(list(map(str, files)), spans[is_local], out)
    ranges, places = [], []
    for number, offset, size, place in spans[~is_local].tolist():
        for piece in bucket_client.in_pieces(bucket_client.ByteRange(*remote[number], offset, size)):
            ranges.append(piece)
            places.append(place + piece.start - offset)
    # The version's size was checked on opening, so every range comes whole or raises.
    for place, data in zip(places, bucket_client.read_ranges(ranges), strict=True):
        out.data[place : place + len(data)] = data
    return delivered


def _read_local(paths: Sequence[str], spans: np.ndarray, out: np.ndarray) -> np.ndarray:
    delivered = np.array(list(_read_local_spans(paths, spans.tolist(), out.data)), np.int64)
    # One call gives at most 2 GiB, and may stop early for other reasons.
    for short in np.flatnonzero(delivered < spans[:, 2]):
        number, offset, size, place = spans[short].tolist()
        data = read_part(Path(paths[number]), offset, size)
        out.data[place : place + len(data)], delivered[short] = data, len(data)
    return delivered


def _read_local_spans(paths: Sequence[str], spans: list[list[int]], out: memoryview) -> Iterator[int]:
    for path_number, in_one_file in itertools.groupby(spans, key=lambda span: span[0]):
        with Path(paths[path_number]).open("rb", buffering=0) as file:
            for _, offset, size, place in in_one_file:
                yield os.preadv(file.fileno(), [out[place : place + size]], offset)
