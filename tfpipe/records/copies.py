"""Local, uncompressed copies of shards, which can be read at any offset."""

import hashlib
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import IO, Any, NamedTuple

from tfpipe.files import PathLike, atomic_path
from tfpipe.records import storage
from tfpipe.records.compression import BrokenStreamError, file_pieces, uncompressed
from tfpipe.records.framing import Fault
from tfpipe.records.shard_file import ShardFile


class Place(NamedTuple):
    """Where a shard's uncompressed bytes begin. It is valid while `keeper` is alive."""

    path: str
    offset: int = 0
    keeper: object = None


class Copies:
    """With a `folder`, every shard is copied there on first use, and kept for later runs.

    Without one, only compressed shards are, into a nameless temporary file that vanishes with the process.
    """

    def __init__(self, folder: PathLike | None = None) -> None:
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._places: dict[str, Place] = {}
        self._start_in_this_process()

    def __reduce__(self) -> tuple[Any, ...]:
        return Copies, (self._folder,)

    def place(self, file: ShardFile) -> Place:
        if not file.compression and not self._folder:
            return Place(file.path)
        if place := self._places.get(file.path):
            return place
        if self._process != os.getpid():
            self._start_in_this_process()
        with self._locks.setdefault(file.path, threading.Lock()):
            place = self._places.get(file.path) or (
                self._keep(file, self._folder) if self._folder else self._spool(file)
            )
            self._places[file.path] = place
        return place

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

    def _keep(self, file: ShardFile, folder: Path) -> Place:
        identity = repr((file.path, file.size, file.checksum, storage.modified_ns(file.path)))
        target = folder / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.tfrecords"
        if not target.exists() or target.stat().st_size != file.raw_size:
            with atomic_path(target) as staged, staged.open("wb") as copy:
                _copy(file, copy, 0)
        return Place(str(target))

    def _spool(self, file: ShardFile) -> Place:
        with self._spool_lock:
            # A full spool is dropped whole, so a data set larger than the disk can still be read.
            if self._current is None or self._current.size + file.raw_size > self._current.limit:
                self._current, self._places = _Spool(), {}
            spool, offset = self._current, self._current.size
            spool.size += file.raw_size
        _copy(file, spool.file, offset)
        return Place(f"/dev/fd/{spool.file.fileno()}", offset, spool)


class _Spool:
    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.size, self.limit = 0, shutil.disk_usage(tempfile.gettempdir()).free // 2
        weakref.finalize(self, self.file.close).atexit = False


def _copy(file: ShardFile, target: IO[bytes], offset: int) -> None:
    done = 0
    try:
        for piece in uncompressed(file_pieces(file.path), file.compression):
            if done + len(piece) > file.raw_size:
                raise BrokenStreamError(f"it holds more than the {file.raw_size} bytes expected")
            while piece:
                written = os.pwrite(target.fileno(), piece, offset + done)
                piece, done = piece[written:], done + written
        if done < file.raw_size:
            raise BrokenStreamError(f"it holds {done} bytes, not the {file.raw_size} expected")
    except BrokenStreamError as error:
        raise Fault(file.path, str(error)).error() from None
