"""What a record holds: each feature's dtype and shape."""

import enum
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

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
    """`dtype` is a NumPy dtype name, "bytes" or "string". None in `shape` is a dimension that varies by record."""

    dtype: str
    shape: tuple[int | None, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype_name(self.dtype))
        object.__setattr__(self, "shape", _checked_shape(self.shape))

    def __str__(self) -> str:
        sizes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{self.dtype}[{sizes}]" if self.shape else self.dtype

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
        return Feature(self.dtype, tuple(a if a == b else None for a, b in zip(self.shape, shape, strict=True)))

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


def checked_features(features: Features) -> dict[str, Feature]:
    if not isinstance(features, Mapping) or not features:
        raise InputError(f"features is {features!r}; give a dict such as {{'x': Feature('float32', (250,))}}.")
    for name, feature in features.items():
        if not isinstance(name, str) or not isinstance(feature, Feature):
            raise InputError(f"features holds {name!r}: {feature!r}; each entry is a str and a tfpipe.records.Feature.")
    return dict(features)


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
    except (TypeError, ValueError, SyntaxError):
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


RAW_FEATURES = {"record": Feature("bytes")}
