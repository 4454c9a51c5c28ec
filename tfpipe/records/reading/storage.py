"""Reading files that are local, or remote through `tf.io.gfile`. Only a remote path loads TensorFlow."""

import contextlib
import glob
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_REMOTE_REQUESTS = 16


def is_remote(path: str) -> bool:
    return _SCHEME.match(path) is not None


def join(folder: str, name: str) -> str:
    return f"{folder.removesuffix('/')}/{name}" if folder else name


def exists(path: str) -> bool:
    return _remotely("exists", path) if is_remote(path) else Path(path).exists()


def is_folder(path: str) -> bool:
    return _remotely("isdir", path) if is_remote(path) else Path(path).is_dir()


def size_of(path: str) -> int:
    return stamp_of(path).size


class Stamp(NamedTuple):
    """Differs once a file has been rewritten or replaced. The inode is left out, as mounted buckets renumber theirs."""

    size: int
    modified_ns: int


def stamp_of(path: str) -> Stamp:
    if is_remote(path):
        status = _remotely("stat", path)
        return Stamp(status.length, status.mtime_nsec)
    status = os.stat(path)  # noqa: PTH116
    return Stamp(status.st_size, status.st_mtime_ns)


def names_in(folder: str) -> list[str]:
    if is_remote(folder):
        return [name.rstrip("/") for name in _remotely("listdir", folder)]
    return [path.name for path in Path(folder).iterdir()]


def matching(pattern: str) -> list[str]:
    return _remotely("glob", pattern) if is_remote(pattern) else glob.glob(pattern, recursive=True)  # noqa: PTH207


@contextlib.contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    if is_remote(path):
        with _gfile(path) as gfile, gfile.GFile(path, "rb") as file:
            yield file
    else:
        with Path(path).open("rb") as file:
            yield file


def read_bytes(path: str, limit: int) -> bytes:
    """The file's first `limit` bytes, or all that it has."""
    with opened(path) as file:
        return file.read(min(limit, size_of(path)))


def for_each(function: Callable[[_Item], _Result], items: Iterable[_Item], remote: bool) -> list[_Result]:
    """Remote requests overlap, since each is mostly waiting."""
    if not remote:
        return list(map(function, items))
    with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
        return list(pool.map(function, items))


def read_spans(paths: Sequence[str], spans: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Reads each of `spans` [n, (path number, offset, size, place in `out`)]. Returns the bytes that each gave."""
    if any(map(is_remote, paths)):
        return np.array(for_each(lambda span: _read_span(paths[span[0]], span, out), spans.tolist(), True), np.int64)
    delivered = np.array(list(_read_local_spans(paths, spans.tolist(), out.data)), np.int64)
    # One call gives at most 2 GiB, and may stop early for other reasons.
    for short in np.flatnonzero(delivered < spans[:, 2]):
        delivered[short] = _read_span(paths[spans[short, 0]], spans[short].tolist(), out)
    return delivered


def _read_span(path: str, span: list[int], out: np.ndarray) -> int:
    _, offset, size, place = span
    with opened(path) as file:
        file.seek(offset)
        data = file.read(size)
    out[place : place + len(data)] = np.frombuffer(data, np.uint8)
    return len(data)


def _read_local_spans(paths: Sequence[str], spans: list[list[int]], out: memoryview) -> Iterator[int]:
    for path_number, in_one_file in itertools.groupby(spans, key=lambda span: span[0]):
        with Path(paths[path_number]).open("rb", buffering=0) as file:
            for _, offset, size, place in in_one_file:
                yield os.preadv(file.fileno(), [out[place : place + size]], offset)


def _remotely(operation: str, path: str) -> Any:
    with _gfile(path) as gfile:
        return getattr(gfile, operation)(path)


@contextlib.contextmanager
def _gfile(path: str) -> Iterator[Any]:
    """`tf.io.gfile`, with its errors as Python's own."""
    from tfpipe.frameworks import tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        kind = FileNotFoundError if isinstance(error, tf.errors.NotFoundError) else OSError
        raise kind(f"{path}: {error.message}") from None
