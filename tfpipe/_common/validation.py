"""Checking settings: single values, and whole dataclasses as they are read from TOML or JSON and written back."""

import annotationlib
import dataclasses
import difflib
import inspect
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, get_args

from tfpipe.errors import InputError

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text in quotes"}


def require(name: str, value: object, holds: bool, expected: str) -> None:
    if not holds:
        raise InputError(f"{name} is {value!r}; it must be {expected}.")


def is_whole(value: Any) -> bool:
    try:
        operator.index(value)  # Every array has `__index__`, but only a single integer's works.
    except TypeError:
        return False
    return not isinstance(value, bool)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    require(name, value, is_whole(value) and value >= least, f"a whole number, {least} or more")
    return int(value)


def require_count(name: str, value: object, least: int = 1) -> None:
    """None passes: it stands for a setting that is left out."""
    if value is not None:
        whole_number(name, value, least)


def require_positive(name: str, value: object) -> None:
    require(name, value, isinstance(value, numbers.Real) and 0 < float(value) < math.inf, "a number above 0")


def require_between(name: str, value: float, low: float, high: float) -> None:
    require(name, value, low <= value <= high, f"from {low:,} to {high:,}")


def require_choice(name: str, value: object, choices: object) -> None:
    """`choices` is a `Literal`."""
    require(name, value, value in get_args(choices), "one of " + ", ".join(get_args(choices)))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Also of a function whose annotations use names that are imported for type checks alone."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def updated[Settings](settings: Settings, values: Mapping[str, Any], section: str = "") -> Settings:
    """A copy with `values` laid over it, nested tables included. An unknown key or a wrong type is an error."""
    hints = typing.get_type_hints(type(settings))
    changes = {}
    for key, value in values.items():
        name = key.lower().replace("-", "_")
        if name not in hints:
            raise InputError(f"there is no setting `{section}{key}`; {_suggestion(name, settings)}")
        if name in changes:
            raise InputError(f"`{section}{name}` is set twice, in two spellings; keep one.")
        current = getattr(settings, name)
        if not dataclasses.is_dataclass(current):
            changes[name] = _checked(value, hints[name], f"{section}{key}")
        elif isinstance(value, Mapping):
            changes[name] = updated(current, value, f"{section}{name}.")
        else:
            raise InputError(f"`{section}{key}` is {value!r}; it must be a table of settings, [{section}{name}].")
    return dataclasses.replace(settings, **changes)  # type: ignore[type-var]


def as_plain(settings: Any) -> dict[str, Any]:
    """Settings that are None are left out, since TOML has no such value."""
    return dataclasses.asdict(settings, dict_factory=lambda pairs: {key: v for key, v in pairs if v is not None})


def flattened(values: Mapping[str, Any], section: str = "") -> dict[str, Any]:
    """Nested tables as one, with keys such as `optimizer.learning_rate`."""
    flat = {}
    for key, value in values.items():
        flat.update(flattened(value, f"{section}{key}.") if isinstance(value, Mapping) else {section + key: value})
    return flat


def _suggestion(name: str, settings: Any) -> str:
    known = flattened(dataclasses.asdict(settings))
    tables = [field.name for field in dataclasses.fields(settings)]
    by_last_part = {key.rpartition(".")[2]: key for key in (*known, *tables)}
    close = difflib.get_close_matches(name, by_last_part, n=1)
    return f"did you mean `{by_last_part[close[0]]}`?" if close else f"the settings are {', '.join(tables)}."


def _checked(value: Any, hint: Any, key: str) -> Any:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return None if value is None and type(None) in arguments else _checked(value, arguments[0], key)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_checked(item, arguments[0], key) for item in items)
    if origin is typing.Literal:
        for choice in arguments:
            if str(value).casefold() == choice.casefold():
                return choice
        raise InputError(f"`{key}` is {value!r}; choose from {', '.join(arguments)}.")
    if hint in (int, float) and type(value) in (int, float) and math.isfinite(value) and hint(value) == value:
        return hint(value)
    if hint in (bool, str) and type(value) is hint:
        return value
    raise InputError(f"`{key}` is {value!r}; it must be {_KINDS[hint]}.")
