"""Frames to NumPy values: one record, or a padded batch."""

import io
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfpipe.records.codec import wire
from tfpipe.records.codec.framing import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, Frames
from tfpipe.records.codec.pointers import copy_spans
from tfpipe.records.features import (
    LENGTH_SUFFIX,
    LIST_SUFFIX,
    SHAPE_SUFFIX,
    STEP_LENGTHS_SUFFIX,
    Feature,
    Features,
    Layout,
)

_NO_STEPS = np.empty(0, np.int64)
_MANY_VALUES, _SHORT_BYTES = 100, 1000
_NO_NAMES = np.empty((0, 3), np.int64)
_MISFIT_REMEDY = "a shape of (None,) takes any number, and a default stands in for none"
_NOT_AN_EXAMPLE = "it is not a tf.train.Example; features='raw' gives its bytes"


class MisfitError(Exception):
    """A sound record does not hold what the features say. The caller knows which record the row is."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = int(row)


def extract(data: np.ndarray, column: np.ndarray, kind: int, count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """(the values, or [n, (start, size)] for bytes; the number of them in each step of a sequence)."""
    out = np.empty(count * wire.VALUE_BYTES[kind], np.uint8)
    step_lengths = np.empty(steps, np.int64) if steps else _NO_STEPS
    kernel = wire.extract_briefly if len(column) == 1 else wire.extract
    kernel(data, column, kind, out, step_lengths)
    values = out.view(np.float32 if kind == wire.FLOATS else np.int64)
    return values.reshape(-1, 2) if kind == wire.BYTES else values, step_lengths


def convert(name: str, feature: Feature, data: np.ndarray, kind: int, stored: np.ndarray) -> np.ndarray:
    """Flat values of the feature's dtype."""
    dtype = feature.numpy_dtype
    if not len(stored):
        return np.empty(0, dtype)
    if kind == wire.BYTES and feature.is_text:
        texts = cut_out(data, *stored.T)
        try:
            return np.fromiter(texts if feature.dtype == "bytes" else map(bytes.decode, texts), object, len(stored))
        except UnicodeDecodeError:
            raise MisfitError(f"{name!r} is not UTF-8 text; read it as 'bytes'") from None
    if kind == wire.BYTES and len(stored) == 1 and stored[0, 1] % dtype.itemsize == 0:
        return data[stored[0, 0] :][: stored[0, 1]].copy().view(dtype)
    if kind == wire.BYTES and not (stored[:, 1] % dtype.itemsize).any():
        return _joined(data, *stored.T).view(dtype)
    if kind != wire.BYTES and stored.dtype == dtype:
        return stored
    if kind != wire.BYTES and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            values = stored.astype(dtype)
            is_exact = values.astype(stored.dtype).tobytes() == stored.tobytes()
        if is_exact:
            return values
    raise MisfitError(f"{name!r} holds {wire.KIND_NAMES[kind]} values that cannot be read as {feature.dtype}")


def cut_out(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Iterator[bytes]:
    """Each span as `bytes`. Many short ones are joined first, since `BytesIO.read` is quicker than slicing."""
    if len(sizes) > _MANY_VALUES and sizes.mean() < _SHORT_BYTES:
        return map(io.BytesIO(_joined(data, starts, sizes).data).read, sizes.tolist())
    view = data.data
    return (view[start : start + size].tobytes() for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))


def payloads_of(frames: Frames) -> np.ndarray:
    """[records] of `bytes`."""
    payloads = cut_out(frames.data, frames.starts + HEADER_BYTES, frames.sizes - FRAME_BYTES)
    return np.fromiter(payloads, object, len(frames.sizes))


