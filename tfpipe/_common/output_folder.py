"""The one rule of what tfpipe may replace: a file that it wrote, that nobody has changed since, inside its folder.

A folder that it writes in has a hidden ledger with each file's name and SHA-256. The ledger is only ever appended to,
and before the file appears, so threads and processes can share a folder and a killed job leaves no file unlisted.
"""

import collections
import contextlib
import hashlib
import json
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfpipe._common.bucket_path import BucketPath
from tfpipe._common.files import PathLike, atomic_path, is_taken, naming_errors, output_path, real_path, write_whole
from tfpipe.errors import InputError

LEDGER = ".tfpipe-written"
# What a file manager leaves in a folder that was only looked at.
_VIEWERS_FILES = (".DS_Store", "Thumbs.db", ".directory")

Content = bytes | Mapping[str, bytes]
"""A file's bytes, or a folder's files by their relative names. Such a folder is kept or replaced as a whole."""


class NotOursError(InputError):
    """Something is in the way that tfpipe may not replace."""


def inside(folder: Path, name: PathLike) -> Path:
    """`folder / name`, unless a link or `..` leads it out of the folder. The folder itself may be a link."""
    path = folder / name
    if not real_path(path).is_relative_to(real_path(folder)):
        raise NotOursError(
            f"{path}: leads out of {folder}, to {real_path(path)}, where tfpipe changes nothing; remove the link, or "
            "write somewhere else."
        )
    return path


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_content(path: Path) -> Content:
    if not path.is_dir():
        return path.read_bytes()
    return {name: file.read_bytes() for name, file in _files_in(path).items()}


class OutputFolder:
    """Files by their names relative to `path`, which is made at the first write. Threads may share one."""

    def __init__(self, path: PathLike) -> None:
        self.path = output_path(path)
        if is_taken(self.path) and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file, or a link that leads nowhere; name a folder to write in.")
        self._lock = threading.Lock()
        self._sources: dict[str, dict[str, Any]] = collections.defaultdict(dict)  # By name, then by digest.
        with contextlib.suppress(FileNotFoundError):
            for line in inside(self.path, LEDGER).read_bytes().split(b"\n"):
                with contextlib.suppress(ValueError, LookupError, TypeError):  # A line that a full disk cut short.
                    entry = json.loads(line)
                    self._sources[entry["name"]][entry["sha256"]] = entry["source"]

    def has_written(self, name: str) -> bool:
        return name in self._sources

    def owns(self, name: str) -> bool:
        """Whether the file is there, as tfpipe wrote it."""
        return self.has_written(name) and self._digest(name) in self._sources[name]

    def source_of(self, name: str) -> Any:
        """The `source` that a file was last written with, even if it has been edited since."""
        return next(reversed(self._sources.get(name, {}).values()), None)

    def check(self, name: str, content: Content | None = None) -> None:
        """Raises unless writing there would lose nothing. So a file that holds `content` already is no obstacle."""
        path = inside(self.path, name)
        if not is_taken(path) or self.owns(name):
            return
        if content is not None and self._digest(name) == _content_digest(content):
            return
        finding = (
            "has been changed since tfpipe wrote it"
            if self.has_written(name)
            else "exists, and tfpipe has no record of writing it"
        )
        raise NotOursError(f"{path}: {finding}, so it is kept; move or remove it, or write somewhere else.")

    def write(self, name: str, content: Content, source: Any = None) -> None:
        """`source` is any JSON value that says what the file was made from."""
        self.check(name, content)
        self._record(name, _content_digest(content), source)
        if isinstance(content, bytes):
            if (self.path / name).is_dir():
                _remove(self.path / name)
            write_whole(self.path / name, content)
            return
        with atomic_path(self.path / name) as staged:
            staged.mkdir()
            for part, part_content in content.items():
                (staged / part).parent.mkdir(parents=True, exist_ok=True)
                (staged / part).write_bytes(part_content)
            _remove(self.path / name)

    def adopt(self, name: str) -> None:
        """Counts the file, if there is one, as tfpipe's own. For a caller that can tell so by other means."""
        if digest := self._digest(name):
            self._record(name, digest, None)

    def remove(self, name: str) -> None:
        """Removes an earlier result, if there is one."""
        self.check(name)
        _remove(self.path / name)

    def _digest(self, name: str) -> str | None:
        path = inside(self.path, name)
        if path.is_symlink():
            return None
        if path.is_dir():
            return _folder_digest({part: self._digest(f"{name}/{part}") for part in _files_in(path)})
        return file_digest(path) if path.is_file() else None

    def _record(self, name: str, digest: str, source: Any) -> None:
        with self._lock:
            if next(reversed(self._sources[name].items()), None) == (digest, source):
                return
            self.path.mkdir(parents=True, exist_ok=True)
            with naming_errors(self.path / name), inside(self.path, LEDGER).open("a") as ledger:
                ledger.write("\n" + json.dumps({"name": name, "sha256": digest, "source": source}))
            self._sources[name].pop(digest, None)
            self._sources[name][digest] = source


def check_output(target: PathLike) -> None:
    """For one file that the user named. Call it before the work that makes the content."""
    path = output_path(target)
    OutputFolder(path.parent).check(path.name)


def write_output(target: PathLike, content: Content) -> None:
    path = output_path(target)
    OutputFolder(path.parent).write(path.name, content)


def _files_in(folder: Path) -> dict[str, Path]:
    files = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {file.relative_to(folder).as_posix(): file for file in files if file.name not in _VIEWERS_FILES}


def _content_digest(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    return _folder_digest({name: _content_digest(part) for name, part in content.items()})


def _folder_digest(digests: Mapping[str, str | None]) -> str:
    return _content_digest(json.dumps(digests, sort_keys=True).encode())


def _remove(path: Path) -> None:
    if not path.is_dir():
        path.unlink(missing_ok=True)
    elif isinstance(path, BucketPath):
        path.discard()
    else:
        # Hidden first, so that a kill leaves no half of it to pass for an edit.
        with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=path.parent) as hidden:
            path.rename(Path(hidden, "old"))
