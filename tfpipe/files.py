"""File handling that every part shares."""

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

    It replaces whatever is there. Where that could be the user's, write through `tfpipe.output_folder`.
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
