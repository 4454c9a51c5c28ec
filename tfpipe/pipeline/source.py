"""One data set of a reader, with its cache."""

import os
import threading
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from tfpipe._common.files import PathLike
from tfpipe._common.validation import require_positive
from tfpipe.errors import InputError
from tfpipe.plan import Extent
from tfpipe.records import Records
from tfpipe.records.codec.framing import Frames
from tfpipe.records.random_access import FeaturesOption
from tfpipe.records.reading.discovery import Paths

Data = Paths | Records | Mapping[Any, float]
Cache = Literal["memory"] | PathLike | None

# A fork waits for it, so that a child never inherits a cache that is locked or half written.
_cache_lock = threading.Lock()
os.register_at_fork(before=_cache_lock.acquire, after_in_parent=_cache_lock.release, after_in_child=_cache_lock.release)


def open_data(data: Data, features: FeaturesOption) -> tuple[list[Records], list[float]]:
    """The data sets and their weights."""
    weighted = list(data.items()) if isinstance(data, Mapping) else [(data, 1.0)]
    if not weighted:
        raise InputError("the mix is empty; give {path: weight, ...}.")
    opened = []
    for path, weight in weighted:
        require_positive(f"the weight of {path}", weight)
        if isinstance(path, Records) and features is not None:
            raise InputError(f"{path!r} is already open; give features= to Records, or choose some with only=.")
        opened.append(path if isinstance(path, Records) else Records(path, features=features))
        if not len(opened[-1]):
            raise InputError(f"{path} holds no records.")
    return opened, [weight for _, weight in weighted]


def extent_of(records: Records) -> Extent:
    return Extent(len(records), records.mean_record_bytes)


class Source:
    """Fetches records by their numbers within the data set, from the cache where it has them."""

    def __init__(self, records: Records, cache: Cache, cache_bytes: int) -> None:
        self.records, self.store, self._memory = records, records.store, None
        if cache == "memory":
            self._memory = _MemoryCache(len(records), min(cache_bytes, records.store.raw_size))
        elif isinstance(cache, (str, os.PathLike)) and os.fspath(cache):
            self.store = records.store.cached_in(cache)
        elif cache is not None:
            raise InputError(f"cache is {cache!r}; it is None, 'memory', or a local folder.")

    @property
    def is_in_memory(self) -> bool:
        return self._memory is not None

    def fetch(self, records: np.ndarray) -> Frames:
        if self._memory is None:
            return self._read(records)
        cached = self._memory.get(records)
        missing = np.flatnonzero(cached.sizes == 0)
        if not len(missing):
            return cached
        fresh = self._read(records[missing])
        self._memory.put(records[missing], fresh)
        if len(missing) == len(records):
            return fresh
        sizes = cached.sizes.copy()
        sizes[missing] = fresh.sizes
        frames = Frames.empty(sizes)
        cached.copy_to(frames)
        fresh.copy_to(frames.select(missing))
        return frames

    def _read(self, records: np.ndarray) -> Frames:
        return self.store.read(records + self.records.numbers.start)


class _MemoryCache:
    """Keeps the first records that fit. Evicting would not help, since every epoch wants each record once."""

    def __init__(self, records: int, capacity: int) -> None:
        # The system backs these pages only as they are filled.
        self._frames = Frames(np.empty(capacity, np.uint8), np.zeros(records, np.int64), np.zeros(records, np.int64))
        self._used = 0

    def __reduce__(self) -> tuple[type, tuple[int, int]]:
        return _MemoryCache, (len(self._frames.sizes), len(self._frames.data))

    def get(self, records: np.ndarray) -> Frames:
        """A record that is not here has size 0."""
        with _cache_lock:
            return self._frames.select(records)

    def put(self, records: np.ndarray, frames: Frames) -> None:
        with _cache_lock:
            new = np.flatnonzero(self._frames.sizes[records] == 0)
            ends = self._used + np.cumsum(frames.sizes[new])
            fits = ends <= len(self._frames.data)
            new, ends = new[fits], ends[fits]
            self._frames.starts[records[new]] = ends - frames.sizes[new]
            self._frames.sizes[records[new]] = frames.sizes[new]
            frames.select(new).copy_to(self._frames.select(records[new]))
            self._used += int(frames.sizes[new].sum())
