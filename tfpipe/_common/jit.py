"""How the hot loops are compiled: once for an install, and free of the GIL."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable)


def compiled(function: _Function) -> _Function:
    return cast(_Function, _jit(function, nogil=True))


def compiled_brief(function: _Function) -> _Function:
    """For work that is over sooner than another thread would hand the GIL back."""
    return cast(_Function, _jit(function, nogil=False))


def _jit(function: Callable, nogil: bool) -> Any:
    options: dict[str, Any] = {"nogil": nogil, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return numba.njit(**options)(function)
