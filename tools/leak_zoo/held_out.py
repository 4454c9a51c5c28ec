"""Cases written after the thresholds were set, to judge them by. Tune nothing on these; write new ones instead."""

import collections
import ctypes
import functools
import io
import itertools
import multiprocessing
import os
import random
import socket
import tempfile
import threading
import time
import weakref

import numpy as np
from leaks import KEPT, leak_native, paced
from PIL import Image

from tfpipe import frameworks

_SEEN = set()
_RECENT = collections.OrderedDict()


def names_in_a_set():
    for _ in paced(2000):
        _SEEN.add(os.urandom(400).hex())
        yield None


def one_growing_buffer():
    log = io.BytesIO()
    for step in paced():
        log.write(bytes(20_000))
        yield step


def exceptions_with_their_frames():
    def decode():
        pixels = np.ones(4000)
        raise ValueError(len(pixels))

    for step in paced(1500):
        if random.random() < 0.05:
            try:
                decode()
            except ValueError as error:
                KEPT.append(error)
        yield step


def linked_history():
    """No container grows: each state points at the one before."""
    holder = linked_history.__dict__
    for step in paced(1000):
        holder["state"] = (holder.get("state"), np.full(200, step))
        yield step


def rare_large_malloc():
    for step in paced(3000):
        if random.random() < 0.002:
            leak_native(500_000)
        yield step


def leak_after_a_cache_fills():
    for step in paced(4000):
        if step not in _RECENT:
            _RECENT[step] = np.ones(3000)
        leak_native(1500)
        yield _RECENT[step]


def _leaking_worker(_):
    leak_native(200_000)


def leak_in_a_worker_process():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        for step in paced(a_second=1000):
            yield pool.apply(_leaking_worker, (step,))


def sockets_kept():
    for step in paced(a_second=4000):
        if step % 8 == 0:
            KEPT.append(socket.socketpair())
        yield step


def timer_each_epoch():
    timer = threading.Timer(3600, print)
    timer.daemon = True
    timer.start()
    return list(paced(400))


def scalar_losses_kept():
    tf = frameworks.tf
    for step in paced(1000, a_second=5000):
        KEPT.append(tf.constant(float(step)))
        yield step


def leak_in_one_branch():
    tf = frameworks.tf

    def load(number):
        return tf.numpy_function(lambda each: leak_native(4000) or each, [number], tf.int64)

    branches = tf.data.Dataset.range(400).shuffle(100), tf.data.Dataset.range(400).map(load)
    return tf.data.Dataset.zip(branches).prefetch(2)


def hand_written_lru():
    for step in paced():
        _RECENT[step] = os.urandom(3000)
        if len(_RECENT) > 50_000:
            _RECENT.popitem(last=False)
        yield step


def cache_of_random_draws():
    """It fills ever more slowly."""
    load = functools.cache(lambda key: np.full(500, key))
    return (load(random.randrange(15_000)) for _ in paced())


def weak_registry():
    registry = weakref.WeakValueDictionary()
    for step in paced(2000):
        registry[step] = batch = np.ones(5000)
        yield batch


def ever_longer_then_capped():
    """A curriculum: batches grow for a while."""
    return (np.ones(min(1000 * step + 1, 1_500_000)) for step in paced(a_second=600))


def images_of_any_size():
    for _ in paced(200, a_second=400):
        yield Image.new("RGB", (random.randrange(32, 1500), random.randrange(32, 1500)), "red").reduce(8)


def list_dropped_each_epoch():
    outputs = []
    for step in paced(8000):
        outputs.append(np.ones(1500))
        yield step


def worker_pool_each_epoch():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        yield from pool.imap(np.ones, paced(400, a_second=2000), chunksize=20)


def ring_of_open_files():
    with tempfile.NamedTemporaryFile() as file:
        ring = collections.deque()
        for step in paced(a_second=2000):
            ring.append(os.open(file.name, os.O_RDONLY))
            if len(ring) > 300:
                os.close(ring.popleft())
            yield step


def ring_written_as_it_goes():
    """Reserved at once, but paged in over three seconds."""
    ring = np.empty((60_000, 512), np.float32)
    for step in paced():
        ring[step % len(ring)] = step
        yield step


def malloc_and_free_in_a_thread():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p

    def churn():
        for size in itertools.cycle(range(1000, 120_000, 7000)):
            blocks = [ctypes.memset(libc.malloc(size), 1, size) for _ in range(200)]
            time.sleep(0.02)
            for block in blocks:
                libc.free(ctypes.c_void_p(block))

    threading.Thread(target=churn, daemon=True).start()
    return paced()


def interleaved_ragged_batches():
    tf = frameworks.tf
    rows = tf.data.Dataset.range(40).interleave(
        lambda length: tf.data.Dataset.range(40).map(lambda number: tf.range(200 * length + number)),
        cycle_length=4,
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    return rows.shuffle(500).padded_batch(8).prefetch(tf.data.AUTOTUNE)
