"""Memory for large batches, used again once nothing refers to it."""

import collections
import math
import weakref

import numpy as np
from numpy.typing import DTypeLike

_ALIGNMENT = 64
_SPARES_OF_A_SIZE = 16


class ArrayPool:
    """Fresh pages cost about as much as filling them. Memory returns only when the last view of it or tensor on it is
    gone, so a caller may keep a batch for as long as it likes. For transforms with few distinct shapes; thread-safe."""

    def __init__(self) -> None:
        self._spares: dict[int, collections.deque[np.ndarray]] = {}
        # glibc keeps freed memory only up to twice the largest block it has seen freed, and batches that are pooled no
        # longer show it one. Without this, each decoded image would be given back and faulted in again.
        np.empty(16 << 20, np.uint8)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ArrayPool, ()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        spares = self._spares.setdefault(size, collections.deque(maxlen=_SPARES_OF_A_SIZE))
        try:
            memory = spares.pop()
        except IndexError:
            memory = np.empty(size + _ALIGNMENT, np.uint8)
        # TensorFlow and JAX copy an array that is not aligned.
        start = -memory.__array_interface__["data"][0] % _ALIGNMENT
        # Through a memoryview, so that every later view refers to `lent` and not straight to `memory`.
        lent = np.frombuffer(memory.data, dtype, math.prod(shape), start)
        weakref.finalize(lent, spares.append, memory).atexit = False
        return lent.reshape(shape)
