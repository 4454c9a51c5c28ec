"""Frames to NumPy values: one record, or a padded batch."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfpipe.records import wire
from tfpipe.records.columns import MisfitError, convert, cut_out, extract
from tfpipe.records.features import (
    LENGTH_SUFFIX,
    LIST_SUFFIX,
    SHAPE_SUFFIX,
    STEP_LENGTHS_SUFFIX,
    Feature,
    Features,
    Layout,
)
from tfpipe.records.framing import FOOTER_BYTES, FRAME_BYTES, HEADER_BYTES, Frames
from tfpipe.records.padding import Batches, padded

_NO_NAMES = np.empty((0, 3), np.int64)
_NOT_AN_EXAMPLE = "it is not a tf.train.Example; features='raw' gives its bytes"


class Decoder:
    """`unread` names the records' other features, so that a feature list is never taken for its namesake."""

    def __init__(self, features: Features, layout: Layout, unread: Iterable[str] = ()) -> None:
        self.features, self.layout = dict(features), layout
        stored = {name: name for name in features}
        if layout == Layout.SEQUENCE_EXAMPLE:
            stored = {name: name.removesuffix(STEP_LENGTHS_SUFFIX) for name in features}
        shapes = [name + SHAPE_SUFFIX for name, feature in features.items() if feature.needs_stored_shape]
        lists = [name for name in unread if name.endswith(LIST_SUFFIX)]
        self._hashes, self._columns = wire.sorted_hashes([*stored.values(), *shapes, *lists])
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
            elif is_step_lengths:
                values = extract(data, table[column : column + 1], kind, count, steps)[1]
            else:
                values = convert(
                    name, feature, data, kind, extract(data, table[column : column + 1], kind, count, steps)[0]
                )
            if feature.variable_axes or len(values) != feature.fixed_size:
                shape = self._shape(name, feature, len(values), data, table)
            record[name] = values.reshape(shape) if shape else values[0]
        return record

    def batches(self, frames: Frames, batches: int) -> Batches:
        """Equal batches, parsed in one pass. `name/length` gives a padded feature's sizes along its variable axes."""
        rows = len(frames.sizes)
        if self.layout == Layout.RAW:
            payloads = cut_out(frames.data, frames.starts + HEADER_BYTES, frames.sizes - FRAME_BYTES)
            return dict.fromkeys(self.features, np.fromiter(payloads, object, rows).reshape(batches, -1))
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
                if (counts != feature.fixed_size).any():
                    raise MisfitError(f"{name!r} does not fit {feature}")
                batch[name] = values.reshape(*leading, *feature.shape)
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
            raise MisfitError(f"{name!r} {found}, which does not fit {feature}; a shape of (None,) takes any number")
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
