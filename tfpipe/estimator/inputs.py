"""From an `input_fn` to the batches that the compiled functions take."""

import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tfpipe._common.validation import signature_of
from tfpipe.errors import InputError
from tfpipe.estimator.types import (
    InputFn,
    Nest,
    Params,
    Shapes,
    Tensor,
    WorkerShard,
)
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)


UnpackedBatch = tuple[Nest, Nest, Nest]
"""(x, y, sample_weight), with None for those left out."""


def call_with_declared[Result](function: Callable[..., Result], **offered: object) -> Result:
    declared = signature_of(function).parameters
    return function(**{name: value for name, value in offered.items() if name in declared})


class Input:
    """One worker's batches from `start_batch` on. What `input_fn` cannot do itself is done by skipping.

    Close it, as a `with` block does: a process that exits with a live prefetching iterator can abort.
    """

    def __init__(self, input_fn: InputFn, params: Params, shard: WorkerShard = (0, 1), start_batch: int = 0) -> None:
        declared = signature_of(input_fn).parameters
        # An `input_fn` that takes no shard gives every worker's batches, of which this one keeps each `count`-th.
        index, count = (0, 1) if "shard" in declared else shard
        data = call_with_declared(input_fn, params=params, shard=shard, start_batch=start_batch * count)
        if isinstance(data, dict | tuple) or not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
            raise InputError(
                f"input_fn returned a {type(data).__name__}; it must return a tf.data data set or another iterable "
                "of batches, such as [(x, y)]."
            )
        self.seeks = "start_batch" in declared
        self.can_reopen = self.seeks or not isinstance(data, Iterator)
        self.description = _describe(data)
        self._source: Iterator[Nest] = iter(data)
        self._batches: Iterator[Nest] = itertools.islice(self._source, index, None, count)
        if start_batch and not self.seeks:
            self.skip(start_batch)

    def skip(self, batches: int) -> None:
        _logger.info("reading past %d batches; an input_fn that takes start_batch could seek instead", batches)
        self._batches = itertools.islice(self._batches, batches, None)

    def peek(self) -> list[Nest]:
        """The next batch, if there is one. It stays to be read."""
        ahead = list(itertools.islice(self._batches, 1))
        self._batches = itertools.chain(iter(ahead), self._batches)
        return ahead

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Nest:
        return next(self._batches)

    def close(self) -> None:
        if hasattr(self._source, "close"):
            self._source.close()
        self._source = self._batches = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _describe(data: Iterable[Nest]) -> str:
    """tfpipe's readers know which records they read. Of another input, at most the length is known."""
    if identity := getattr(data, "input_identity", None):
        return str(identity)
    # A tf.data data set has `__len__`, which raises where the length is unknown or infinite.
    if isinstance(data, Sized):
        with contextlib.suppress(TypeError, NotImplementedError):
            return f"{len(data)} batches"
    return ""


def unpack(batch: Nest) -> UnpackedBatch:
    """`x`, `(x,)`, `(x, y)` or `(x, y, sample_weight)` -> all three, with None for those left out."""
    parts = batch if isinstance(batch, tuple | list) else (batch,)
    if not 1 <= len(parts) <= 3:
        raise InputError(f"a batch has {len(parts)} parts; it must be x, (x, y) or (x, y, sample_weight).")
    padded = [*parts, None, None]
    return padded[0], padded[1], padded[2]


def weighed_by_class(batch: UnpackedBatch, class_weight: Mapping[int, float]) -> UnpackedBatch:
    """Labels are read as Keras reads them: class numbers, or one-hot along a last axis that is longer than 1."""
    x, y, sample_weight = batch
    labels = keras.tree.flatten(y)
    if len(labels) != 1 or y is None:
        raise InputError("class_weight needs one array of labels; give a sample_weight for each output instead.")
    classes = np.asarray(labels[0])
    if classes.ndim > 1 and classes.shape[-1] > 1:
        if classes.max(initial=0) > 1:
            raise InputError(
                f"class_weight takes labels of shape {classes.shape} for one-hot, but they reach {classes.max()}. "
                "Give class numbers a last axis of 1."
            )
        classes = classes.argmax(axis=-1)
    elif classes.ndim > 1:
        classes = classes[..., 0]
    numbers, at = np.unique(np.round(classes.astype(np.float64)), return_inverse=True)
    weights = np.array([class_weight.get(number, 1) for number in numbers.tolist()], np.float32)[at]
    if sample_weight is not None:
        given = np.asarray(keras.tree.flatten(sample_weight)[0], np.float32)
        # Transposed, so that the two line up by their first axes.
        weights = (weights.T * (given[..., 0] if given.ndim > weights.ndim else given).T).T
    return x, y, weights


