"""File handling that every part shares."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def natural_key(name: PathLike) -> list[str | int]:
    """Sorts `img_2` before `img_10`."""
    parts = re.split(r"(\d+)", os.fspath(name).casefold())
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


@contextlib.contextmanager
def atomic_path(target: PathLike) -> Iterator[Path]:
    """A hidden path to write a file or a new folder at. It becomes `target` only if the block ends well."""
    target = Path(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    staged = target.with_name(f".{target.stem}.{uuid.uuid4().hex[:8]}.partial{target.suffix}")
    try:
        yield staged
        staged.replace(target)
    finally:
        if staged.is_dir():
            shutil.rmtree(staged)
        else:
            staged.unlink(missing_ok=True)


def write_whole(target: PathLike, content: bytes) -> None:
    with atomic_path(target) as staged:
        staged.write_bytes(content)
