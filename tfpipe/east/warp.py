"""A bilinear affine warp and a colour matrix in one pass over a crop.

It is most of a fresh sample's cost. A row is made in two loops: one finds each pixel's place, and the compiler makes
vector instructions of it; the other blends eight pixels at a time, and is written in LLVM's portable vectors.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.scaling import PADDING_LEVEL
from tfpipe.east.types import FloatArray, Image

# Numba widens integers to 64 bits unless each result is narrowed again, which would halve the vector lanes.
u32 = np.uint32
f32 = np.float32
_LANES = 8
_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_INTEGERS, _FLOATS = ir.VectorType(_I32, _LANES), ir.VectorType(ir.FloatType(), _LANES)


def warp(pixels: Image, to_pixels: NDArray[np.float64], colours: NDArray[np.float64], out: Image) -> None:
    """Fills a contiguous `out`. `to_pixels` [2, 3] takes its (column, row, 1) to a place in `pixels`, counted from the
    first one's centre; what lies outside is grey. `colours` [3, 4] takes (r, g, b, 1) to (r, g, b)."""
    if spare := -out.shape[1] % _LANES:
        wider = np.empty((len(out), out.shape[1] + spare, 3), np.uint8)
        warp(pixels, to_pixels, colours, wider)
        out[:] = wider[:, :-spare]
        return
    height, width = pixels.shape[:2]
    if min(height, width) < 2:
        pixels = np.pad(pixels, ((0, 1), (0, 1), (0, 0)), "edge")
    # A copy streams a cached photo into the processor's cache, where the slanted reads would wait for each line.
    # Two spare bytes, since a pair of pixels is read as eight.
    memory, row_bytes = np.empty(pixels.size + 2, np.uint8), pixels.shape[1] * 3
    memory[:-2].reshape(pixels.shape)[:] = pixels
    _warp(memory, row_bytes, height, width, to_pixels.astype(f32), colours.astype(f32), out.reshape(len(out), -1))


@compiled
def _warp(
    memory: Image, row_bytes: int, height: int, width: int, matrix: FloatArray, colours: FloatArray, out: Image
) -> None:
    count = out.shape[1] // 3
    offsets, shares = np.empty(count, u32), np.empty(count, u32)
    weights = _numbers(colours[0]), _numbers(colours[1]), _numbers(colours[2])
    for row in range(len(out)):
        _locate(row, matrix, u32(row_bytes), height, width, offsets, shares)
        line = out[row]
        for column in range(0, count, _LANES):
            _blend(memory, row_bytes, offsets, shares, weights, line, column)  # type: ignore[call-arg]


@compiled
def _locate(
    row: int, matrix: FloatArray, row_bytes: u32, height: int, width: int, offsets: NDArray[u32], shares: NDArray[u32]
) -> None:
    """Each pixel's top left neighbour, and how far past it the pixel lies in 256ths: across, down, then 1 if inside."""
    step_x, step_y = matrix[0, 0], matrix[1, 0]
    start_x, start_y = matrix[0, 1] * f32(row) + matrix[0, 2], matrix[1, 1] * f32(row) + matrix[1, 2]
    last_x, last_y = np.int32(max((width - 1) * 256 - 1, 0)), np.int32(max((height - 1) * 256 - 1, 0))
    right, bottom = f32(width - 0.5), f32(height - 0.5)
    for column in range(len(offsets)):
        x, y = start_x + step_x * f32(np.int32(column)), start_y + step_y * f32(np.int32(column))
        inside = (x >= f32(-0.5)) & (x <= right) & (y >= f32(-0.5)) & (y <= bottom)
        fine_x = u32(min(np.int32(x * f32(256) if inside & (x > 0) else f32(0)), last_x))
        fine_y = u32(min(np.int32(y * f32(256) if inside & (y > 0) else f32(0)), last_y))
        offsets[column] = (fine_y >> 8) * row_bytes + (fine_x >> 8) * 3
        shares[column] = (fine_x & 255) | (fine_y & 255) << 8 | u32(inside) << 16


@compiled
def _numbers(weights: FloatArray) -> tuple[f32, f32, f32, f32]:
    """A row of the colour matrix as plain numbers. From the array, they would be loaded again for every pixel."""
    return weights[0], weights[1], weights[2], weights[3] + f32(0.5)


