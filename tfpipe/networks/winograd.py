"""A 3x3 convolution and its gradients by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016), in NumPy and Numba.

It needs a quarter of the multiplications. Each 6x6 tile of the input and each kernel is transformed, the convolution
becomes 36 matrix products over the channels, and their results are transformed back to 4x4 tiles of the output. The
gradients run the same steps backwards with each matrix transposed.
"""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

from tfpipe._common.jit import compiled
from tfpipe._common.machine import usable_cores
from tfpipe.east.types import FloatArray

_Matrix = tuple[tuple[np.float32, ...], ...]
_TILE, _WINDOW = 4, 6
_TILES_AT_ONCE = 128
"""Enough for the matrix products to run at full speed, and few enough to stay in the processor's cache."""


def _both_ways(*rows: tuple[float, ...]) -> tuple[_Matrix, _Matrix]:
    """A matrix and its transpose as tuples, whose lengths the compiler knows."""
    matrix = np.array(rows, np.float32)
    return tuple(map(tuple, matrix)), tuple(map(tuple, matrix.T))


_INPUT, _INPUT_BACK = _both_ways(
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
_KERNEL, _KERNEL_BACK = _both_ways(
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
_OUTPUT, _OUTPUT_BACK = _both_ways((1, 1, 1, 1, 1, 0), (0, 1, -1, 2, -2, 0), (0, 1, 1, 4, 4, 0), (0, 1, -1, 8, -8, 1))


def convolve(features: FloatArray, kernel: FloatArray) -> FloatArray:
    """[batch, height, width, in] and [3, 3, in, out] -> [batch, height, width, out], padded with zeros."""
    weights, outputs = _transformed_kernel(kernel), _aligned((*features.shape[:3], kernel.shape[3]))

    def work(spans: list[range]) -> None:
        for span in spans:
            _scatter(_OUTPUT, _products(_gather(_INPUT, features, span.start, len(span)), weights), span.start, outputs)

    _in_threads(work, features)
    return outputs


def gradients(features: FloatArray, kernel: FloatArray, upstream: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The gradient of `convolve`'s result -> those of its two arguments."""
    weights, of_features = _transformed_kernel(kernel), _aligned(features.shape)
    of_features.fill(0)

    def work(spans: list[range]) -> FloatArray:
        total = np.zeros_like(weights)
        for span in spans:
            of_products = _gather(_OUTPUT_BACK, upstream, span.start, len(span))
            _scatter(_INPUT_BACK, _products(of_products, weights.transpose(2, 1, 0)), span.start, of_features)
            total += _products(_gather(_INPUT, features, span.start, len(span)).transpose(2, 1, 0), of_products)
        return _transform_each(_KERNEL_BACK, total)

    return of_features, functools.reduce(np.add, _in_threads(work, features)).swapaxes(0, 1).reshape(kernel.shape)


def _transformed_kernel(kernel: FloatArray) -> FloatArray:
    """[3, 3, in, out] -> [in, 36, out]."""
    return _transform_each(_KERNEL, np.ascontiguousarray(kernel.reshape(9, *kernel.shape[2:]).swapaxes(0, 1)))


def _products(first: FloatArray, second: FloatArray) -> FloatArray:
    """[m, 36, k] and [k, 36, n] -> [m, 36, n]."""
    out = np.empty((*first.shape[:2], second.shape[2]), np.float32)
    np.matmul(first.swapaxes(0, 1), second.swapaxes(0, 1), out=out.swapaxes(0, 1))
    return out


def _in_threads[Result](work: Callable[[list[range]], Result], features: FloatArray) -> list[Result]:
    """Gives each thread spans of tile numbers. Windows overlap within an image, so no two threads share one."""
    batch, height, width, _ = features.shape
    tiles = math.ceil(height / _TILE) * math.ceil(width / _TILE)
    threads = min(usable_cores(), batch)
    shares = []
    for thread in range(threads):
        own = range(batch * thread // threads * tiles, batch * (thread + 1) // threads * tiles)
        shares.append([own[start : start + _TILES_AT_ONCE] for start in range(0, len(own), _TILES_AT_ONCE)])
    pool, libraries = _threads()
    with libraries.limit(limits=1, user_api="blas"):
        return list(pool.map(work, shares))


@functools.cache
def _threads() -> tuple[ThreadPoolExecutor, threadpoolctl.ThreadpoolController]:
    return ThreadPoolExecutor(usable_cores(), "winograd"), threadpoolctl.ThreadpoolController()


def _aligned(shape: tuple[int, ...]) -> FloatArray:
    """TensorFlow takes an array without copying it only if it starts at a multiple of 64 bytes."""
    count = math.prod(shape)
    memory = np.empty(count + 16, np.float32)
    skipped = (-memory.ctypes.data % 64) // memory.itemsize
    return memory[skipped : skipped + count].reshape(shape)


@compiled
def _gather(matrix: _Matrix, maps: FloatArray, first: int, count: int) -> FloatArray:
    """The transforms of `count` tiles, or of the windows around them, as [count, 36, channels]."""
    side, channels = len(matrix[0]), maps.shape[3]
    out = np.empty((count, _WINDOW**2, channels), np.float32)
    window, scratch = np.empty(side * side * channels, np.float32), np.empty(_WINDOW**2 * channels, np.float32)
    for tile in range(count):
        window[:] = 0
        for in_maps, in_window, length in _rows(maps.shape, first + tile, side):
            target, source = window[in_window:], maps.reshape(-1)[in_maps:]
            for at in range(length):
                target[at] = source[at]
        _transform(matrix, window, scratch, out[tile].reshape(-1))
    return out


@compiled
def _scatter(matrix: _Matrix, tiles: FloatArray, first: int, maps: FloatArray) -> None:
    """Transforms [count, 36, channels] into `maps`. Tiles are stored; windows overlap, and so are added."""
    side, channels = len(matrix), maps.shape[3]
    window, scratch = np.empty(side * side * channels, np.float32), np.empty(_WINDOW**2 * channels, np.float32)
    for tile in range(len(tiles)):
        _transform(matrix, tiles[tile].reshape(-1), scratch, window)
        for in_maps, in_window, length in _rows(maps.shape, first + tile, side):
            source, target = window[in_window:], maps.reshape(-1)[in_maps:]
            for at in range(length):
                target[at] = source[at] + target[at] if side == _WINDOW else source[at]


@compiled
def _rows(shape: tuple[int, int, int, int], tile: int, side: int) -> list[tuple[int, int, int]]:
    """For each row of a tile's square that lies in the maps: where it starts there, where in the square, its length."""
    _, height, width, channels = shape
    across, down = -(-width // _TILE), -(-height // _TILE)
    image, border = tile // (across * down), (side - _TILE) // 2
    top, left = tile // across % down * _TILE - border, tile % across * _TILE - border
    start, stop = max(left, 0), min(left + side, width)
    return [
        (
            ((image * height + y) * width + start) * channels,
            ((y - top) * side + start - left) * channels,
            (stop - start) * channels,
        )
        for y in range(max(top, 0), min(top + side, height))
    ]


@compiled
def _transform_each(matrix: _Matrix, squares: FloatArray) -> FloatArray:
    out = np.empty((len(squares), len(matrix) ** 2, squares.shape[2]), np.float32)
    scratch = np.empty(_WINDOW**2 * squares.shape[2], np.float32)
    for number in range(len(squares)):
        _transform(matrix, squares[number].reshape(-1), scratch, out[number].reshape(-1))
    return out


@compiled
def _transform(matrix: _Matrix, square: FloatArray, scratch: FloatArray, out: FloatArray) -> None:
    """Matrix x square x transpose, for all channels at once. The arrays are flat [rows, columns, channels]."""
    before, after = len(matrix[0]), len(matrix)
    channels = len(square) // before**2
    _mix_rows(matrix, square, 0, before * channels, scratch, 0)
    for row in range(after):
        _mix_rows(matrix, scratch, row * before * channels, channels, out, row * after * channels)


@compiled
def _mix_rows(matrix: _Matrix, rows: FloatArray, start: int, length: int, out: FloatArray, out_start: int) -> None:
    # Unsigned, so that no index is checked for counting from the end, which would keep the loop from being vectorised.
    for number in range(len(matrix)):
        factors, target = matrix[number], np.uint64(out_start + number * length)
        for at in range(np.uint64(length)):
            total = np.float32(0)
            for row in range(len(factors)):
                total += factors[row] * rows[np.uint64(start + row * length) + at]
            out[target + at] = total
