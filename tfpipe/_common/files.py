"""File handling that every part shares: paths, listings, and writes that appear whole."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from tfpipe.errors import InputError

PathLike = str | os.PathLike[str]

# `Path` turns the two slashes of a URL into one.
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:/")
_CLUTTER = ("__MACOSX", "@eaDir")


def natural_key(name: PathLike) -> list[str | int]:
    """Sorts `img_2` before `img_10`."""
    parts = re.split(r"(\d+)", os.fspath(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def local_path(path: PathLike) -> Path:
    """A place to write at, with `~` expanded. A `~name` that is no user's stays a name, as in the shell."""
    _refuse_url(path)
    return Path(os.path.expanduser(path))  # noqa: PTH111


def real_path(path: PathLike) -> Path:
    """As `Path.resolve`, but a loop of links is left for its first use to raise an `OSError` that names it."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def naming_errors(path: PathLike) -> Iterator[None]:
    """The system says that the disk is full, but not which file was being written. This adds it."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = os.fspath(path)
        raise


@contextlib.contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    """A hidden path to write a file or a new folder at. It becomes `target` only if the block ends well.

    It replaces whatever is there. Where that could be the user's, write through `tfpipe._common.output_folder`.
    """
    _refuse_url(target)
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Shortened, since the target's name may already be as long as a name can be.
    staged = target.with_name(f".{target.stem[:32]}.{uuid.uuid4().hex[:8]}.partial{target.suffix[:16]}")
    try:
        with naming_errors(target):
            yield staged
        staged.replace(target)
    finally:
        if staged.is_dir() and not staged.is_symlink():
            shutil.rmtree(staged)
        else:
            staged.unlink(missing_ok=True)


def write_whole(target: PathLike, content: bytes) -> None:
    with atomic_path(target) as staged:
        staged.write_bytes(content)


def _refuse_url(path: PathLike) -> None:
    if _URL.match(os.fspath(path)):
        raise InputError(f"{path}: is a URL, and tfpipe writes only to local paths; write locally, then copy it there.")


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


@contextlib.contextmanager
def durable_path(target: Path) -> Iterator[Path]:
    """`atomic_path` that also survives a power cut: the bytes are on the disk before the rename."""
    with atomic_path(target) as staged:
        yield staged
        for path in filter(Path.is_file, [staged, *staged.rglob("*")]):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def discard(folder: Path) -> None:
    """Removes a folder, hiding it first so that a kill leaves no half of it in sight."""
    shutil.rmtree(folder.replace(folder.with_name(f".{folder.name}.old.partial")))
