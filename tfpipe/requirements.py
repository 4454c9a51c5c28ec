"""What a setting must be, with one wording for all."""

import math
import numbers
import operator
from typing import Any, get_args

from tfpipe.errors import InputError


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


def require_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a `Literal`."""
    require(name, value, value in get_args(choices), "one of " + ", ".join(get_args(choices)))
