"""Undoes what `Dataset.from_generator` does to glibc's allocator.

TensorFlow's generator op pins the mmap threshold at 128 KiB for the whole process. From then on every image and every
activation is mapped, faulted in page by page and unmapped, which slows both the reader and the training step.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
# Where glibc's own adjustment ends up. It cannot be turned on again.
_MMAP_BYTES = 32 << 20
# Each thread's arena may keep this much that is free. With glibc's own 64 MiB, RSS climbs as new readers' threads come.
_TRIM_BYTES = 8 << 20
_RECORDS_KEPT = 8


def restore_thresholds(record_bytes: float) -> None:
    """An arena may also keep a few large records' worth, up to glibc's own limit, or each would be faulted in anew."""
    trim_bytes = int(min(max(_TRIM_BYTES, _RECORDS_KEPT * record_bytes), 2 * _MMAP_BYTES))
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _MMAP_BYTES)))
        libc.mallopt(_TRIM_THRESHOLD, int(os.environ.get("MALLOC_TRIM_THRESHOLD_", trim_bytes)))
