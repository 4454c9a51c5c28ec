"""Memory for large batches, used again once nothing refers to it."""

import collections
import math
import mmap
import weakref

import numpy as np
from numpy.typing import DTypeLike

_SPARES_OF_A_SIZE = 16


class ArrayPool:
    """Fresh pages cost about as much as filling them. Memory returns only when the last view of it or tensor on it is
    gone, so a caller may keep a batch for as long as it likes. For transforms with few distinct shapes; thread-safe."""

    def __init__(self) -> None:
        self._spares: dict[int, collections.deque[mmap.mmap]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ArrayPool, ()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        spares = self._spares.setdefault(size, collections.deque(maxlen=_SPARES_OF_A_SIZE))
        try:
            memory = spares.pop()
        except IndexError:
            # Whole pages are aligned, and TensorFlow and JAX copy an array that is not.
            memory = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
        lent = np.frombuffer(memory, dtype, math.prod(shape))
        weakref.finalize(lent, spares.append, memory).atexit = False
        return lent.reshape(shape)
