"""Local, uncompressed copies of shards, which can be read at any offset."""

import errno
import hashlib
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from tfpipe._common.files import PathLike, atomic_path, local_path
from tfpipe.records.codec.framing import Fault
from tfpipe.records.reading.compression import BrokenStreamError, file_pieces, uncompressed
from tfpipe.records.reading.shard_file import ShardFile


class CachedShard(NamedTuple):
    """Where a shard's uncompressed bytes begin. It is valid while `keeper` is alive."""

    path: str
    offset: int = 0
    keeper: object = None


class LocalCache:
    """With a `folder`, every shard is copied there on first use, and kept for later runs.

    Without one, only compressed shards are, into a nameless temporary file that vanishes with the process.
    `is_short_of_room` says that one did not fit there.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        self._folder = None if folder is None else local_path(folder).absolute()
        self._places: dict[str, CachedShard] = {}
        self.is_short_of_room = False
        self._start_in_this_process()

    def __reduce__(self) -> tuple[object, ...]:
        return LocalCache, (self._folder,)

    def place(self, file: ShardFile, is_read_alone: bool) -> CachedShard | None:
        """Where to read the shard, copying it if need be. None for a compressed one that there is no room for.

        A shard that `is_read_alone` may evict the others. Under a shuffle none does, as all are soon read again.
        """
        if not file.compression and not self._folder:
            return CachedShard(file.path)
        if place := self._places.get(file.path):
            return place
        if self._process != os.getpid():
            self._start_in_this_process()
        with self._locks.setdefault(file.path, threading.Lock()):
            place = self._places.get(file.path) or (
                self._keep(file, self._folder) if self._folder else self._spool(file, is_read_alone)
            )
            if place:
                self._places[file.path] = place
            else:
                self.is_short_of_room = True
        return place

    def holds(self, file: ShardFile) -> bool:
        return file.path in self._places

    def discard(self, file: ShardFile) -> str | None:
        """Removes a kept copy and returns its path, so that damage does not outlive a sound original."""
        place = self._places.pop(file.path, None)
        if not place or not self._folder:
            return None
        Path(place.path).unlink(missing_ok=True)
        return place.path

    def _start_in_this_process(self) -> None:
        self._process, self._spool_lock = os.getpid(), threading.Lock()
        self._locks: dict[str, threading.Lock] = {}
        self._current: _Spool | None = None

    def _keep(self, file: ShardFile, folder: Path) -> CachedShard:
        identity = repr((file.path, file.size, file.known_checksum, file.stamp.e_tag or file.stamp.modified_ns))
        target = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.tfrecords"
        if not target.exists() or target.stat().st_size != file.raw_size:
            with atomic_path(target) as staged, staged.open("wb") as copy:
                _copy(file, copy, 0)
        return CachedShard(str(target))

    def _spool(self, file: ShardFile, may_evict: bool) -> CachedShard | None:
        with self._spool_lock:
            self._current = self._current or _Spool()
            if may_evict and self._current.room < file.raw_size <= self._current.limit:
                self._current, self._places = None, {}  # First, so that the next one counts the space that is freed.
                self._current = _Spool()
            spool, offset = self._current, self._current.size
            if spool.room < file.raw_size:
                return None
            spool.size += file.raw_size
        try:
            _copy(file, spool.file, offset)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            with self._spool_lock:  # Others have filled the disk meanwhile, and get it back.
                self._current, self._places = _Spool(), {}
                self._current.limit = 0
            return None
        return CachedShard(f"/dev/fd/{spool.file.fileno()}", offset, spool)


class _Spool:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size, self.limit = 0, shutil.disk_usage(tempfile.gettempdir()).free // 2
        weakref.finalize(self, self.file.close).atexit = False

    @property
    def room(self) -> int:
        return self.limit - self.size


def inflate_spans(file: ShardFile, spans: np.ndarray, out: np.ndarray) -> None:
    """Reads `spans` [n, (offset, size, place in `out`)] with no copy, by inflating the shard up to the last of them."""
    starts, stops = spans[:, 0], spans[:, 0] + spans[:, 1]
    for first, piece in _raw_pieces(file):
        end = first + len(piece)
        for start, size, place in spans[(starts < end) & (stops > first)].tolist():
            low, high = max(start, first), min(start + size, end)
            out[place + low - start : place + high - start] = np.frombuffer(piece, np.uint8, high - low, low - first)
        if end >= stops.max():
            return


def _copy(file: ShardFile, target: IO[bytes], offset: int) -> None:
    for first, piece in _raw_pieces(file):
        written = 0
        while written < len(piece):
            written += os.pwrite(target.fileno(), piece[written:], offset + first + written)
    file.require_unchanged()


def _raw_pieces(file: ShardFile) -> Iterator[tuple[int, bytes]]:
    """The uncompressed shard as (offset, bytes)."""
    done = 0
    try:
        for piece in uncompressed(file_pieces(file.path), file.compression):
            if done + len(piece) > file.raw_size:
                raise BrokenStreamError(f"it holds more than the {file.raw_size} bytes expected")
            yield done, piece
            done += len(piece)
        if done < file.raw_size:
            raise BrokenStreamError(f"it holds {done} bytes, not the {file.raw_size} expected")
    except BrokenStreamError as error:
        raise Fault(file.path, str(error)).error() from None
