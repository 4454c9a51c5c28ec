"""`tfpipe run`: the whole chain on generated data, with no input and no network."""

import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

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
_PICTURE_FILE = "detections.png"
_PICTURE_ROWS, _PICTURE_COLUMNS = 2, 3
_ROWS_A_BATCH = 256


class _Demo(NamedTuple):
    request: dict[str, Any]
    settings: dict[str, Any]
    length: dict[str, Any]
    """Unless the user gives one."""
    reader: Callable[..., Iterable[object]]
    test: Callable[[Path, Path, Path], dict[str, Any]]
    """(data, model folder, best export) -> what it adds to the result."""


def prepare_data(dataset: Dataset, out: PathLike, *, delete: bool = False, **request_options: Any) -> Path:
    """Generates `out`/`dataset`/data, unless it is there already."""
    folder = local_path(out) / dataset / "data"
    request = DataRequest(dataset=dataset, **(_DEMOS[dataset].request | request_options))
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
    # The first release kept no list of its files. Where one of its runs has finished, that run drew the picture.
    if any(data.parent.glob("model-*/memory.png")) and not (data.parent / LEDGER).exists():
        OutputFolder(data.parent).adopt(_PICTURE_FILE)
    demo = _DEMOS[dataset]
    result = train(data, model_dir, **demo.settings, **(length or demo.length))
    result |= demo.test(data, model_dir, result["export"])
    result["memory_plot"] = memory.write_report(model_dir / "memory.jsonl").picture
    return result


def iterate_readers(dataset: Dataset, data: Path, epochs: int = 8) -> "memory.Report":
    """Runs the train and val readers, built anew each epoch, and reports how memory grows."""
    reader = _DEMOS[dataset].reader
    factories = {split: functools.partial(reader, data / split, shuffle=split == TRAIN) for split in (TRAIN, VAL)}
    return memory.check_epochs(factories, epochs, data.parent / "test_iterator")


def _test_detector(data: Path, model_dir: Path, export: Path) -> dict[str, Any]:
    scores = evaluate(data / TEST, model_dir).to_dict()
    detector, samples = Detector(model_dir), read_samples(data / TEST)
    images = [read_image(samples[number % len(samples)].image) for number in range(_PICTURE_ROWS * _PICTURE_COLUMNS)]
    drawn = [draw_quads(image, detector(image).quads) for image in images]
    rows = [np.hstack(drawn[first : first + _PICTURE_COLUMNS]) for first in range(0, len(drawn), _PICTURE_COLUMNS)]
    picture = data.parent / _PICTURE_FILE
    write_image(picture, np.vstack(rows))
    return {"test": {name: scores[name] for name in ("precision", "recall", "hmean")}, "picture": picture}


def _test_classifier(data: Path, model_dir: Path, export: Path) -> dict[str, Any]:
    """The export itself, as a server would run it."""
    from tfpipe.frameworks import tf

    model = tf.saved_model.load(str(export))
    batches = read(data / TEST, _ROWS_A_BATCH)
    hits = [model.serve(batch["features"]).numpy().argmax(axis=1) == batch["label"].numpy() for batch in batches]
    return {"test": {"accuracy": float(np.concatenate(hits).mean())}}


_DEMOS = {
    "east": _Demo(
        request={"count": 600, "scene_size": 320},
        settings={"augment": False, "batch_size": 8, "evaluations": 3},
        # Minutes rather than steps keep the run short on any machine.
        length={"minutes": 1.5},
        reader=functools.partial(east_dataset, batch_size=8, augment=False),
        test=_test_detector,
    ),
    "numpy": _Demo(
        request={"files": 4},
        settings={},
        length={},
        reader=functools.partial(read, batch_size=_ROWS_A_BATCH),
        test=_test_classifier,
    ),
}
