"""Writing and removing in a model folder so that a kill or a power cut leaves nothing half done in sight."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfpipe.files import atomic_path


@contextlib.contextmanager
def durable_path(target: Path) -> Iterator[Path]:
    """`atomic_path`, with the bytes on the disk before the name is, since older copies are removed next."""
    with atomic_path(target) as staged:
        yield staged
        for path in filter(Path.is_file, [staged, *staged.rglob("*")]):
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def discard(folder: Path) -> None:
    shutil.rmtree(folder.replace(folder.with_name(f".{folder.name}.old.partial")))


def remove_leftovers(model_dir: Path) -> None:
    """Removes what a killed job was in the middle of. Only the holder of the folder's lock may call it."""
    for path in [*model_dir.glob("checkpoints/.*.partial*"), *model_dir.glob("export/*/.*.partial")]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
