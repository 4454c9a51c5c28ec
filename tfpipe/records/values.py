"""Users' values to arrays of a feature's dtype, with no silent change; and the features that values imply."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.records.features import Feature

_BYTES_TYPES = (bytes, bytearray, memoryview)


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
    first, is_typed = next(
        ((array, typed) for array, typed in arrays if array.size or _is_typed(array, typed)), arrays[0]
    )
    if first.dtype == object or first.dtype.kind in "SUT":
        item = first.flat[0] if first.size else b"" if first.dtype.kind == "S" else ""
        if not isinstance(item, (str, *_BYTES_TYPES)):
            raise InputError(f"holds {_describe(item)}; a value is a number, str, bytes, or an array or list of them")
        return Feature("string" if isinstance(item, str) else "bytes", first.shape)
    if not is_typed and first.dtype.kind == "i" and any(a.size and a.dtype.kind == "f" for a, _ in arrays):
        return Feature("float64", first.shape)
    return Feature(first.dtype, first.shape)  # type: ignore[arg-type]


def to_numbers(value: Any, feature: Feature, declared: bool) -> np.ndarray:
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


def _is_typed(empty: np.ndarray, typed: bool) -> bool:
    return typed and empty.dtype != object


def _lost_integers(value: Any, array: np.ndarray) -> bool:
    if array.dtype != np.float64 or not array.ndim or not (np.abs(array) >= 2**53).any():
        return False
    return any(isinstance(item, int) and float(item) != item for item in np.asarray(value, object).flat)


def _describe(item: Any) -> str:
    return f"{type(item).__name__} {item!r:.40}"
