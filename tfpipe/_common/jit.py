"""How the hot loops are compiled: once for an install, and free of the GIL."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numba

_ROOT = Path(__file__).parents[1]


def compiled[Function: Callable](function: Function) -> Function:
    return _jit(function, nogil=True)


def compiled_brief[Function: Callable](function: Function) -> Function:
    """Keeps the GIL: for work that takes less time than getting the GIL back would."""
    return _jit(function, nogil=False)


def _jit[Function: Callable](function: Function, nogil: bool) -> Function:
    # Compiled code holds copies of the functions and constants that it uses, but Numba notices an edit only in the
    # function's own file. It names its cache files after `__qualname__`, so the digest goes there.
    top, _, below = (function.__module__ or "").partition(".")
    if top == "tfpipe":
        function.__qualname__ += "_" + _source_digest(_ROOT / below.partition(".")[0])
    jit = functools.partial(numba.njit, nogil=nogil, error_model="numpy")
    try:
        return cast(Function, jit(cache=True)(function))
    except RuntimeError:  # Neither the install nor the user's cache folder can be written.
        return cast(Function, jit()(function))


@functools.cache
def _source_digest(package: Path) -> str:
    """Of one package, such as `records`, so that an edit elsewhere compiles nothing again."""
    digest = hashlib.sha256()
    for file in [Path(__file__), *sorted(package.rglob("[!.]*.py"))]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
