"""A data set's files as one run of numbered, checked, undecoded records."""

import bisect
import copy
import itertools
import logging
import operator
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from tfpipe._common.files import PathLike
from tfpipe.records.codec import framing
from tfpipe.records.codec.framing import FINDINGS, DamageError, Fault, Frames
from tfpipe.records.reading import storage
from tfpipe.records.reading.discovery import Paths, describe, find_shards, missing_shards
from tfpipe.records.reading.feature_inference import Schema
from tfpipe.records.reading.local_cache import CachedShard, LocalCache, inflate_spans
from tfpipe.records.reading.shard_file import ShardFile, open_listed, open_unlisted

_logger = logging.getLogger(__name__)
_PARALLEL_READS = 8
_BYTES_A_READER = 4 << 20
_INFERENCE_BYTES = 256 << 20
_WATCHED_FILES = 4


class Store:
    def __init__(self, paths: Paths) -> None:
        self.name, found = describe(paths), find_shards(paths)
        for fault in missing_shards(paths, found):
            _logger.warning("%s, so only a part of the data is read.", fault)
        self.schema, self.cache = Schema(found), LocalCache()
        self._is_remote = any(storage.is_remote(item.path) for item in found)
        listed = storage.for_each(lambda item: item.shard and open_listed(item, item.shard), found, self._is_remote)
        unlisted = {at: open_unlisted(item, self.schema.inference) for at, item in enumerate(found) if not item.shard}
        self.files: list[ShardFile] = [file or unlisted[at][0] for at, file in enumerate(listed)]
        self._watched = _files_to_watch(self.files)
        # The number of each file's first record, then the total.
        self.firsts = [0, *itertools.accumulate(file.records for file in self.files)]
        self.raw_size = sum(file.raw_size for file in self.files)
        # File f's offsets begin at firsts[f] + f, and are loaded on first use.
        is_small = max(file.raw_size for file in self.files) < 2**32
        self._offsets = np.zeros(self.firsts[-1] + len(self.files), np.uint32 if is_small else np.int64)
        self._has_offsets = np.zeros(len(self.files), bool)
        for at, (_, offsets, _) in unlisted.items():
            self._set_offsets(at, offsets)
        self._infer_from_a_sample([at for at, (_, _, is_seen) in unlisted.items() if not is_seen])

    def cached_in(self, folder: PathLike) -> Self:
        store = copy.copy(self)
        store.cache = LocalCache(folder)
        return store

    def offsets(self, file: int) -> np.ndarray:
        if not self._has_offsets[file]:
            self._set_offsets(file, self.files[file].load_offsets())
        return self._offsets[self.firsts[file] + file : self.firsts[file + 1] + file + 1]

    def load_offsets(self, files: Iterable[int]) -> None:
        storage.for_each(self.offsets, files, self._is_remote)

    def places(self, numbers: np.ndarray, files: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(offsets, sizes) of these records, each in its file."""
        self.load_offsets(np.unique(files[~self._has_offsets[files]]))
        starts = self._offsets[numbers + files].astype(np.int64)
        return starts, self._offsets[numbers + files + 1] - starts

    def fault(self, number: int, problem: str) -> Fault:
        file = bisect.bisect_right(self.firsts, number) - 1
        record = number - self.firsts[file]
        return Fault(self.files[file].path, problem, record, int(self.offsets(file)[record]))

    def require_unchanged(self, files: Sequence[ShardFile] | None = None) -> None:
        """Checks the files that have just been read or, where those are unknown, the data set as a whole."""
        # A store has compared the version with each request.
        originals = [file for file in files or () if not (self.cache.holds(file) or file.stamp.e_tag)]
        for file in self._watched if files is None else _files_to_watch(originals):
            file.require_unchanged()

    def read_one(self, number: int) -> np.ndarray:
        """One frame, without the fixed costs of `read`, which is left to explain any failure."""
        at = bisect.bisect_right(self.firsts, number) - 1
        file = self.files[at]
        try:
            place = self._has_offsets[at] and self.cache.place(file, True)
            if place and not storage.is_remote(place.path):
                start = self._offsets.item(number + at)
                size = self._offsets.item(number + at + 1) - start
                frame, descriptor = np.empty(size, np.uint8), os.open(place.path, os.O_RDONLY)
                try:
                    delivered = os.preadv(descriptor, [frame.data], place.offset + start)
                    status = os.fstat(descriptor)
                finally:
                    os.close(descriptor)
                is_same = place.path != file.path or (status.st_size, status.st_mtime_ns) == file.stamp[:2]
                if is_same and delivered == size and framing.check_frame(frame, 0, size) == framing.SOUND:
                    return frame
        except DamageError, FileNotFoundError:
            pass
        return self.read(np.array([number])).data

    def read(self, numbers: np.ndarray) -> Frames:
        """The frames of these records, in this order. Neighbours are fetched together, wherever they stand in it."""
        order = np.argsort(numbers)
        ascending = numbers[order]
        files = np.searchsorted(self.firsts, ascending, "right") - 1
        touched = [self.files[at] for at in files[_run_starts(files, 0)].tolist()]
        try:
            frames = self._read_ascending(ascending, files, len(touched))
        except (DamageError, FileNotFoundError) as error:
            storage.for_each(operator.methodcaller("require_unchanged", error), touched, self._is_remote)
            raise
        self.require_unchanged(touched)
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        return frames.select(rows)

    def _read_ascending(self, numbers: np.ndarray, files: np.ndarray, touched: int) -> Frames:
        starts, sizes = self.places(numbers, files)
        frames = Frames.empty(sizes)
        # Readers that share a shard without a copy would each inflate it from its start.
        most = min(_PARALLEL_READS, touched if self.cache.is_short_of_room else len(numbers))
        readers = max(1, min(len(frames.data) // _BYTES_A_READER, most))
        parts = [slice(len(numbers) * at // readers, len(numbers) * (at + 1) // readers) for at in range(readers)]

        def fetch(part: slice) -> None:
            self._fetch(numbers[part], files[part], starts[part], frames.select(part), touched == 1)

        if readers == 1:
            fetch(parts[0])
        else:
            with ThreadPoolExecutor(readers, "tfpipe-read") as pool:
                list(pool.map(fetch, parts))
        return frames

    def _fetch(self, numbers: np.ndarray, files: np.ndarray, starts: np.ndarray, frames: Frames, alone: bool) -> None:
        """Fills and checks `frames`, with one read for each run of neighbours in a file."""
        # Adding the file's number breaks a run where the file changes.
        run_starts = _run_starts(numbers + files, 1)
        touched, run_files = np.unique(files[run_starts], return_inverse=True)
        places = [self.cache.place(self.files[file], alone) for file in touched.tolist()]
        offsets = starts[run_starts] + np.array([place.offset if place else 0 for place in places])[run_files]
        sizes = np.add.reduceat(frames.sizes, run_starts)
        spans = np.stack([run_files, offsets, sizes, frames.starts[run_starts]], axis=1)
        for at, place in enumerate(places):
            if place is None:
                inflate_spans(self.files[touched[at]], spans[spans[:, 0] == at, 1:], frames.data)
                spans = spans[spans[:, 0] != at]
        sources = [_source(self.files[file], place) for file, place in zip(touched.tolist(), places, strict=True)]
        delivered = storage.read_spans(sources, spans, frames.data)
        if len(short := np.flatnonzero(delivered < spans[:, 2])):
            end = spans[short[0], 3] + delivered[short[0]]
            row, finding = np.searchsorted(frames.starts, end, "right") - 1, framing.CUT_SHORT
        else:
            row, finding = framing.first_unsound(*frames)
        if finding != framing.SOUND:
            cached = self.cache.discard(self.files[files[row]])
            where = f" in the cached copy {cached}, which is now removed" if cached else ""
            raise self.fault(int(numbers[row]), FINDINGS[finding] + where).error()

    def _set_offsets(self, file: int, offsets: np.ndarray) -> None:
        self._offsets[self.firsts[file] + file :][: len(offsets)] = offsets
        self._has_offsets[file] = True

    def _infer_from_a_sample(self, files: list[int]) -> None:
        """An index is there to spare reading everything, so large files give only evenly spaced records."""
        stride = 1 + sum(self.files[file].raw_size for file in files) // _INFERENCE_BYTES
        for file in files:
            if len(numbers := np.arange(self.firsts[file], self.firsts[file + 1], stride)):
                self.schema.inference.add(self.read(numbers))


def _source(file: ShardFile, place: CachedShard | None) -> str | storage.RemoteFile:
    path = place.path if place else ""
    return storage.RemoteFile(path, file.stamp.e_tag) if storage.is_remote(path) else path


def _run_starts(values: np.ndarray, step: int) -> np.ndarray:
    """The places where a value is not `step` above the one before it."""
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1] + step
    return is_start.nonzero()[0]


def _files_to_watch(files: Sequence[ShardFile]) -> list[ShardFile]:
    """The few files that are checked for a change, since each check waits for the GIL.

    One of each folder is enough to notice tfpipe's writer, which removes all old shards before the first new one
    appears. Some others, evenly spaced, may notice another program.
    """
    last_of_folder = {file.path.rpartition("/")[0]: file for file in files}
    chosen = [*last_of_folder.values(), *files[:: len(files) // _WATCHED_FILES + 1]]
    return list({file.path: file for file in chosen}.values())
