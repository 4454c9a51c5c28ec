"""The files in a folder, as a person sees them."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import PathLike, natural_key

_CLUTTER = ("__MACOSX", "@eaDir")


def list_files(folder: PathLike) -> list[Path]:
    """Every file in a folder and below it, in natural order, but for hidden ones and what archivers leave behind."""
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"{folder}: is not a folder; check the path.")
    names = sorted(_walk(os.fspath(folder), frozenset()), key=lambda name: (natural_key(name), name))
    return [Path(name) for name in names]


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, since data sets are often put together from them, but not round a loop."""
    real = os.path.realpath(folder)
    if real in above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    except OSError as error:
        raise InputError(f"{folder}: cannot be opened ({error.strerror}); allow it, or move it away.") from None
    for entry in entries:
        # `DirEntry.is_dir` raises for a link that leads to itself.
        if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112
            yield from _walk(entry.path, above | {real})
        elif entry.is_symlink() or entry.is_file():
            yield entry.path
