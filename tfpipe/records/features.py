"""What a record holds: each feature's dtype and shape."""

import contextlib
import enum
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tfpipe.errors import InputError

SHAPE_SUFFIX = "/shape"
LENGTH_SUFFIX = "/length"
STEP_LENGTHS_SUFFIX = "/step_lengths"
LIST_SUFFIX = "/feature_list"  # For a SequenceExample's list that shares its name with a feature of the context.
VALID = "valid"
_MAX_RANK = 32
_MAX_VALUES = 2**31


@dataclass(frozen=True)
class Feature:
    """`dtype` is a NumPy dtype name, "bytes" or "string". None in `shape` is a dimension that varies by record.

    In reading, `default` stands in where a record lacks the feature or, if the shape varies, pads it in a batch.
    """

    dtype: str
    shape: tuple[int | None, ...] = ()
    default: Any = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        object.__setattr__(self, "shape", _checked_shape(self.shape))
        if self.default is not None:
            object.__setattr__(self, "default", _checked_default(self))

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if self.shape else self.dtype

    def to_dict(self) -> dict[str, Any]:
        """What is stored of it. The default belongs to a reader."""
        return {"dtype": self.dtype, "shape": self.shape}

    @cached_property
    def is_text(self) -> bool:
        return self.dtype in ("bytes", "string")

    @cached_property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(object if self.is_text else self.dtype)

    @cached_property
    def variable_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size is None)

    @cached_property
    def fixed_size(self) -> int:
        """The product of the dimensions that do not vary."""
        return math.prod(size for size in self.shape if size is not None)

    @cached_property
    def needs_stored_shape(self) -> bool:
        """Whether the number of values leaves the shape open."""
        return len(self.variable_axes) > (1 if self.fixed_size else 0)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            own is None or own == size for own, size in zip(self.shape, shape, strict=True)
        )

    def widened(self, shape: tuple[int | None, ...]) -> "Feature":
        """The feature that also holds `shape`, which has the same rank."""
        sizes = tuple(a if a == b else None for a, b in zip(self.shape, shape, strict=True))
        return self if sizes == self.shape else Feature(self.dtype, sizes)

    def zeros(self, shape: tuple[int, ...]) -> np.ndarray:
        if self.is_text:
            return np.full(shape, "" if self.dtype == "string" else b"", object)
        return np.zeros(shape, self.numpy_dtype)


Features = Mapping[str, Feature]


class Layout(enum.StrEnum):
    """What the payloads are."""

    EXAMPLE = "example"
    SEQUENCE_EXAMPLE = "sequence_example"
    RAW = "raw"


def checked_features(features: Mapping[str, Any]) -> dict[str, Feature]:
    """Each entry is a `Feature` or one of `tf.io`'s specs."""
    if not isinstance(features, Mapping) or not features:
        raise InputError(f"features is {features!r}; give a dict such as {{'x': Feature('float32', (250,))}}.")
    checked = {}
    for name, given in features.items():
        feature = given if isinstance(given, Feature) else _from_spec(given)
        if not isinstance(name, str) or feature is None:
            raise InputError(
                f"features holds {name!r}: {given!r}; each entry is a str and a tfpipe.records.Feature, or tf.io's "
                "FixedLenFeature, FixedLenSequenceFeature, VarLenFeature, or RaggedFeature with only a dtype."
            )
        checked[name] = feature
    return checked


def _from_spec(spec: Any) -> Feature | None:
    """By the name of its class, since TensorFlow may not be installed."""
    kind = type(spec).__name__
    is_list = kind == "VarLenFeature" or (kind == "RaggedFeature" and not spec.partitions and not spec.value_key)
    if not is_list and kind not in ("FixedLenFeature", "FixedLenSequenceFeature"):
        return None
    dtype = getattr(spec.dtype, "name", spec.dtype)
    dtype = "bytes" if dtype == "string" else dtype
    if is_list:
        return Feature(dtype, (None,))
    return Feature(dtype, spec.shape if kind == "FixedLenFeature" else (None, *spec.shape), spec.default_value)


def common_features(sources: Mapping[str, Features]) -> dict[str, Feature]:
    """The features that hold the records of every source, which are named for the error."""
    (first_source, first), *others = sources.items()
    common = dict(first)
    for source, features in others:
        for name in sorted({*common, *features}):
            ours, theirs = common.get(name), features.get(name)
            if not ours or not theirs or (ours.dtype, len(ours.shape)) != (theirs.dtype, len(theirs.shape)):
                raise InputError(
                    f"{name!r} is {ours or 'absent'} in {first_source} but {theirs or 'absent'} in {source}; "
                    "data sets that are read together need the same features."
                )
            common[name] = ours.widened(theirs.shape)
    return common


def _dtype_name(dtype: object) -> str:
    if isinstance(dtype, str) and dtype in ("bytes", "string"):
        return dtype
    try:
        parsed = np.dtype(dtype)  # type: ignore[call-overload]
    except TypeError, ValueError, SyntaxError:
        parsed = np.dtype(object)
    if parsed.kind in "SUT":
        return "bytes" if parsed.kind == "S" else "string"
    # The bits of a long double mean different things on different processors.
    if dtype is None or parsed.kind not in "biufcmM" or parsed.char in "gG":
        raise InputError(f"dtype {dtype!r} cannot be stored; use a NumPy number or time type, 'bytes' or 'string'.")
    return parsed.name


def _checked_shape(shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    try:
        sizes = tuple(None if size is None else operator.index(size) for size in shape)
    except TypeError:
        sizes = (-1,)
    known = [size for size in sizes if size is not None]
    if len(sizes) > _MAX_RANK or min(known, default=0) < 0 or math.prod(filter(None, known)) >= _MAX_VALUES:
        raise InputError(f"shape {shape!r} is not a tuple of sizes (None where one varies) with under 2**31 values.")
    return sizes


def _checked_default(feature: Feature) -> np.ndarray:
    """In the feature's dtype and shape, or as one value if the shape varies."""
    shape: Any = () if feature.variable_axes else feature.shape
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        given = np.asarray(feature.default, object if feature.is_text else None)
        values = given.astype(feature.numpy_dtype)
        if feature.is_text:
            texts = [text.encode() if isinstance(text, str) else text + b"" for text in given.flat]
            values = np.array(texts if feature.dtype == "bytes" else [text.decode() for text in texts], object)
            values = values.reshape(given.shape)
        if feature.is_text or values.dtype.kind in "fcmM" or np.array_equal(values, given):
            return values.reshape(shape) if values.size == math.prod(shape) else np.broadcast_to(values, shape)
    raise InputError(f"the default {feature.default!r:.60} does not fit {feature}; give one value of that type.")


RAW_FEATURES = {"record": Feature("bytes")}
