"""Planted leaks in plain Python. Try one: tfpipe memory check tools/leak_zoo/leaks.py:bytes_in_a_list"""

import ctypes
import functools
import itertools
import logging
import mmap
import os
import threading
import time

import numpy as np

_libc = ctypes.CDLL(None)
_libc.malloc.restype = ctypes.c_void_p
KEPT = []
BY_NAME = {}


def paced(count=None, a_second=20_000):
    """Step numbers at about a real reader's rate, endless without a count."""
    for step in itertools.islice(itertools.count(), count):
        if step % max(a_second // 200, 1) == 0:
            time.sleep(0.005)
        yield step


def leak_native(size):
    ctypes.memset(_libc.malloc(size), 1, size)


def bytes_in_a_list():
    """1 kB a step."""
    for step in paced(1000):
        KEPT.append(os.urandom(1000))
        yield step


def slow_endless_kilobyte():
    """1 kB a step at 200 steps a second, with no epochs: only the time cap ends it."""
    for step in paced(a_second=200):
        BY_NAME[f"sample-{step}"] = os.urandom(1000)
        yield step


def views_of_batches():
    """Keeping one row keeps its whole batch."""
    while True:
        batch = np.ones((64, 4096), np.float32)
        KEPT.append(batch[0, :4])
        yield batch


class Metrics:
    def __init__(self, step):
        self.values = {f"metric_{index}": step / (index + 1) for index in range(8)}


def small_objects():
    """These live in Python's own allocator, where malloc's counters do not see them."""
    for step in paced(1000):
        KEPT.append(Metrics(step))
        yield step


@functools.cache
def _lookup(key):
    return np.full(256, hash(key) % 7, np.float32)


def unbounded_cache():
    for _ in paced(1000):
        yield _lookup(os.urandom(8))


def handler_each_epoch():
    """Nothing leaks by step: each epoch adds a log handler that holds a table."""
    handler = logging.NullHandler()
    handler.table = np.ones(100_000)
    logging.getLogger("zoo").addHandler(handler)
    return range(100_000)


def malloc_never_freed():
    """1 kB a step."""
    for step in paced(1000):
        leak_native(1000)
        yield step


def malloc_under_a_sawtooth():
    """2 kB a step, beneath a buffer that fills to 40 MB and empties."""
    buffer = []
    for step in paced(2000):
        leak_native(2000)
        buffer.append(np.ones(5000))
        if len(buffer) == 1000:
            buffer.clear()
        yield step


def pages_never_unmapped():
    """Mapped directly, so only RSS shows them."""
    _libc.mmap.restype = ctypes.c_void_p
    for step in paced(1000, a_second=4000):
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        page = _libc.mmap(None, ctypes.c_size_t(4096), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, ctypes.c_long(0))
        ctypes.memset(page, 1, 4096)
        yield step


def threads_never_joined():
    for step in paced(a_second=2000):
        if step % 10 == 0:
            threading.Thread(target=threading.Event().wait, daemon=True).start()
        yield step


def files_never_closed():
    for step in paced():
        if step % 5 == 0:
            os.open(os.devnull, os.O_RDONLY)
        yield step
