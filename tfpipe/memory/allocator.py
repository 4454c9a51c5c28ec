"""What glibc's malloc says of itself. Under any other allocator there is nothing to ask."""

import ctypes
import functools
import sys
from typing import NamedTuple

_PROBE_BYTES = 64 << 20


class Heap(NamedTuple):
    live: int
    free: int


class _Mallinfo(ctypes.Structure):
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
