"""Memory that rises, or seems to, and is no leak."""

import collections
import concurrent.futures
import functools
import itertools
import mmap
import os
import queue
import random
import tempfile
import threading

import numpy as np
from leaks import paced

_CACHE = {}
_REPLAY = collections.deque(maxlen=120_000)


def flat():
    return (np.ones(1000) for _ in paced(1000))


def warm_up():
    tables = []
    for step in paced():
        if step in (10, 200):
            tables.append(np.ones(5_000_000))
        yield step


def shuffle_buffer():
    """Hand-written, so nothing says that it has a bound: 80 MB over the first two seconds."""
    buffer = []
    for _ in paced():
        buffer.append(os.urandom(2000))
        if len(buffer) > 40_000:
            position = random.randrange(len(buffer))
            buffer[position], buffer[-1] = buffer[-1], buffer[position]
            yield buffer.pop()
        else:
            yield None


def cache_of_the_first_epoch():
    for step in paced(10_000):
        if step not in _CACHE:
            _CACHE[step] = np.ones(1000)
        yield _CACHE[step]


@functools.lru_cache(maxsize=30_000)
def _decode(key):
    return np.full(256, key, np.float64)


def bounded_cache():
    return map(_decode, paced())


def replay_buffer_of_many_epochs():
    """It grows through 120 epochs, far past where a leak would be called."""
    for step in paced(1000):
        _REPLAY.append(os.urandom(1000))
        yield step


def sawtooth():
    pending = []
    for step in paced():
        pending.append(np.ones(1000))
        if len(pending) == 6000:
            pending.clear()
        yield step


def garbage_in_cycles():
    """Each node lives long enough to reach the collector's oldest generation, which it seldom visits."""
    recent = collections.deque(maxlen=3000)
    for step in paced(a_second=10_000):
        node = {"data": np.ones(2000)}
        node["self"] = node
        recent.append(node)
        yield step


def kept_by_the_allocator():
    """A small live block on top of the heap stops it from shrinking."""
    pins = collections.deque(maxlen=4)
    for step in paced(a_second=200):
        if step % 40 == 0:
            burst = [os.urandom(100) * 500 for _ in range(1200)]
            pins.append(os.urandom(100) * 500)
            del burst
        yield step


def mapped_file():
    """RSS rises by every page that is read."""
    with tempfile.TemporaryFile() as file:
        file.truncate(1 << 28)
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages:
            for step in paced(a_second=8000):
                yield pages[step * 4096 % len(pages)]


def thread_pool_each_epoch():
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        yield from pool.map(lambda step: np.ones(10_000).sum(), paced(300))


def prefetch_queue():
    """Batches of varying size, with a varying number in flight."""
    ready = queue.Queue(maxsize=16)

    def produce():
        for _ in itertools.count():
            ready.put(np.ones(random.randrange(1000, 100_000)))

    threading.Thread(target=produce, daemon=True).start()
    for _ in paced(a_second=4000):
        yield ready.get()
