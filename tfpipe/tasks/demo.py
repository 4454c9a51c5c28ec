"""`tfpipe run`: the whole chain on generated data, with no input and no network."""

import functools
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfpipe import memory
from tfpipe._common.files import PathLike, local_path
from tfpipe._common.output_folder import LEDGER, OutputFolder
from tfpipe.east.quads import draw_quads
from tfpipe.errors import InputError
from tfpipe.inference.detector import Detector
from tfpipe.pipeline import read
from tfpipe.records import Records, find_splits
from tfpipe.sources.images import read_image, write_image
from tfpipe.splits import TEST, TRAIN, VAL
from tfpipe.tasks.east.dataset import east_dataset
from tfpipe.tasks.east.evaluation import evaluate
from tfpipe.tasks.east.schema import read_samples
from tfpipe.tasks.generate import DataRequest, generate, is_current
from tfpipe.tasks.training import train

_logger = logging.getLogger(__name__)
Dataset = Literal["east", "numpy"]
_REQUESTS: dict[str, dict[str, Any]] = {"east": {"count": 600, "scene_size": 320}, "numpy": {"files": 4}}
# The bundled detector is tuned to the scenes. Minutes rather than steps keep the run short on any machine.
_SETTINGS: dict[str, dict[str, Any]] = {
    "east": {"augment": False, "batch_size": 8, "evaluations": 3, "minutes": 1.5},
    "numpy": {},
}
_ITERATOR_BATCH = {"east": 8, "numpy": 256}
_PICTURE_FILE, _PICTURE_SHAPE = "detections.png", (2, 3)


def prepare_data(dataset: Dataset, out: PathLike, *, delete: bool = False, **request_options: Any) -> Path:
    """Generates `out`/`dataset`/data, unless it is there already."""
    folder = local_path(out) / dataset / "data"
    request = DataRequest(dataset=dataset, **(_REQUESTS[dataset] | request_options))
    if not delete and is_current(request, folder):
        _logger.info("reusing the data in %s", folder)
    elif not delete and find_splits(folder):
        raise InputError(
            f"{folder}: holds data made with other settings; replace it with --delete, or use another --out."
        )
    else:
        generate(request, folder, delete=delete)
    return folder


def train_and_test(dataset: Dataset, data: Path, **length: Any) -> dict[str, Any]:
    """Trains beside `data`, in a folder of that data's own, so that new data never costs an earlier model."""
    model_dir = data.parent / f"model-{Records(data / TRAIN).fingerprint[:8]}"
    settings = {key: value for key, value in _SETTINGS[dataset].items() if not (length and key == "minutes")}
    # A finished run with no ledger beside it is from before there were ledgers, and it drew the picture.
    if any(data.parent.glob("model-*/memory.png")) and not (data.parent / LEDGER).exists():
        OutputFolder(data.parent).adopt(_PICTURE_FILE)
    result = train(data, model_dir, **settings, **length)
    if dataset == "east":
        scores = evaluate(data / TEST, model_dir).to_dict()
        result["test"] = {name: scores[name] for name in ("precision", "recall", "hmean")}
        result["picture"] = _draw_detections(data / TEST, model_dir, data.parent / _PICTURE_FILE)
    else:
        result["test"] = {"accuracy": _accuracy(data / TEST, result["export"])}
    result["memory_plot"] = memory.write_report(model_dir / "memory.jsonl").picture
    return result


def iterate_readers(dataset: Dataset, data: Path, epochs: int = 8) -> "memory.Report":
    """Runs the train and val readers, built anew each epoch, and reports how memory grows."""

    def reader(split: str) -> Iterable[Any]:
        options: dict[str, Any] = {"augment": False} if dataset == "east" else {}
        make = east_dataset if dataset == "east" else read
        return make(data / split, _ITERATOR_BATCH[dataset], shuffle=split == TRAIN, **options)

    factories = {split: functools.partial(reader, split) for split in (TRAIN, VAL)}
    return memory.check_epochs(factories, epochs, data.parent / "test_iterator")


def _draw_detections(data: Path, model_dir: Path, picture: Path) -> Path:
    detector, samples, (rows, columns) = Detector(model_dir), read_samples(data), _PICTURE_SHAPE
    images = [read_image(samples[number % len(samples)].image) for number in range(rows * columns)]
    drawn = [draw_quads(image, detector(image).quads) for image in images]
    write_image(picture, np.vstack([np.hstack(drawn[row * columns : (row + 1) * columns]) for row in range(rows)]))
    return picture


def _accuracy(data: Path, saved_model: Path) -> float:
    """Of the export itself, as a server would run it."""
    from tfpipe.frameworks import tf

    model = tf.saved_model.load(str(saved_model))
    batches = read(data, _ITERATOR_BATCH["numpy"])
    hits = [model.serve(batch["features"]).numpy().argmax(axis=1) == batch["label"].numpy() for batch in batches]
    return float(np.concatenate(hits).mean())
