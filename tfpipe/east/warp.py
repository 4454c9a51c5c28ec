"""A bilinear affine warp and a colour matrix in one pass over a crop.

It takes about half the time of `cv2.warpAffine` then `cv2.transform`, and is most of a fresh sample's cost. A row
is made in three loops, so that only the middle one, which gathers pixels, is not compiled to vector instructions.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfpipe._common.jit import compiled
from tfpipe.east.scaling import PADDING_LEVEL
from tfpipe.east.types import FloatArray, Image

# Numba widens integers to 64 bits unless each result is narrowed again, which would halve the vector lanes.
u32: TypeAlias = np.uint32
u64: TypeAlias = np.uint64
f32: TypeAlias = np.float32
_EVEN_BYTES, _HALVES = u32(0x00FF00FF), u32(0x00800080)
_PADDING = u32(PADDING_LEVEL * 0x010101)


def warp(pixels: Image, to_pixels: NDArray[np.float64], colours: NDArray[np.float64], out: Image) -> None:
    """Fills a contiguous `out`. `to_pixels` [2, 3] takes its (column, row, 1) to a place in `pixels`, counted from the
    first one's centre; what lies outside is grey. `colours` [3, 4] takes (r, g, b, 1) to (r, g, b)."""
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
    upper, lower = np.empty(count, u64), np.empty(count, u64)
    for row in range(len(out)):
        _locate(row, matrix, u32(row_bytes), height, width, offsets, shares)
        _gather(memory, u64(row_bytes), offsets, upper, lower)
        _blend(upper, lower, shares, colours, out[row])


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
def _gather(memory: Image, row_bytes: u64, offsets: NDArray[u32], upper: NDArray[u64], lower: NDArray[u64]) -> None:
    """The pair of pixels above each place, and the pair below."""
    for column in range(len(offsets)):
        top = u64(offsets[column])
        upper[column], lower[column] = _eight_bytes(memory, top), _eight_bytes(memory, top + row_bytes)


@compiled
def _eight_bytes(memory: Image, at: u64) -> u64:
    """The compiler makes one load of this."""
    word = u64(0)
    for byte in range(8):
        word |= u64(memory[at + u64(byte)]) << u64(8 * byte)
    return word


@compiled
def _blend(upper: NDArray[u64], lower: NDArray[u64], shares: NDArray[u32], colours: FloatArray, out: Image) -> None:
    to_red, to_green, to_blue = _numbers(colours[0]), _numbers(colours[1]), _numbers(colours[2])
    for column in range(len(shares)):
        across, down = u32(shares[column] & 255), u32(shares[column] >> 8 & 255)
        top = _between(u32(upper[column]), u32(upper[column] >> u64(24)), across)
        bottom = _between(u32(lower[column]), u32(lower[column] >> u64(24)), across)
        pixel = _between(top, bottom, down) if shares[column] >> 16 else _PADDING
        rgb = f32(np.int32(pixel & 255)), f32(np.int32(pixel >> 8 & 255)), f32(np.int32(pixel >> 16 & 255))
        out[3 * column] = _level(to_red, rgb)
        out[3 * column + 1] = _level(to_green, rgb)
        out[3 * column + 2] = _level(to_blue, rgb)


@compiled
def _between(first: u32, second: u32, share: u32) -> u32:
    """Mixes two packed pixels, `share` 256ths of the second."""
    # Even and odd bytes are multiplied apart, so that each has room for its product.
    rest = u32(256 - share)
    even = u32(u32(first & _EVEN_BYTES) * rest + u32(second & _EVEN_BYTES) * share + _HALVES)
    odd = u32(u32(first >> 8 & _EVEN_BYTES) * rest + u32(second >> 8 & _EVEN_BYTES) * share + _HALVES)
    return u32(even >> 8 & _EVEN_BYTES | odd & _EVEN_BYTES << 8)


@compiled
def _numbers(weights: FloatArray) -> tuple[f32, f32, f32, f32]:
    """A row of the colour matrix as plain numbers. From the array, they would be loaded again for every pixel."""
    return weights[0], weights[1], weights[2], weights[3] + f32(0.5)


@compiled
def _level(weights: tuple[f32, f32, f32, f32], rgb: tuple[f32, f32, f32]) -> np.uint8:
    level = np.int32(weights[0] * rgb[0] + weights[1] * rgb[1] + weights[2] * rgb[2] + weights[3])
    return np.uint8(min(max(level, np.int32(0)), np.int32(255)))
