"""One job per model folder."""

import contextlib
import shutil
from collections.abc import Iterator

import filelock

from tfpipe.errors import InputError
from tfpipe.estimator.workers import is_chief
from tfpipe.files import PathLike, local_path, real_path

_LOCK_FILE = ".lock"


@contextlib.contextmanager
def lock_model_dir(model_dir: PathLike) -> Iterator[None]:
    """Holds the folder, on the chief, which alone writes there. It nests, and a killed job's lock dies with it."""
    if not is_chief():
        yield
        return
    folder = real_path(local_path(model_dir))
    if folder.is_file():
        raise InputError(f"{model_dir} is a file; a run needs a folder.")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK_FILE, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{model_dir}: another job is training here. Wait for it, or use another folder.") from None
    try:
        yield
    finally:
        if is_new and all(path.name.endswith(_LOCK_FILE) for path in folder.glob("*")):
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()