@intrinsic
def _blend(_: Any, memory: Any, row_bytes: Any, offsets: Any, shares: Any, weights: Any, line: Any, column: Any) -> Any:
    """Writes the eight pixels of `line` from `column` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def address(argument: int, index: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, arguments[argument])
            return builder.gep(array.data, [index])

        vectors, first = _Vectors(builder), arguments[6]
        starts = [builder.zext(builder.load(address(2, builder.add(first, _I64(at)))), _I64) for at in range(_LANES)]
        pairs = [
            [vectors.load(address(0, builder.add(start, below)), _I64) for below in (_I64(0), arguments[1])]
            for start in starts
        ]
        own_shares = vectors.load(address(3, first), _INTEGERS)
        rgb = [vectors.interpolated(corners, own_shares) for corners in vectors.corners(pairs)]
        rows = [[builder.extract_value(arguments[4], [row, at]) for at in range(4)] for row in range(3)]
        pixels = vectors.packed([vectors.level(row, rgb) for row in rows])
        target = builder.bitcast(address(5, builder.mul(first, _I64(3))), pixels.type.as_pointer())
        builder.store(pixels, target, align=1)

    return types.void(memory, row_bytes, offsets, shares, weights, line, types.int64), generate


class _Vectors:
    """Emits the steps of `_blend`. A vector has one 32-bit lane for each of the eight pixels."""

    def __init__(self, builder: Any) -> None:
        self._builder = builder

    def load(self, address: Any, kind: Any) -> Any:
        return self._builder.load(self._builder.bitcast(address, kind.as_pointer()), align=1)

    def corners(self, pairs: list[list[Any]]) -> list[Any]:
        """Each pixel's pair above and pair below -> for each colour, its four neighbours' bytes in the pixel's lane."""
        # Every shuffle stays within a half of the vector, as AVX2's cheap ones do.
        by_colour = [half + colour + at for half in (0, 16) for colour in range(4) for at in (0, 3, 8, 11)]
        grouped = []
        for pixel in range(4):
            words = ir.Constant(ir.VectorType(_I64, 4), None)
            for place, word in enumerate(pairs[pixel] + pairs[pixel + 4]):
                words = self._builder.insert_element(words, word, _I32(place))
            grouped.append(self._as(self._shuffled(self._as(words, _I8), by_colour), _I32))
        low, high = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
        red_green, blue = (
            [self._as(self._shuffled(grouped[at], lanes, grouped[at + 1]), _I64) for at in (0, 2)]
            for lanes in (low, high)
        )
        picks = (red_green, (0, 4, 2, 6)), (red_green, (1, 5, 3, 7)), (blue, (0, 4, 2, 6))
        return [self._shuffled(first, lanes, second) for (first, second), lanes in picks]

    def interpolated(self, corners: Any, shares: Any) -> Any:
        """One colour as floats: across both pairs at once, and then down."""
        emit = self._builder
        across, down = (emit.and_(emit.lshr(shares, _INTEGERS(bits)), _INTEGERS(255)) for bits in (0, 8))
        pairs = self._between(corners, emit.or_(across, emit.shl(across, _INTEGERS(16))))
        column = emit.or_(pairs, emit.lshr(pairs, _INTEGERS(8)))  # The two results, side by side in the lower half.
        level = emit.and_(self._between(column, down), _INTEGERS(255))
        is_inside = emit.icmp_signed(">", shares, _INTEGERS(0xFFFF))
        return emit.sitofp(emit.select(is_inside, level, _INTEGERS(PADDING_LEVEL)), _FLOATS)

    def level(self, weights: list[Any], rgb: list[Any]) -> Any:
        """One row of the colour matrix, applied and kept from 0 to 255."""
        emit = self._builder
        *factors, offset = (
            self._shuffled(emit.insert_element(_FLOATS(None), each, _I32(0)), [0] * _LANES) for each in weights
        )
        red, green, blue = map(emit.fmul, factors, rgb, strict=False)
        level = emit.fptosi(emit.fadd(emit.fadd(emit.fadd(red, green), blue), offset), _INTEGERS)
        for comparison, limit in (("<", _INTEGERS(0)), (">", _INTEGERS(255))):
            level = emit.select(emit.icmp_signed(comparison, level, limit), limit, level)
        return level

    def packed(self, rgb: list[Any]) -> Any:
        """The pixels' 24 bytes."""
        emit, (red, green, blue) = self._builder, rgb
        lanes = emit.or_(emit.or_(red, emit.shl(green, _INTEGERS(8))), emit.shl(blue, _INTEGERS(16)))
        return self._shuffled(self._as(lanes, _I8), [4 * pixel + at for pixel in range(_LANES) for at in range(3)])

    def _between(self, pairs: Any, shares: Any) -> Any:
        """In each 16 bits, its two bytes mixed with that many 256ths of the second, and rounded."""
        emit, pairs = self._builder, self._as(pairs, _I16)
        words = pairs.type
        step = emit.mul(emit.sub(emit.lshr(pairs, words(8)), emit.and_(pairs, words(255))), self._as(shares, _I16))
        return self._as(emit.lshr(emit.add(emit.add(emit.shl(pairs, words(8)), words(128)), step), words(8)), _I32)

    def _as(self, vector: Any, lane: Any) -> Any:
        return self._builder.bitcast(vector, ir.VectorType(lane, 32 * _LANES // lane.width))

    def _shuffled(self, vector: Any, lanes: Iterable[int], more: Any = None) -> Any:
        """The lanes of `more` are numbered after those of `vector`."""
        lanes = list(lanes)
        return self._builder.shuffle_vector(vector, more or vector, ir.VectorType(_I32, len(lanes))(lanes))
