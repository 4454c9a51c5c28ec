"""Files to boxes and maps to boxes, each with its F on the same images."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tfpipe
from tools.benchmarks import image_inputs as images
from tools.benchmarks.harness import Call, Job, Table

_TIMED_PIXELS, SCORED_PIXELS, ALL_PIXELS = 5e6, 4e7, 1e12
_SMALL = {"model": "east-small"}
_PUBLIC_SETS = (*(f"validation/{name}" for name in ("forms", "signs", "curved", "web")), "sroie/test", "icdar2015/test")


def _samples(folder: Path, pixels: float = SCORED_PIXELS) -> list:
    """As many as have about this many pixels together."""
    from tfpipe.sources.images import image_size

    samples = tfpipe.read_labels(folder)
    return samples[: max(1, round(pixels / np.prod(image_size(samples[0].image))))]


def _job(find: Callable[[Any], Any], inputs: Sequence, samples: Sequence = (), timed: int | None = None) -> Job:
    from tfpipe.east.quads import as_quads
    from tfpipe.east.types import Detections
    from tfpipe.tasks.east.scoreboard import Scoreboard

    boards = []
    for sample, given in zip(samples, inputs, strict=False):
        quads = as_quads(find(given))
        boards.append(Scoreboard.of_image(sample.quads, sample.ignore, Detections(quads, np.ones(len(quads))), 0))
    note = (
        "F {hmean:.3f}, coverage {coverage_hmean:.3f}".format(**Scoreboard.joined(boards).to_dict()) if boards else ""
    )
    return Job(lambda: len([find(given) for given in inputs[:timed]]), note)


def on_files(find: Callable[[Path], Any], folder: Path, scored_pixels: float) -> Job:
    paths, timed = [sample.image for sample in tfpipe.read_labels(folder)], len(_samples(folder, _TIMED_PIXELS))
    return _job(find, paths, _samples(folder, scored_pixels) if scored_pixels else (), timed)


def ours(folder: Path, scored_pixels: float = SCORED_PIXELS, options: dict[str, Any] | None = None) -> Job:
    detector = tfpipe.Detector(**options or {})
    return on_files(lambda path: detector(path).quads, folder, scored_pixels)


def rapidocr(folder: Path, scored_pixels: float = SCORED_PIXELS) -> Job:
    from rapidocr import RapidOCR

    engine = RapidOCR(params={"Global.log_level": "error"})

    def find(path: Path) -> Any:
        boxes = engine(path, use_cls=False, use_rec=False).boxes
        return [] if boxes is None else boxes

    return on_files(find, folder, scored_pixels)


def in_opencv(folder: Path, model_file: Path, scored_pixels: float, confidence: float = 0.5) -> Job:
    import cv2

    from tfpipe.inference.export.opencv import MEAN

    model = cv2.dnn.TextDetectionModel_EAST(str(model_file))
    model.setConfidenceThreshold(confidence).setNMSThreshold(0.4)
    model.setInputParams(1.0, (1280, 736), MEAN, True)
    return on_files(lambda path: model.detect(cv2.imread(str(path)))[0], folder, scored_pixels)


def _network_and_views(samples: list) -> tuple[Any, list[np.ndarray], float]:
    from tfpipe.east.scaling import padded, rounded_up, scaled
    from tfpipe.inference.model_file import find_model
    from tfpipe.inference.network import Network
    from tfpipe.sources.images import image_size, read_image

    network = Network(find_model(None))
    scale = network.description.sizing.scale_for(*image_size(samples[0].image))
    views = (scaled(read_image(sample.image), scale) for sample in samples)
    return network, [padded(view, *map(rounded_up, view.shape[:2])) for view in views], scale


def bare_network(folder: Path) -> Job:
    network, views, _ = _network_and_views(_samples(folder, _TIMED_PIXELS))
    return _job(network, views)


def _numpy_and_lanms(score: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """The paper's decoding: a box for each cell above the threshold, then locality-aware suppression in C++."""
    import lanms

    rows, columns = np.nonzero(score[..., 0] > 0.5)
    top, right, bottom, left, angle = geometry[rows, columns].T[..., None]
    along, down = np.hstack([-left, right, right, -left]), np.hstack([-top, -top, bottom, bottom])
    x = 4 * columns[:, None] + along * np.cos(angle) + down * np.sin(angle)
    y = 4 * rows[:, None] - along * np.sin(angle) + down * np.cos(angle)
    boxes = np.hstack([np.dstack([x, y]).reshape(-1, 8), score[rows, columns]]).astype(np.float32)
    return np.reshape(lanms.merge_quadrangle_n9(boxes, 0.2), (-1, 9))[:, :8]


def maps_to_boxes(folder: Path, by_lanms: bool = False) -> Job:
    samples = _samples(folder)
    network, views, scale = _network_and_views(samples)
    decode = _numpy_and_lanms if by_lanms else lambda *maps: tfpipe.decode_maps(*maps).quads
    return _job(lambda maps: decode(*maps) / scale, list(map(network, views)), samples)


def _files_to_boxes(title: str, folder: object, *more: Call) -> Table:
    rows = [
        Call("`Detector`", ours, folder),
        Call("RapidOCR's detector, which finds lines", rapidocr, folder, peer="rapidocr"),
        Call("`east-small`", ours, folder, SCORED_PIXELS, _SMALL),
        *more,
        Call("the network alone", bare_network, folder, floor=True),
    ]
    return Table(f"File to boxes, {title}", rows)


def _accuracy(name: str) -> Table:
    folder = images.public_sets / name
    peer = Call("RapidOCR's detector", rapidocr, folder, ALL_PIXELS, peer="rapidocr")
    small = Call("`east-small`", ours, folder, ALL_PIXELS, _SMALL)
    return Table(f"Accuracy, {name}", [Call("`Detector`", ours, folder, ALL_PIXELS), small, peer])


TABLES = [
    *map(_accuracy, _PUBLIC_SETS if "TFPIPE_TEST_DATA" in os.environ else ()),
    _files_to_boxes(
        "1280x720 photos",
        images.few_photos,
        Call(
            "ResNet-50 EAST in OpenCV",
            in_opencv,
            images.few_photos,
            images.opencv_models / "resnet50.onnx",
            0,
            1.1,
            peer="cv2",
        ),
        Call('`Detector(precision="float")`', ours, images.few_photos, SCORED_PIXELS, {"precision": "float"}),
        Call("`Detector(scales=1)`", ours, images.few_photos, SCORED_PIXELS, {"scales": 1}, floor=True),
    ),
    _files_to_boxes("4000x3000 photos", images.large_photos),
    _files_to_boxes("PNG scans of 2,000 words", images.scans),
    *(
        Table(
            f"Maps to boxes, {title}",
            [
                Call("`decode_maps`", maps_to_boxes, folder),
                Call("NumPy and `lanms-neo`", maps_to_boxes, folder, True, peer="lanms"),
            ],
        )
        for title, folder in {"photos": images.few_photos, "scans of 2,000 words": images.scans}.items()
    ),
]