def _joined(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    joined = Frames.empty(sizes.copy())
    Frames(data, starts.copy(), joined.sizes).copy_to(joined)
    return joined.data


@dataclass(frozen=True)
class UnevenBatches:
    """A feature of variable shape in several batches, each padded to its own largest record.

    The batches lie end to end in `values`, and `shapes` is [batches, 1 + rank]. Iterating gives them.
    """

    values: np.ndarray
    shapes: np.ndarray

    @classmethod
    def of_one(cls, batch: np.ndarray) -> "UnevenBatches":
        return cls(batch.reshape(-1), np.array([batch.shape], np.int64))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes

    def __iter__(self) -> Iterator[np.ndarray]:
        start = 0
        for shape in self.shapes.tolist():
            stop = start + math.prod(shape)
            yield self.values[start:stop].reshape(shape)
            start = stop


# For each name, something that yields one array a batch.
Batches = dict[str, np.ndarray | UnevenBatches]


def padded(values: np.ndarray, shapes: np.ndarray, feature: Feature, batches: int) -> UnevenBatches:
    """`values` holds the records end to end, and `shapes` [records, rank] their shapes."""
    rows = len(shapes) // batches
    largest = shapes.reshape(batches, rows, -1).max(axis=1)
    counts, rooms = shapes.prod(axis=1), np.repeat(largest.prod(axis=1), rows)
    starts, places = np.cumsum(counts) - counts, np.cumsum(rooms) - rooms
    out = feature.zeros((rooms.sum(),)) if feature.default is None else np.full(rooms.sum(), feature.default)
    if feature.variable_axes != (0,):
        for row, (shape, start, place) in enumerate(zip(shapes.tolist(), starts, places, strict=True)):
            room = out[place : place + rooms[row]].reshape(largest[row // rows])
            room[tuple(map(slice, shape))] = values[start : start + counts[row]].reshape(shape)
    elif feature.is_text:
        out[np.repeat(places - starts, counts) + np.arange(len(values))] = values
    else:
        size = values.itemsize
        copy_spans(values.view(np.uint8), starts * size, counts * size, out.view(np.uint8), places * size)
    return UnevenBatches(out, np.insert(largest, 0, rows, axis=1))


def _stacked(name: str, feature: Feature, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The values of a feature of fixed shape, with its default in the rows that have none."""
    is_present = counts == feature.fixed_size
    if is_present.all():
        return values
    if feature.default is None or counts[~is_present].any():
        raise MisfitError(f"{name!r} does not fit {feature}")
    rows = np.tile(feature.default.reshape(-1), (len(counts), 1))
    rows[is_present] = values.reshape(-1, feature.fixed_size)
    return rows


class Decoder:
    """Parses `features` out of frames.

    `unread` names the records' other features, so that a feature list is never taken for the context feature of the
    same name.
    """

    def __init__(self, features: Features, layout: Layout, unread: Iterable[str] = ()) -> None:
        self.features, self.layout = dict(features), layout
        stored = {name: name for name in features}
        if layout == Layout.SEQUENCE_EXAMPLE:
            stored = {name: name.removesuffix(STEP_LENGTHS_SUFFIX) for name in features}
        shapes = [name + SHAPE_SUFFIX for name, feature in features.items() if feature.needs_stored_shape]
        lists = [name for name in unread if name.endswith(LIST_SUFFIX)]
        self._hashes, self._columns = wire.sorted_hashes([*stored.values(), *shapes, *lists])
        # (name, feature, its column in the table that `wire.locate` fills, whether it is a sequence's step lengths)
        self._entries = [(name, features[name], self._columns[key], key != name) for name, key in stored.items()]

    def record(self, data: np.ndarray, start: int, size: int) -> dict[str, Any]:
        if self.layout == Layout.RAW:
            return dict.fromkeys(self.features, data[start + HEADER_BYTES : start + size - FOOTER_BYTES].tobytes())
        table = np.zeros((len(self._hashes), wire.FIELDS), np.int64)
        if wire.locate_one(data, start, size, self._hashes, table, _NO_NAMES):
            raise MisfitError(_NOT_AN_EXAMPLE)
        rows = table.tolist()
        record: dict[str, Any] = {}
        values: Any
        for name, feature, column, is_step_lengths in self._entries:
            kind, count, first, _, stop, steps = rows[column]
            dtype, shape = feature.dtype, feature.shape
            is_single = count == 1 and not steps
            # The commonest cases come straight from the table.
            if is_single and not shape and kind == wire.INTEGERS and dtype == "int64":
                record[name] = np.int64(first)
                continue
            if is_single and not shape and kind == wire.BYTES and dtype == "bytes":
                record[name] = data[first:stop].tobytes()
                continue
            if kind == wire.FLOATS and dtype == "float32" and first >= 0 and not steps:
                values = np.frombuffer(data, np.float32, count, first).copy()
            else:
                stored, step_lengths = extract(data, table[column : column + 1], kind, count, steps)
                values = step_lengths if is_step_lengths else convert(name, feature, data, kind, stored)
            if not len(values) and feature.default is not None and not feature.variable_axes:
                values = feature.default.flatten()
            if feature.variable_axes or len(values) != feature.fixed_size:
                shape = self._shape(name, feature, len(values), data, table)
            record[name] = values.reshape(shape) if shape else values[0]
        return record

    def batches(self, frames: Frames, batches: int) -> Batches:
        """Equal batches, parsed in one pass. `name/length` gives a padded feature's sizes along its variable axes."""
        rows = len(frames.sizes)
        if self.layout == Layout.RAW:
            return dict.fromkeys(self.features, payloads_of(frames).reshape(batches, -1))
        table = np.zeros((rows, len(self._hashes), wire.FIELDS), np.int64)
        row, _ = wire.locate(*frames, self._hashes, table, _NO_NAMES)
        if row >= 0:
            raise MisfitError(_NOT_AN_EXAMPLE, row)
        try:
            return self._columns_of(frames.data, table, batches)
        except MisfitError:
            self.records(frames)  # Finds the row.
            raise

    def records(self, frames: Frames) -> list[dict[str, Any]]:
        records = []
        for row, (start, size) in enumerate(zip(frames.starts.tolist(), frames.sizes.tolist(), strict=True)):
            try:
                records.append(self.record(frames.data, start, size))
            except MisfitError as error:
                raise MisfitError(str(error), row) from None
        return records

    def _columns_of(self, data: np.ndarray, table: np.ndarray, batches: int) -> Batches:
        batch: Batches = {}
        leading = batches, len(table) // batches
        for name, feature, place, is_step_lengths in self._entries:
            column = np.ascontiguousarray(table[:, place])
            counts, kinds = column[:, wire.COUNT], column[:, wire.KIND]
            kind = int(kinds[counts.argmax()])
            if len(odd := np.flatnonzero((kinds != kind) & (counts > 0))):
                raise MisfitError(f"{name!r} is stored as another type than in the records around it", odd[0])
            stored, step_lengths = extract(data, column, kind, int(counts.sum()), int(column[:, wire.STEPS].sum()))
            if is_step_lengths:
                values, counts = step_lengths, column[:, wire.STEPS]
            else:
                values = convert(name, feature, data, kind, stored)
                if kind == wire.BYTES and not feature.is_text:
                    ends = np.append(0, np.cumsum(stored[:, 1]))[np.cumsum(counts)]
                    counts = np.diff(ends, prepend=0) // values.itemsize
            if not feature.variable_axes:
                batch[name] = _stacked(name, feature, values, counts).reshape(*leading, *feature.shape)
            else:
                shapes = self._shapes(name, feature, counts, data, table)
                batch[name] = padded(values, shapes, feature, batches)
                lengths = shapes[:, feature.variable_axes]
                batch[name + LENGTH_SUFFIX] = lengths.reshape(*leading, *length_feature(feature).shape)
        return batch

    def _shape(self, name: str, feature: Feature, count: int, data: np.ndarray, table: np.ndarray) -> tuple[int, ...]:
        if feature.needs_stored_shape:
            column = table[self._columns[name + SHAPE_SUFFIX], None]
            kind, rank, *_, steps = column[0].tolist()
            if kind != wire.INTEGERS:
                raise MisfitError(f"{feature} leaves the shape of {name!r} open, and it has no {name + SHAPE_SUFFIX!r}")
            shape = tuple(extract(data, column, kind, rank, steps)[0].tolist())
        else:
            shape = tuple(count // feature.fixed_size if size is None else size for size in feature.shape)
        if math.prod(shape) != count or min(shape, default=0) < 0 or not feature.fits(shape):
            found = f"has {count} values" if count else "is missing or empty"
            raise MisfitError(f"{name!r} {found}, which does not fit {feature}; {_MISFIT_REMEDY}")
        return shape

    def _shapes(
        self, name: str, feature: Feature, counts: np.ndarray, data: np.ndarray, table: np.ndarray
    ) -> np.ndarray:
        """[rows, rank]"""
        if feature.needs_stored_shape:
            pairs = zip(counts.tolist(), table, strict=True)
            return np.array([self._shape(name, feature, count, data, entries) for count, entries in pairs], np.int64)
        if (counts % feature.fixed_size).any():
            raise MisfitError(f"{name!r} does not fit {feature}")
        shapes = np.tile([size or 0 for size in feature.shape], (len(counts), 1))
        shapes[:, feature.variable_axes[0]] = counts // feature.fixed_size
        return shapes


def length_feature(feature: Feature) -> Feature:
    axes = len(feature.variable_axes)
    return Feature("int64", () if axes == 1 else (axes,))
