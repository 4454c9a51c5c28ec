"""What the user names as data, opened as training and validation records."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import list_checkpoints
from tfpipe.files import PathLike
from tfpipe.records import Records
from tfpipe.tasks.generate import DataRequest, generate, is_current
from tfpipe.tasks.stored_splits import find_split, pick_split, stored_splits

_logger = logging.getLogger(__name__)
_LEAST_TO_HOLD_OUT = 5


class TrainingData(NamedTuple):
    task: str
    training: dict[Records, float]
    validation: Records

    @property
    def identity(self) -> dict[str, str]:
        parts = [f"{_described(source)} x{weight:g}" for source, weight in self.training.items()]
        return {"task": self.task, "training data": ", ".join(parts), "validation data": _described(self.validation)}


def task_of(paths: Sequence[PathLike]) -> str:
    """What the data is for, known before any of it is sharded."""
    tasks = set()
    for splits in (stored_splits(Path(path)) for path in paths):
        tasks.add(Records(next(iter(splits.values()))).metadata.get("task") if splits else DataRequest.dataset)
    if len(tasks) > 1 or None in tasks:
        finding = "were not all made by `tfpipe gen-data`" if None in tasks else "are for different tasks"
        named = ", ".join(map(str, paths))
        raise InputError(f"{named}: the records {finding}. For records of your own, use `tfpipe.estimator`.")
    return str(tasks.pop())


def open_training_data(
    task: str, data: Mapping[PathLike, float], val: PathLike | None, model_dir: Path, label_options: Mapping[str, Any]
) -> TrainingData:
    """Labelled images are written as shards in `model_dir`, read with `label_options`. A test split is never used.

    Without `val`, the first data set's validation split is taken, or else the last tenth of its records.
    """
    opened = [_splits(Path(path), model_dir, f"data-{number}", label_options) for number, path in enumerate(data, 1)]
    training = [Records(pick_split(splits, path, "train")) for splits, path in zip(opened, data, strict=True)]
    if val is not None:
        validation = Records(pick_split(_splits(Path(val), model_dir, "val", label_options), val, "val"))
    elif folder := find_split(opened[0], "val"):
        validation = Records(folder)
    else:
        training[0], validation = _hold_out(training[0])
    return TrainingData(task, dict(zip(training, data.values(), strict=True)), validation)


def _splits(path: Path, model_dir: Path, name: str, label_options: Mapping[str, Any]) -> dict[str, Path]:
    if splits := stored_splits(path):
        return splits
    request, shards = DataRequest(path, **label_options), model_dir / "shards" / name
    # Of several workers, the first to come writes the shards and the others wait for it.
    with filelock.FileLock(model_dir / ".shards.lock"):
        if not is_current(request, shards):
            if shards.exists() and list_checkpoints(model_dir):
                raise _other_images(path, shards)
            generate(request, shards, delete=True)
    return stored_splits(shards)


def _other_images(path: Path, shards: Path) -> InputError:
    records = [Records(folder) for folder in stored_splits(shards).values()]
    before = f"{sum(map(len, records))} images from {records[0].metadata['source']}" if records else "other images"
    return InputError(
        f"{path}: its images, labels or options differ from those that the run began with ({before}). "
        f"Give {shards} as the data to resume with those, or use another model folder."
    )


def _hold_out(records: Records) -> tuple[Records, Records]:
    per_image = records.metadata.get("crops") or 1
    images = len(records) // per_image
    if images < _LEAST_TO_HOLD_OUT:
        _logger.warning("too few to hold any out: validating on the training data, so the scores will flatter it")
        return records, records
    cut = (images - max(round(images / 10), 1)) * per_image
    _logger.info("no validation data: holding out the last %d of %d records", len(records) - cut, len(records))
    return records[:cut], records[cut:]


def _described(records: Records) -> str:
    return f"{len(records)} records with fingerprint {records.fingerprint}"
