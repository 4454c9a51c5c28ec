"""Taking a model folder for a run: one job at a time, and only if nothing of the user's is in the way."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from tfpipe._common.bucket_path import BucketPath
from tfpipe._common.files import PathLike, as_path, locked, real_path
from tfpipe._common.output_folder import OutputFolder, inside
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.exporters import exports_of_other_runs
from tfpipe.estimator.metrics_log import CURVES_FILE, MetricsLog
from tfpipe.estimator.workers import is_chief

_LOCK_FILE = ".lock"


@contextlib.contextmanager
def lock_model_dir(model_dir: PathLike) -> Iterator[None]:
    """Holds the folder, on the chief, which alone writes there. It nests, and a killed job's lock dies with it."""
    if not is_chief():
        yield
        return
    folder = real_path(as_path(model_dir))
    if folder.is_file():
        raise InputError(f"{model_dir} is a file; a run needs a folder.")
    is_new = not isinstance(folder, BucketPath) and not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder / _LOCK_FILE, f"{model_dir}: another job is training here. Wait for it, or use another folder."):
        try:
            yield
        finally:
            if is_new and all(path.name.endswith(_LOCK_FILE) for path in folder.glob("*")):
                shutil.rmtree(folder, ignore_errors=True)


def claim_model_dir(model_dir: Path, state: State | None) -> None:
    """Refuses where the run, which resumes from `state`, would replace what is not its own or take it for its own."""
    for name in ("checkpoints", "export", "tensorboard"):
        inside(model_dir, name)
    if others := exports_of_other_runs(model_dir, state):
        finding = "of another run than the checkpoints" if state else "of an earlier run whose checkpoints are gone"
        raise InputError(
            f"{others[0]}: is an export {finding}. Put that run's checkpoints back to resume it, or move "
            f"{model_dir / 'export'} away, or use another model folder."
        )
    MetricsLog(model_dir).check()
    folder = OutputFolder(model_dir)
    # A run that began in checkpoint format 1 kept no list of its files, so its curves are taken for its own.
    if state and state.run_id is None and folder.source_of(CURVES_FILE) is None:
        folder.adopt(CURVES_FILE)
    folder.check(CURVES_FILE)


def remove_leftovers(model_dir: Path) -> None:
    """Removes what a killed job was in the middle of. Only the holder of the folder's lock may call it."""
    if isinstance(model_dir, BucketPath):
        for exports in model_dir.glob("export/*/"):
            exports.discard_unfinished()
        return
    for path in [*model_dir.glob("checkpoints/.*.partial*"), *model_dir.glob("export/*/.*.partial")]:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
