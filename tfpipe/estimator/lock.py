"""One job per model folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from tfpipe.errors import InputError
from tfpipe.estimator.workers import is_chief
from tfpipe.files import PathLike


@contextlib.contextmanager
def lock_model_dir(model_dir: PathLike) -> Iterator[None]:
    """Holds the folder, on the chief, which alone writes there. It nests, and a killed job's lock dies with it."""
    if not is_chief():
        yield
        return
    Path(model_dir).mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(Path(model_dir).resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{model_dir}: another job is training here. Wait for it, or use another folder.") from None
    try:
        yield
    finally:
        lock.release()