def count_rows(leaves: Sequence[Tensor]) -> int:
    if not leaves or not len(leaves[0].shape):
        raise InputError("input_fn gave a single value where a batch was expected; batch the data first.")
    return leaves[0].shape[0]


def widen(known: Shapes, shapes: Shapes) -> Shapes:
    """Shapes that fit both. A dimension is opened once it has varied, so a function is traced only a few times."""
    if [len(shape) for shape in known] != [len(shape) for shape in shapes]:
        raise InputError(f"a batch has arrays of shapes {shapes} after {known}; their number and ranks must not vary.")
    return tuple(
        tuple(old if old == new else None for old, new in zip(known_shape, shape, strict=True))
        for known_shape, shape in zip(known, shapes, strict=True)
    )


def is_ragged(leaf: Tensor) -> bool:
    """By its attributes, since TensorFlow may not be installed."""
    return hasattr(leaf, "row_splits")


def is_sparse(leaf: Tensor) -> bool:
    return hasattr(leaf, "dense_shape")


def to_numpy(values: Nest) -> Nest:
    return keras.tree.map_structure(_leaf_to_numpy, values)


def _leaf_to_numpy(value: Tensor) -> Tensor:
    if is_ragged(value):
        return list(value.numpy())
    return np.asarray(value) if hasattr(value, "__array__") else value


@dataclass(frozen=True)
class BatchStructure:
    """Compiled functions take a batch as a flat list of arrays. This nests it again; equal ones share a function."""

    description: str
    shapes: Shapes
    structure: Nest = field(compare=False)  # the batch, with its dtype in place of each array
    label_keys: tuple[str, ...] | None = field(compare=False)

    @classmethod
    def of(cls, batch: UnpackedBatch) -> "BatchStructure":
        # A dict of labels may hold more than numbers, for `metric_fn` alone.
        y = batch[1]
        label_keys = tuple(key for key in y if _is_numeric(y[key])) if isinstance(y, dict) else None
        kept = _keep_labels(batch, label_keys)
        structure = keras.tree.map_structure(lambda leaf: None if leaf is None else _dtype(_as_array(leaf)), kept)
        shapes = shapes_of(_flatten(kept))
        return cls(f"{structure} of ranks {list(map(len, shapes))}", shapes, structure, label_keys)

    def with_shapes(self, shapes: Shapes) -> "BatchStructure":
        return self if shapes == self.shapes else dataclasses.replace(self, shapes=shapes)

    def flatten(self, batch: UnpackedBatch) -> list[Tensor]:
        return _flatten(_keep_labels(batch, self.label_keys))

    def nest(self, leaves: Sequence[Tensor]) -> UnpackedBatch:
        remaining = iter(leaves)
        filled = [next(remaining) if dtype else None for dtype in keras.tree.flatten(self.structure)]
        return keras.tree.pack_sequence_as(self.structure, filled)

    @property
    def dtypes(self) -> list[str]:
        return [dtype for dtype in keras.tree.flatten(self.structure) if dtype]

    def symbolic(self) -> UnpackedBatch:
        return self.nest([keras.KerasTensor(*leaf) for leaf in zip(self.shapes, self.dtypes, strict=True)])


def shapes_of(leaves: Sequence[Tensor]) -> Shapes:
    return tuple([tuple(leaf.shape) for leaf in leaves])


def _flatten(batch: UnpackedBatch) -> list[Tensor]:
    return [_as_array(leaf) for leaf in keras.tree.flatten(batch) if leaf is not None]


def _as_array(leaf: Tensor) -> Tensor:
    leaf = leaf if hasattr(leaf, "shape") else np.asarray(leaf)
    return leaf.astype(np.float32) if isinstance(leaf, np.ndarray) and leaf.dtype == np.float64 else leaf


def _dtype(array: Tensor) -> str:
    is_text = isinstance(array, np.ndarray) and array.dtype.kind in "OSU"
    return "string" if is_text else keras.backend.standardize_dtype(array.dtype)


def _keep_labels(batch: UnpackedBatch, keys: tuple[str, ...] | None) -> UnpackedBatch:
    x, y, sample_weight = batch
    return batch if keys is None else (x, {key: y[key] for key in keys}, sample_weight)


def _is_numeric(value: Nest) -> bool:
    if isinstance(value, dict):
        return all(map(_is_numeric, value.values()))
    return hasattr(value, "shape") and not is_ragged(value) and _dtype(value) != "string"
