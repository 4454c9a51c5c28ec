"""Files to boxes and maps to boxes, each with its F on the same images."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tfpipe
from tools.benchmarks import image_inputs as images
from tools.benchmarks.harness import Call, Job, Table

_TIMED_PIXELS, _SCORED_PIXELS = 5e6, 4e7


def _samples(folder: Path, pixels: float = _SCORED_PIXELS) -> list:
    """As many as have about this many pixels together."""
    from tfpipe.sources.images import image_size

    samples = tfpipe.read_labels(folder)
    return samples[: max(1, round(pixels / np.prod(image_size(samples[0].image))))]


def _job(find: Callable[[Any], Any], inputs: Sequence, samples: Sequence = (), timed: int | None = None) -> Job:
    from tfpipe.east.metric import match, scores_from_counts
    from tfpipe.east.quads import as_quads

    counts = collections.Counter()
    for sample, given in zip(samples, inputs, strict=False):
        counts.update(match(sample.quads, sample.ignore, as_quads(find(given))).counts())
    note = f"F {scores_from_counts(counts)['hmean']:.3f}" if samples else ""
    return Job(lambda: len([find(given) for given in inputs[:timed]]), note)


def _on_files(find: Callable[[Path], Any], folder: Path, is_scored: bool = True) -> Job:
    samples = _samples(folder)
    return _job(find, [each.image for each in samples], samples * is_scored, len(_samples(folder, _TIMED_PIXELS)))


def ours(folder: Path, precision: str | None = None) -> Job:
    detector = tfpipe.Detector(precision=precision)
    return _on_files(lambda path: detector(path).quads, folder)


def rapidocr(folder: Path) -> Job:
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR()
    return _on_files(lambda path: engine(path, use_cls=False, use_rec=False)[0] or [], folder)


def in_opencv(folder: Path, model_file: Path, is_trained: bool) -> Job:
    import cv2

    from tfpipe.inference.export.opencv import MEAN

    model = cv2.dnn.TextDetectionModel_EAST(str(model_file))
    model.setConfidenceThreshold(0.95 if is_trained else 1.1).setNMSThreshold(0.2)
    model.setInputParams(1.0, (1280, 736), MEAN, True)
    return _on_files(lambda path: model.detect(cv2.imread(str(path)))[0], folder, is_trained)


def _network_and_views(samples: list) -> tuple[Any, list[np.ndarray], float]:
    from tfpipe.east.viewing import padded, rounded_up, scaled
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
    """The paper's decoding: a box for each cell above 0.8, then locality-aware suppression in C++."""
    import lanms

    rows, columns = np.nonzero(score[..., 0] > 0.8)
    top, right, bottom, left, angle = geometry[rows, columns].T[..., None]
    along, down = np.hstack([-left, right, right, -left]), np.hstack([-top, -top, bottom, bottom])
    x = 4 * columns[:, None] + along * np.cos(angle) + down * np.sin(angle)
    y = 4 * rows[:, None] - along * np.sin(angle) + down * np.cos(angle)
    boxes = np.hstack([np.dstack([x, y]).reshape(-1, 8), score[rows, columns]]).astype(np.float32)
    return np.reshape(lanms.merge_quadrangle_n9(boxes, 0.2), (-1, 9))[:, :8]


def maps_to_boxes(folder: Path, by_lanms: bool = False) -> Job:
    """A box's mean score above 0.75 is about as strict as the paper's best cell above 0.8."""
    samples = _samples(folder)
    network, views, scale = _network_and_views(samples)
    decode = _numpy_and_lanms if by_lanms else lambda *maps: tfpipe.decode_maps(*maps, box_threshold=0.75).quads
    return _job(lambda maps: decode(*maps) / scale, list(map(network, views)), samples)


def _files_to_boxes(title: str, folder: object, *more: Call) -> Table:
    rows = [
        Call("`Detector`", ours, folder),
        Call("RapidOCR's detector, which finds lines", rapidocr, folder, peer="rapidocr_onnxruntime"),
        *more,
        Call("the network alone", bare_network, folder, floor=True),
    ]
    return Table(f"File to boxes, {title}", rows)


TABLES = [
    _files_to_boxes(
        "1280x720 photos",
        images.few_photos,
        Call(
            "ResNet-50 EAST in OpenCV",
            in_opencv,
            images.few_photos,
            images.opencv_models / "resnet50.onnx",
            False,
            peer="cv2",
        ),
        Call(
            "the `opencv` export in OpenCV", in_opencv, images.few_photos, images.opencv_models / "bundled.onnx", True
        ),
        Call('`Detector(precision="float")`', ours, images.few_photos, "float"),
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
