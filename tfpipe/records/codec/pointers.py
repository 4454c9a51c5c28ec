"""Memory access for the Numba kernels.

Kernels pass addresses among themselves, because passing an array costs two atomic operations a call.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tfpipe._common.jit import compiled

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

copy_bytes: Any = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


def _loader(width: types.Integer) -> Any:
    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(width).as_pointer())
            return context.cast(builder, builder.load(pointer, align=1), width, types.int64)

        return types.int64(types.int64), generate

    return load


def _storer(width: types.Integer) -> Any:
    @intrinsic
    def store(_: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(width).as_pointer())
            builder.store(context.cast(builder, arguments[1], types.int64, width), pointer, align=1)

        return types.void(types.int64, types.int64), generate

    return store


load8, load32, load64 = (_loader(width) for width in (types.uint8, types.uint32, types.int64))
store8, store32, store64 = (_storer(width) for width in (types.uint8, types.uint32, types.int64))


@compiled
def address_of(array: Any) -> int:
    return numba.int64(array.ctypes.data)


@compiled
def copy_spans(source: Bytes, starts: Integers, sizes: Integers, target: Bytes, target_starts: Integers) -> None:
    """Copies `sizes[i]` bytes from `source[starts[i]:]` to `target[target_starts[i]:]`."""
    origin, destination = address_of(source), address_of(target)
    for span in range(len(starts)):
        copy_bytes(destination + target_starts[span], origin + starts[span], sizes[span])
