"""File handling that every part shares: paths, listings, and writes that appear whole."""

import contextlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from tfpipe._common.bucket_client import SCHEMES, downloaded
from tfpipe._common.bucket_lease import is_held_by_this_thread, leased
from tfpipe._common.bucket_path import BucketPath
from tfpipe.errors import InputError

PathLike = str | os.PathLike[str]

# `Path` turns the two slashes of a URL into one.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):(/.*)", re.DOTALL)
_CLUTTER = ("__MACOSX", "@eaDir")


def natural_key(name: PathLike) -> list[str | int]:
    """Sorts `img_2` before `img_10`."""
    parts = re.split(r"(\d+)", os.fspath(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def as_path(path: PathLike) -> Path:
    """What the user named, where that may be in a bucket: a `BucketPath` for a URL, and else the local path."""
    url = _URL.match(os.fspath(path))
    if not url:
        return local_path(path)
    scheme, place = url[1].lower(), url[2].lstrip("/")
    if scheme == "file":
        return Path("/", place)
    if scheme not in SCHEMES or not place:
        forms = ", ".join(f"{name}://BUCKET/FOLDER" for name in SCHEMES)
        raise InputError(f"{path}: is a URL that tfpipe cannot open; give a local path, or one of {forms}.")
    return BucketPath(f"{scheme}://{place}")


def local_path(path: PathLike) -> Path:
    """A place to write at, with `~` expanded. A `~name` that is no user's stays a name, as in the shell."""
    if _URL.match(os.fspath(path)):
        raise InputError(f"{path}: is a URL, and this is written only to local paths; write it, then copy it there.")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def output_path(path: PathLike) -> Path:
    """For code that others write through. It writes in a bucket only for a caller that has chosen to, by `as_path`."""
    return path if isinstance(path, BucketPath) else local_path(path)


def real_path(path: PathLike) -> Path:
    """As `Path.resolve`, but a loop of links is left for its first use to raise an `OSError` that names it."""
    return path if isinstance(path, BucketPath) else Path(os.path.realpath(path))


def is_taken(path: Path) -> bool:
    """Whether anything has this name, even a link that leads nowhere."""
    return path.exists() if isinstance(path, BucketPath) else os.path.lexists(path)


def read_part(path: Path, start: int, size: int) -> bytes:
    """As much of this range as the file has."""
    if isinstance(path, BucketPath):
        return b"".join(path.pieces(start, size))
    with path.open("rb") as file:
        file.seek(start)
        return file.read(max(0, min(size, path.stat().st_size - start)))


def local_copy(path: Path) -> contextlib.AbstractContextManager[Path]:
    """For a library that opens a file by name: the file itself, or a temporary download of one in a bucket."""
    return downloaded(str(path)) if isinstance(path, BucketPath) else contextlib.nullcontext(path)


@contextlib.contextmanager
def locked(lock_file: Path, refusal: str | None = None) -> Iterator[None]:
    """If another job holds the lock, it raises `refusal`, or without one waits. It nests, and outlives no job."""
    with contextlib.ExitStack() as stack:
        if isinstance(lock_file, BucketPath):
            if not is_held_by_this_thread(str(lock_file)):
                stack.enter_context(leased(str(lock_file), refusal))
        else:
            import filelock  # It loads asyncio, which every command would wait for.

            try:
                stack.enter_context(filelock.FileLock(lock_file, is_singleton=True).acquire(blocking=not refusal))
            except filelock.Timeout:
                raise InputError(refusal) from None
        yield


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
    """A hidden, local path to write a file or a new folder at. It becomes `target` only if the block ends well.

    It replaces whatever is there. Where that could be the user's, write through `tfpipe._common.output_folder`.
    """
    target = output_path(target)
    if isinstance(target, BucketPath):
        with tempfile.TemporaryDirectory(prefix="tfpipe-") as folder, naming_errors(folder):
            yield Path(folder, target.name)
            target.upload(Path(folder, target.name))
        return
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
    if isinstance(folder, BucketPath):
        folder.discard()
    else:
        shutil.rmtree(folder.replace(folder.with_name(f".{folder.name}.old.partial")))
