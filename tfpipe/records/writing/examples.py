"""Examples, as dicts or as whole arrays, to runs of frames."""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.records.codec.encoding import Column, encode, number_column, text_column
from tfpipe.records.codec.framing import FRAME_BYTES, MAX_PAYLOAD_BYTES, Frames
from tfpipe.records.features import SHAPE_SUFFIX, Feature, Features, checked_features

Examples = Iterable[Mapping[str, Any]] | Mapping[str, Any]

_RUN_BYTES = 1 << 20  # Small enough to stay in the processor's cache between the passes.
_RUN_RECORDS = 4096
_INFERENCE_RECORDS = 1000
_INFERENCE_BYTES = 32 << 20
_SHAPE_FEATURE = Feature("int64", (None,))
_BYTES_TYPES = (bytes, bytearray, memoryview)


class Encoder:
    """Without `features` it infers them, and a dimension becomes variable when a record differs in it."""

    def __init__(self, features: Features | None) -> None:
        self._declared = features is not None
        self._buffers: dict[str, _Buffer] = {}
        self._encoded = 0
        if features is not None:
            self._start(features)

    @property
    def features(self) -> dict[str, Feature]:
        return {name: buffer.feature for name, buffer in self._buffers.items()}

    def frames(self, examples: Examples) -> Iterator[Frames]:
        if not isinstance(examples, Mapping):
            return self._from_dicts(iter(examples))
        rows = _row_count(examples)
        if all(isinstance(column, np.ndarray) and column.dtype.kind not in "OSUT" for column in examples.values()):
            return self._from_arrays(examples, rows)
        return self._from_dicts(dict(zip(examples, row, strict=True)) for row in zip(*examples.values(), strict=True))

    def _from_arrays(self, arrays: Mapping[str, np.ndarray], rows: int) -> Iterator[Frames]:
        if rows and not self._declared:
            self._infer([{name: array[0] for name, array in arrays.items()}])
        step = max(1, _RUN_BYTES * rows // max(1, rows, sum(array.nbytes for array in arrays.values())))
        for start in range(0, rows, step):
            self._check_names(arrays, start)
            for name, buffer in self._buffers.items():
                try:
                    buffer.add_rows(arrays[name][start : start + step])
                except InputError as error:
                    raise InputError(f"records {start} to {min(start + step, rows) - 1}: {name!r} {error}.") from None
            yield self._flush(min(step, rows - start))

    def _from_dicts(self, examples: Iterator[Mapping[str, Any]]) -> Iterator[Frames]:
        if not self._declared:
            head = _copied_head(examples)
            if head:
                self._infer(head)
            examples = itertools.chain(head, examples)
        names, adders = self._buffers.keys(), [(name, buffer.add) for name, buffer in self._buffers.items()]
        rows = size = 0
        for example in examples:
            if type(example) is not dict or example.keys() != names:
                self._check_names(example, self._encoded + rows)
            for name, add in adders:
                try:
                    size += add(example[name])
                except InputError as error:
                    raise InputError(f"record {self._encoded + rows}: {name!r} {error}.") from None
            rows += 1
            if size >= _RUN_BYTES or rows == _RUN_RECORDS:
                yield self._flush(rows)
                rows = size = 0
        if rows:
            yield self._flush(rows)

    def _infer(self, head: list[Any]) -> None:
        if not isinstance(head[0], Mapping) or not head[0]:
            raise InputError(f"record 0 is {head[0]!r:.60}; a record is a dict with at least one value.")
        features = {}
        for name in head[0]:
            column = [example[name] for example in head if isinstance(example, Mapping) and name in example]
            try:
                features[name] = implied_feature(column)
            except InputError as error:
                raise InputError(f"record 0: {name!r} {str(error).rstrip('.')}.") from None
        self._start(features)

    def _start(self, features: Features) -> None:
        self._buffers = {name: _Buffer(feature, self._declared) for name, feature in checked_features(features).items()}
        for name, buffer in self._buffers.items():
            if buffer.stores_shape and name + SHAPE_SUFFIX in features:
                raise InputError(f"{name + SHAPE_SUFFIX!r} is where the shape of {name!r} is stored; rename one.")

    def _check_names(self, example: Any, number: int) -> None:
        try:
            check_names(example, self.features)
        except InputError as error:
            raise InputError(f"record {number} {error}.") from None

    def _flush(self, rows: int) -> Frames:
        columns = {name + suffix: column for name, buffer in self._buffers.items() for suffix, column in buffer.take()}
        frames = encode(columns, rows)
        if frames.sizes.max() - FRAME_BYTES > MAX_PAYLOAD_BYTES:
            number = self._encoded + frames.sizes.argmax()
            raise InputError(f"record {number} is over 2 GiB, the most that an Example holds; split it.")
        self._encoded += rows
        return frames


class _Buffer:
    """One feature's values since the last run. They are copied at once, since a generator may reuse its arrays."""

    def __init__(self, feature: Feature, declared: bool) -> None:
        self.feature, self._declared = feature, declared
        # Even a fixed shape is stored: an inferred one may still widen, and so may any when data sets are mixed.
        self.stores_shape = len(feature.shape) > 1
        self._dtype = None if feature.is_text else feature.numpy_dtype
        self._plain_types = () if feature.shape else _plain_types(feature)
        self._fitting_shape: tuple[int, ...] | None = None
        self._parts: list[Any] = []
        self._counts: list[int] = []
        self._shapes: list[int] = []

    def add(self, value: Any) -> int:
        """Returns its size in bytes."""
        kind = type(value)
        if kind in self._plain_types and (kind is not int or -(2**63) <= value < 2**63):
            self._counts.append(1)
            if self._dtype is None:
                value = to_text(value, self.feature)
            self._parts.append(value)
            return len(value) if self._dtype is None else 8
        if self._dtype is None:
            value = as_array(value)
        elif kind is not np.ndarray or value.dtype != self._dtype:
            value = to_numbers(value, self.feature, self._declared)
        shape = value.shape if value.shape == self._fitting_shape else self._fit(value.shape)
        self._counts.append(value.size)
        if self.stores_shape:
            self._shapes += shape
        if self._dtype is None:
            texts = to_texts(value, self.feature)
            self._parts += texts
            return sum(map(len, texts))
        self._parts.append(value[()] if self._plain_types else value.tobytes())
        return value.nbytes

    def add_rows(self, rows: np.ndarray) -> None:
        if self._dtype is None:
            raise InputError(f"holds {rows.dtype} values, but the feature is {self.feature}")
        rows = np.ascontiguousarray(to_numbers(rows, self.feature, self._declared))
        shape = self._fit(rows.shape[1:])
        self._counts += [math.prod(shape)] * len(rows)
        if self.stores_shape:
            self._shapes += shape * len(rows)
        self._parts = rows if self._plain_types else [rows.reshape(-1).view(np.uint8)]  # type: ignore[assignment]

    def take(self) -> Iterator[tuple[str, Column]]:
        """Empties the buffer into columns, each with its suffix to the feature's name."""
        parts, counts, shapes = self._parts, np.array(self._counts, np.int64), np.array(self._shapes, np.int64)
        self._parts, self._counts, self._shapes = [], [], []
        if self._dtype is None:
            yield "", text_column(parts, counts)
        elif self._plain_types:
            yield "", number_column(self.feature, np.array(parts, self._dtype), counts)
        else:
            yield "", number_column(self.feature, np.frombuffer(bytearray().join(parts), self._dtype), counts)
        if self.stores_shape:
            yield SHAPE_SUFFIX, number_column(_SHAPE_FEATURE, shapes, np.full_like(counts, len(self.feature.shape)))

    def _fit(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        own = self.feature.shape
        if shape == (0,) and len(own) > 1:
            shape = (0, *(size or 0 for size in own[1:]))  # An empty list has no inner dimensions to show.
        if not self.feature.fits(shape):
            if self._declared or len(shape) != len(own):
                raise InputError(f"has shape {shape}, but the feature is {self.feature}")
            self.feature = self.feature.widened(shape)
        self._fitting_shape = shape
        return shape


def _plain_types(scalar: Feature) -> tuple[type, ...]:
    """The types that need no conversion, for the sake of speed."""
    python = {"int64": (int,), "float64": (float,), "bool": (bool,), "string": (str,), "bytes": (bytes,)}
    numpy = (scalar.numpy_dtype.type,) if scalar.numpy_dtype.kind in "biufc" else ()
    return (*python.get(scalar.dtype, ()), *numpy)


def _row_count(columns: Mapping[str, Any]) -> int:
    lengths = {}
    for name, column in columns.items():
        if isinstance(column, (str, bytes)) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            raise InputError(f"{name!r} is one value, but a lone dict holds whole columns; put one record in a list.")
        lengths[name] = len(column)
    if len(set(lengths.values())) > 1:
        raise InputError(f"the columns differ in length ({lengths}); each needs one row for each record.")
    return max(lengths.values(), default=0)


def _copied_head(examples: Iterator[Any]) -> list[Any]:
    """The first records, from which features are inferred. They are copied, since a generator may reuse its arrays."""
    head: list[Any] = []
    size = 0
    for example in itertools.islice(examples, _INFERENCE_RECORDS):
        if not isinstance(example, Mapping):
            return [*head, example]
        head.append({name: _snapshot(value) for name, value in example.items()})
        size += sum(map(_rough_size, example.values()))
        if size > _INFERENCE_BYTES:
            break
    return head


def _snapshot(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_snapshot(item) for item in value] if value and hasattr(value[0], "__len__") else list(value)
    if isinstance(value, memoryview):
        return bytes(value)
    return copy.deepcopy(value) if hasattr(value, "__len__") else value


def _rough_size(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return len(value) * _rough_size(value[0]) if value else 0
    return len(value) if isinstance(value, (str, bytes, bytearray)) else getattr(value, "nbytes", 8)


def as_array(value: Any) -> np.ndarray:
    """Text becomes an object array, since NumPy's own string types drop trailing zero bytes."""
    if isinstance(value, (str, *_BYTES_TYPES)):
        array = np.empty((), object)
        array[()] = value
        return array
    leaf = value
    while isinstance(leaf, (list, tuple)) and leaf:
        leaf = leaf[0]
    try:
        array = np.asarray(value, object if isinstance(leaf, (str, bytes)) else None)
    except ValueError:
        raise InputError("has rows of different lengths; pad them, or store the values flat") from None
    # NumPy makes text of numbers that share a list with text, and floats of integers that span both 64-bit types.
    if not has_own_dtype(value) and (array.dtype.kind in "SU" or _lost_integers(value, array)):
        raise InputError("mixes values that no one dtype holds")
    return array


def has_own_dtype(value: Any) -> bool:
    """Python's numbers have none, so they take the feature's."""
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return hasattr(value, "dtype")


def implied_feature(values: Sequence[Any]) -> Feature:
    """From one feature's values in the first few records."""
    arrays = [(as_array(value), has_own_dtype(value)) for value in values]
    # An empty list says nothing of the dtype, but an empty NumPy array does.
    telling = ((array, typed) for array, typed in arrays if array.size or (typed and array.dtype != object))
    first, is_typed = next(telling, arrays[0])
    if first.dtype == object or first.dtype.kind in "SUT":
        blank = b"" if first.dtype.kind == "S" else ""
        item = first.flat[0] if first.size else blank
        if not isinstance(item, (str, *_BYTES_TYPES)):
            raise InputError(f"holds {_describe(item)}; a value is a number, str, bytes, or an array or list of them")
        return Feature("string" if isinstance(item, str) else "bytes", first.shape)
    if not is_typed and first.dtype.kind == "i" and any(a.size and a.dtype.kind == "f" for a, _ in arrays):
        return Feature("float64", first.shape)
    return Feature(first.dtype, first.shape)  # type: ignore[arg-type]


def to_numbers(value: Any, feature: Feature, declared: bool) -> np.ndarray:
    """The value as an array of the feature's dtype. A conversion that would change it is refused."""
    array, dtype = as_array(value), feature.numpy_dtype
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    typed = has_own_dtype(value)
    if array.dtype.name == dtype.name:
        return array.astype(dtype)
    if (declared or not typed) and array.dtype.kind in "biuf" and dtype.kind in "biufc":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
            restored = converted.real.astype(array.dtype)
        if np.array_equal(restored, array, equal_nan=True) and np.array_equal(converted.real < 0, array < 0):
            return converted
        # Declaring a narrow float asks for Python's floats to be rounded to it.
        rounds = declared and not typed and array.dtype.kind == dtype.kind == "f"
        if rounds and np.array_equal(np.isfinite(converted), np.isfinite(array)):
            return converted
    found = _describe(array.flat[0]) if array.dtype == object else f"{array.dtype.name} values"
    raise InputError(f"holds {found}, which {feature.dtype} would change; convert the value, or give other features=")


def to_texts(array: np.ndarray, feature: Feature) -> list[bytes]:
    return [to_text(item, feature) for item in array.ravel().tolist()]


def to_text(item: Any, feature: Feature) -> bytes:
    if feature.dtype == "bytes" and isinstance(item, _BYTES_TYPES):
        return bytes(item)
    if feature.dtype == "string" and isinstance(item, str):
        try:
            return item.encode()
        except UnicodeEncodeError:
            raise InputError(f"holds {item!r:.60}, which is not valid Unicode; store it as bytes") from None
    raise InputError(f"holds {_describe(item)}, but the feature is {feature}")


def check_names(example: Any, features: Mapping[str, Feature]) -> None:
    if not isinstance(example, Mapping):
        raise InputError(f"is {_describe(example)}; a record is a dict of values")
    if missing := [name for name in features if name not in example]:
        raise InputError(f"lacks {missing[0]!r}; every record needs {', '.join(features)}")
    if extra := [name for name in example if name not in features]:
        raise InputError(f"has {extra[0]!r}, which is not among the features ({', '.join(features)})")


def _lost_integers(value: Any, array: np.ndarray) -> bool:
    if array.dtype != np.float64 or not array.ndim or not (np.abs(array) >= 2**53).any():
        return False
    return any(isinstance(item, int) and float(item) != item for item in np.asarray(value, object).flat)


def _describe(item: Any) -> str:
    return f"{type(item).__name__} {item!r:.40}"
