"""A feature of variable shape across several batches, each padded to its own largest record."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfpipe.records.features import Feature
from tfpipe.records.native import copy_spans


@dataclass(frozen=True)
class UnevenBatches:
    """Arrays of different `shapes` [batches, 1 + rank], end to end in `values`. Iterating gives them."""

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
    out = feature.zeros((rooms.sum(),))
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
