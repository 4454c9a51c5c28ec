"""The files in a folder, as a person sees them."""

import os
from collections.abc import Iterator
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.files import PathLike, natural_key

_CLUTTER = ("__MACOSX", "@eaDir")


def list_files(folder: PathLike) -> list[Path]:
    """Every file in a folder and below it, in natural order, but for hidden ones and what archivers leave behind."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder}: is not a folder; check the path.")
    names = sorted(_walk(os.fspath(folder), frozenset()), key=lambda name: (natural_key(name), name))
    return [Path(name) for name in names]


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Follows links, since data sets are often put together from them, but not round a loop."""
    real = os.path.realpath(folder)
    if real in above:
        return
    with os.scandir(folder) as scan:
        entries = [entry for entry in scan if not entry.name.startswith(".") and entry.name not in _CLUTTER]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry.path, above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield entry.path
