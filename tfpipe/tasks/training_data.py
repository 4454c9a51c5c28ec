"""What the user names as data, opened as training and validation records."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfpipe._common.files import PathLike, as_path, locked
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import list_checkpoints
from tfpipe.records import Records, find_splits
from tfpipe.splits import FOR_TRAINING, FOR_VALIDATION, choose_split, find_split, hold_out
from tfpipe.tasks.generate import DataRequest, generate, is_current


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
    for path in paths:
        if not as_path(path).exists():
            raise InputError(f"{path}: no such file or folder.")
        splits = find_splits(path)
        tasks.add(Records(next(iter(splits.values()))).metadata.get("task") if splits else DataRequest.dataset)
    named, own_records = ", ".join(map(str, paths)), "For records of your own, use `tfpipe.estimator`."
    if None in tasks:
        raise InputError(
            f"{named}: the records were not all made by `tfpipe gen-data`. If they hold labelled images, run "
            f"`tfpipe gen-data` on them first. {own_records}"
        )
    if len(tasks) > 1:
        raise InputError(f"{named}: the records are for different tasks. {own_records}")
    return str(tasks.pop())


def open_training_data(
    task: str, data: Mapping[PathLike, float], val: PathLike | None, model_dir: Path, label_options: Mapping[str, Any]
) -> TrainingData:
    """Labelled images are written as shards in `model_dir`, read with `label_options`. A test split is never used.

    Without `val`, the first data set's validation split is taken, or else the last tenth of its records.
    """
    opened = [_splits(as_path(path), model_dir, f"data-{number}", label_options) for number, path in enumerate(data, 1)]
    training = [Records(choose_split(splits, FOR_TRAINING, path)) for splits, path in zip(opened, data, strict=True)]
    if val is not None:
        validation = Records(choose_split(_splits(as_path(val), model_dir, "val", label_options), FOR_VALIDATION, val))
    elif name := find_split(opened[0], FOR_VALIDATION, next(iter(data))):
        validation = Records(opened[0][name])
    else:
        kept, held_out = hold_out(len(training[0]), training[0].metadata.get("crops") or 1)
        training[0], validation = training[0][kept], training[0][held_out]
    return TrainingData(task, dict(zip(training, data.values(), strict=True)), validation)


def _splits(path: Path, model_dir: Path, name: str, label_options: Mapping[str, Any]) -> dict[str, Path]:
    if splits := find_splits(path):
        return splits
    request, shards = DataRequest(path, **label_options), model_dir / "shards" / name
    # Of several workers, the first to come writes the shards and the others wait for it.
    with locked(model_dir / ".shards.lock"):
        if not is_current(request, shards):
            if shards.exists() and list_checkpoints(model_dir):
                raise _other_images(path, shards)
            generate(request, shards, delete=True)
    return find_splits(shards)


def _other_images(path: Path, shards: Path) -> InputError:
    records = [Records(folder) for folder in find_splits(shards).values()]
    before = f"{sum(map(len, records))} images from {records[0].metadata['source']}" if records else "other images"
    return InputError(
        f"{path}: its images, labels or options differ from those that the run began with ({before}). "
        f"Give {shards} as the data to resume with those, or use another model folder."
    )


def _described(records: Records) -> str:
    return f"{len(records)} records with fingerprint {records.fingerprint}"
