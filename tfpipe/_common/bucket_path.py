"""A `pathlib.Path` in a bucket, so that one piece of code serves local folders and `s3://`, `gs://` and `az://`.

A bucket has no folders, only names with slashes, and no rename. So a folder is there while it has an object, and one
that is being uploaded or removed has a marker beside it, `.NAME.partial`, which hides it.
"""

import contextlib
import errno
import fnmatch
import io
import os
import re
from collections.abc import Generator, Iterator
from pathlib import Path, PosixPath
from typing import IO, Any, Self

from tfpipe._common import bucket_client as client
from tfpipe._common.bucket_lease import leases_over

# `Path` turns the two slashes of a URL into one.
_SCHEME = re.compile(f"^({'|'.join(client.SCHEMES)}):/(?!/)")
_MARKER = re.compile(r"\.(.+)\.partial")


class BucketPath(PosixPath):
    """Made by `tfpipe._common.files.as_path`. Its methods work, but `os`, `shutil` and `open` know only local files."""

    def __str__(self) -> str:
        return _SCHEME.sub(r"\1://", super().__str__())

    @property
    def parent(self) -> Self:
        return self if self._is_bucket else super().parent

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def is_symlink(self) -> bool:
        return False

    def samefile(self, other_path: str | os.PathLike[str]) -> bool:
        return str(self) == os.fspath(other_path)

    def stat(self, **_: Any) -> client.ObjectStatus:  # type: ignore[override]
        return client.status(self._to_read())

    def exists(self, **_: Any) -> bool:
        return self.is_file() or self.is_dir()

    def is_file(self, **_: Any) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return not self._is_bucket and bool(self.stat())
        return False

    def is_dir(self, **_: Any) -> bool:
        return self._is_bucket or (client.has_objects(str(self)) and not self._marker.is_file())

    def entries(self) -> dict[str, bool]:
        """Whether each name in this folder is a folder's."""
        files, folders = client.children(str(self))
        hidden = {match[1] for name in files if (match := _MARKER.fullmatch(name))}
        return dict.fromkeys(files, False) | {name: True for name in folders if name not in hidden}

    def iterdir(self) -> Generator[Self]:
        return (self / name for name in self.entries())

    def glob(self, pattern: str, **_: Any) -> Generator[Self]:
        first, slash, rest = pattern.partition("/")
        if rest and not re.search(r"[*?\[]", first):
            yield from (self / first).glob(rest)
            return
        if first == "**":
            yield from self.glob(rest or "*")
            first, slash, rest = "*", "/", pattern
        for name, is_folder in self.entries().items():
            if fnmatch.fnmatchcase(name, first) and (is_folder or not slash):
                yield from (self / name).glob(rest) if rest else [self / name]

    def rglob(self, pattern: str, **_: Any) -> Generator[Self]:
        return self.glob(f"**/{pattern}")

    def pieces(self, start: int = 0, size: int | None = None) -> Iterator[bytes]:
        return client.stream(self._to_read(), start, size)

    def read_bytes(self) -> bytes:
        return b"".join(self.pieces())

    def write_bytes(self, data: Any) -> int:
        client.write(self._to_write(), bytes(data))
        return len(data)

    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        kind = mode.strip("bt")
        if kind not in ("r", "w", "a"):
            raise OSError(errno.ENOTSUP, f"a file in a bucket cannot be opened with mode {mode!r}", str(self))
        file = io.BytesIO(self.read_bytes()) if kind == "r" else _Upload(self, appends=kind == "a")
        return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)

    def append(self, data: bytes) -> None:
        if leases := leases_over(str(self)):
            leases[0].append(str(self), data)
        else:
            client.append(str(self), data)

    def mkdir(self, mode: int = 0, parents: bool = False, exist_ok: bool = False) -> None:
        """A folder needs no making."""

    def rmdir(self) -> None:
        """An empty folder is gone already."""

    def unlink(self, missing_ok: bool = False) -> None:
        client.delete(self._to_write())

    def copy_to(self, target: "BucketPath") -> None:
        client.copy(self._to_read(), target._to_write())

    def replace(self, target: str | os.PathLike[str]) -> Self:
        """For a file within its bucket. A kill may leave it under both names."""
        moved = type(self)(target)
        self.copy_to(moved)
        self.unlink()
        return moved

    def upload(self, source: Path) -> None:
        """A local file or folder. It appears whole, in the place of what was there."""
        if source.is_symlink():
            raise OSError(errno.ENOTSUP, "a bucket has no links", str(self))
        if not source.is_dir():
            client.write(self._to_write(), source)
            return
        files = [file.relative_to(source) for file in source.rglob("*") if file.is_file()]
        with self._hidden():
            self.clear()
            # Others know nothing of the marker: TensorFlow Serving takes a folder once its top has `saved_model.pb`.
            for is_at_top in (False, True):
                names = [name for name in files if (len(name.parts) == 1) == is_at_top]
                client.concurrently(lambda name: (self / name).upload(source / name), names)

    def discard(self) -> None:
        """Removes a folder, which goes out of sight at once."""
        with self._hidden():
            self.clear()

    def clear(self) -> None:
        """Removes a folder's objects, in no order."""
        client.concurrently(lambda name: (self / name).unlink(), client.objects_below(str(self)))

    def discard_unfinished(self) -> None:
        """Removes the folders in this one that a killed job was uploading or removing."""
        for name in self.entries():
            if match := _MARKER.fullmatch(name):
                (self / match[1]).discard()

    @property
    def _is_bucket(self) -> bool:
        return len(self.parts) == 2 and self.parts[0].endswith(":")

    @property
    def _marker(self) -> Self:
        return self.with_name(f".{self.name}.partial")

    @contextlib.contextmanager
    def _hidden(self) -> Iterator[None]:
        if self._is_bucket:
            raise OSError(errno.EPERM, "a whole bucket is never replaced; name a folder in it", str(self))
        self._marker.write_bytes(b"")
        yield
        self._marker.unlink()

    def _to_read(self) -> str:
        for lease in leases_over(str(self)):
            lease.before_read(str(self))
        return str(self)

    def _to_write(self) -> str:
        for lease in leases_over(str(self)):
            lease.before_write()
        return str(self)


class _Upload(io.BytesIO):
    """What is written goes to the bucket when the file is closed."""

    def __init__(self, path: BucketPath, appends: bool) -> None:
        super().__init__()
        self._send = path.append if appends else path.write_bytes

    def close(self) -> None:
        if not self.closed:
            content = self.getvalue()
            super().close()
            self._send(content)
