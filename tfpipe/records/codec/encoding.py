"""Columns of values to framed `tf.train.Example` records, many at a time."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfpipe._common.jit import compiled
from tfpipe.records.codec.framing import FRAME_BYTES, HEADER_BYTES, Frames, seal
from tfpipe.records.codec.pointers import Bytes, Integers, address_of, copy_bytes, store8
from tfpipe.records.codec.wire import BYTES, FIELD_1, FIELD_2, FLOATS, INTEGERS
from tfpipe.records.features import Feature

_MAX_VARINT_BYTES = 10


class Column(NamedTuple):
    """One feature of many records. Each record's list has `item_counts` length-delimited items, cut from `data`."""

    kind: int
    data: np.ndarray
    item_sizes: np.ndarray
    item_counts: np.ndarray


def stored_kind(feature: Feature) -> int:
    """The list that holds a feature. Numbers with no list of their own are one value of little-endian bytes."""
    if feature.dtype == "float32":
        return FLOATS
    if feature.dtype in ("int64", "bool") or (feature.numpy_dtype.kind in "iu" and not feature.shape):
        return INTEGERS
    return BYTES


def number_column(feature: Feature, values: np.ndarray, counts: np.ndarray) -> Column:
    """`values` is flat, and holds `counts[i]` of them for record i."""
    kind = stored_kind(feature)
    if kind == INTEGERS:
        data, sizes = np.empty(len(values) * _MAX_VARINT_BYTES, np.uint8), np.empty_like(counts)
        _pack_integers(values.astype(np.int64), counts, data, sizes)
    else:
        data, sizes = values.view(np.uint8), counts * values.itemsize
    if kind == BYTES:
        return Column(kind, data, sizes, np.ones_like(counts))
    return Column(kind, data, sizes[counts > 0], np.minimum(counts, 1))


def text_column(values: list[bytes], counts: np.ndarray) -> Column:
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    return Column(BYTES, np.frombuffer(bytearray().join(values), np.uint8), sizes, counts)


def encode(columns: Mapping[str, Column], rows: int) -> Frames:
    """The frames lie end to end. Features go in name order, so equal records have equal bytes."""
    named = [(np.frombuffer(name.encode(), np.uint8), columns[name]) for name in sorted(columns)]
    list_sizes, map_sizes = np.empty((len(named), rows), np.int64), np.zeros(rows, np.int64)
    for (name, column), sizes in zip(named, list_sizes, strict=True):
        _measure(len(name), column.item_sizes, column.item_counts, sizes, map_sizes)
    frames = Frames.empty(_frame_sizes(map_sizes))
    cursors = frames.starts + HEADER_BYTES
    _open_maps(frames.data, cursors, map_sizes)
    for (name, column), sizes in zip(named, list_sizes, strict=True):
        _write_entries(frames.data, cursors, name, sizes, *column)
    seal(*frames)
    return frames


@compiled
def _put_varint(at: int, value: int) -> int:
    while not 0 <= value < 0x80:
        store8(at, value | 0x80)
        at, value = at + 1, (value >> 7) & (2**57 - 1)
    store8(at, value)
    return at + 1


@compiled
def _open_field(at: int, tag: int, size: int) -> int:
    store8(at, tag)
    return _put_varint(at + 1, size)


@compiled
def _field_size(size: int) -> int:
    total = size + 2
    while size >= 0x80:
        total, size = total + 1, size >> 7
    return total


@compiled
def _entry_size(name_size: int, list_size: int) -> int:
    return _field_size(name_size) + _field_size(_field_size(list_size))


@compiled
def _pack_integers(values: Integers, counts: Integers, out: Bytes, sizes: Integers) -> None:
    at, taken = address_of(out), 0
    for row in range(len(counts)):
        start = at
        for value in range(taken, taken + counts[row]):
            at = _put_varint(at, values[value])
        sizes[row], taken = at - start, taken + counts[row]


@compiled
def _measure(
    name_size: int, item_sizes: Integers, item_counts: Integers, list_sizes: Integers, map_sizes: Integers
) -> None:
    taken = 0
    for row in range(len(item_counts)):
        size = 0
        for item in range(taken, taken + item_counts[row]):
            size += _field_size(item_sizes[item])
        list_sizes[row], taken = size, taken + item_counts[row]
        map_sizes[row] += _field_size(_entry_size(name_size, size))


@compiled
def _frame_sizes(map_sizes: Integers) -> Integers:
    sizes = np.empty_like(map_sizes)
    for row in range(len(sizes)):
        sizes[row] = _field_size(map_sizes[row]) + FRAME_BYTES
    return sizes


@compiled
def _open_maps(out: Bytes, cursors: Integers, map_sizes: Integers) -> None:
    base = address_of(out)
    for row in range(len(cursors)):
        cursors[row] = _open_field(base + cursors[row], FIELD_1, map_sizes[row]) - base


@compiled
def _write_entries(
    out: Bytes,
    cursors: Integers,
    name: Bytes,
    list_sizes: Integers,
    kind: int,
    data: Bytes,
    item_sizes: Integers,
    item_counts: Integers,
) -> None:
    base, source, name_at, taken = address_of(out), address_of(data), address_of(name), 0
    for row in range(len(cursors)):
        at = _open_field(base + cursors[row], FIELD_1, _entry_size(len(name), list_sizes[row]))
        at = _open_field(at, FIELD_1, len(name))
        copy_bytes(at, name_at, len(name))
        at = _open_field(at + len(name), FIELD_2, _field_size(list_sizes[row]))
        at = _open_field(at, kind << 3 | 2, list_sizes[row])
        for item in range(taken, taken + item_counts[row]):
            at = _open_field(at, FIELD_1, item_sizes[item])
            copy_bytes(at, source, item_sizes[item])
            at, source = at + item_sizes[item], source + item_sizes[item]
        cursors[row], taken = at - base, taken + item_counts[row]
