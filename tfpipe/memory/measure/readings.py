"""One quick look at a process and its children. Sizes are bytes; None marks a reading that does not exist here."""

import contextlib
import ctypes
import functools
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from tfpipe.memory.measure.tensorflow_internals import running_tensorflow

_PROBE_BYTES = 64 << 20
_OWNED_FIELDS = ("Pss_Anon:", "Pss_Shmem:", "SwapPss:")


class Heap(NamedTuple):
    live: int
    free: int


class _Mallinfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "hblkhd",
            "usmblks",
            "fsmblks",
            "uordblks",
            "fordblks",
            "keepcost",
        )
    )


def read_heap() -> Heap | None:
    """Bytes handed out and not yet freed, and bytes that the allocator holds for reuse, over all threads."""
    libc = _glibc()
    return _read(libc) if libc else None


def trim() -> None:
    """Hands the allocator's free pages back to the system."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _read(libc: ctypes.CDLL) -> Heap:
    info = libc.mallinfo2()
    return Heap(live=info.uordblks + info.hblkhd, free=info.fordblks)


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """None under any other allocator, which cannot be asked about its heap."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "mallinfo2"):
        return None
    libc.mallinfo2.restype = _Mallinfo
    libc.malloc.restype = ctypes.c_void_p
    # With jemalloc or tcmalloc preloaded, glibc still answers, about a heap that nobody uses.
    probe = libc.malloc(ctypes.c_size_t(_PROBE_BYTES))
    is_in_use = _read(libc).live >= _PROBE_BYTES
    libc.free(ctypes.c_void_p(probe))
    return libc if is_in_use else None


class Reading(NamedTuple):
    seconds: float
    step: int | None
    epoch: int | None
    rss: int
    # What the process tree cannot give back: RSS after a trim, less mapped files, plus swap, shared pages counted once.
    held: int
    threads: int
    files: int
    heap: int | None = None
    heap_free: int | None = None
    trimmed: int | None = None
    python_blocks: int | None = None
    gpu: int | None = None
    garbage: int = 0
    epoch_end: bool = False
    tensorflow: bool = False
    # Which of several iterables that take turns was running.
    reader: str | None = None


def read_from_outside(process: psutil.Process, seconds: float) -> Reading:
    tree = process_tree(process)
    rss, threads, files = _counts(tree)
    return Reading(round(seconds, 3), None, None, rss, _held(tree), threads, files)


def read_from_inside(seconds: float, step: int, epoch: int | None) -> Reading:
    tree = process_tree(psutil.Process())
    rss, threads, files = _counts(tree)
    heap = read_heap()
    untrimmed = own_rss()
    trim()
    return Reading(
        round(seconds, 3),
        step,
        epoch,
        rss,
        _held(tree),
        threads,
        files,
        heap=heap.live if heap else None,
        heap_free=heap.free if heap else None,
        trimmed=rss - untrimmed + own_rss() if heap else None,
        python_blocks=sys.getallocatedblocks(),
        gpu=_gpu_bytes(),
        tensorflow=running_tensorflow() is not None,
    )


def own_rss() -> int:
    return psutil.Process().memory_info().rss


def file_limit(process: psutil.Process) -> int | None:
    if not hasattr(process, "rlimit"):
        return None
    with contextlib.suppress(psutil.Error):
        return max(process.rlimit(psutil.RLIMIT_NOFILE)[0], 0) or None
    return None


def process_tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _counts(tree: list[psutil.Process]) -> tuple[int, int, int]:
    rss = threads = files = 0
    for member in tree:
        # A child may end between being listed and being read.
        with contextlib.suppress(psutil.Error):
            rss += member.memory_info().rss
            threads += member.num_threads()
            files += getattr(member, "num_handles" if psutil.WINDOWS else "num_fds")()
    return rss, threads, files


def _held(tree: list[psutil.Process]) -> int:
    held = 0
    for member in tree:
        with contextlib.suppress(psutil.Error):
            held += _owned_bytes(member.pid) or member.memory_info().rss
    return held


def _owned_bytes(pid: int) -> int:
    """Linux only, else 0. Plain RSS grows while a mapped file is read, and counts a forked page in every worker."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except OSError:
        return 0
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(_OWNED_FIELDS))


def _gpu_bytes() -> int | None:
    """Bytes in live tensors on all GPUs, asked only of frameworks that the process has started."""
    in_use: list[int] = []
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        in_use += map(torch.cuda.memory_allocated, range(torch.cuda.device_count()))
    if tf := running_tensorflow():
        gpus = range(len(tf.config.get_visible_devices("GPU")))
        in_use += (tf.config.experimental.get_memory_info(f"GPU:{gpu}")["current"] for gpu in gpus)
    return sum(in_use) if in_use else None
