"""Detection beside its peers, in one run: file to boxes, maps to boxes, and the time to a first result.

pip install rapidocr-onnxruntime lanms-neo
python tools/benchmarks/detection.py LABELLED_PHOTOS [--count N] [--model M]
"""

import argparse
import collections
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import tfpipe
from tfpipe.east.metric import match, scores_from_counts
from tfpipe.east.quads import as_quads
from tfpipe.east.viewing import padded, rounded_up
from tfpipe.inference.export import opencv
from tfpipe.inference.export.formats import Source, export
from tfpipe.inference.folders import detect_files
from tfpipe.inference.model_file import ModelDescription, find_model
from tfpipe.inference.network import Network
from tfpipe.sources.images import read_image
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import Scenes


def measure(name: str, find: Callable[[Any], Any], inputs: Sequence[Any], samples: Sequence[Sample] = ()) -> None:
    find(inputs[0])
    started = time.perf_counter()
    found = [find(item) for item in inputs]
    milliseconds = (time.perf_counter() - started) / len(inputs) * 1000
    counts: collections.Counter[str] = collections.Counter()
    for sample, quads in zip(samples, found, strict=False):
        counts.update(match(sample.quads, sample.ignore, as_quads(quads)).counts())
    score = f"  F {scores_from_counts(counts)['hmean']:.3f}" if samples else ""
    print(f"{name:44}{milliseconds:9.2f} ms{score}", flush=True)


def opencv_detector(path: Path, size: tuple[int, int], confidence: float) -> Callable[[Path], Any]:
    model = cv2.dnn.TextDetectionModel_EAST(str(path))
    model.setConfidenceThreshold(confidence).setNMSThreshold(0.2).setInputParams(1.0, size, opencv.MEAN, True)
    return lambda photo: model.detect(cv2.imread(str(photo)))[0]


def files_to_boxes(samples: list[Sample], model: str | None, scratch: Path) -> None:
    from rapidocr_onnxruntime import RapidOCR

    paths, detector = [sample.image for sample in samples], tfpipe.Detector(model)
    measure("Detector", lambda path: detector(path).quads, paths, samples)
    started = time.perf_counter()
    list(detect_files(detector, paths, scratch / "results"))
    print(f"{'detect, two images at a time':44}{(time.perf_counter() - started) / len(paths) * 1000:9.2f} ms")
    in_float = tfpipe.Detector(model, precision="float")
    measure("Detector, float", lambda path: in_float(path).quads, paths, samples)

    rapid = RapidOCR()
    measure(
        "RapidOCR's detector (lines)", lambda path: rapid(path, use_cls=False, use_rec=False)[0] or [], paths, samples
    )
    height, width = map(rounded_up, read_image(paths[0]).shape[:2])
    export(model, "opencv", scratch / "ours.onnx")
    measure(
        "this model in OpenCV, with its decoder",
        opencv_detector(scratch / "ours.onnx", (width, height), 0.9),
        paths,
        samples,
    )
    # Untrained, which costs the network no less. With nothing to decode it flatters the peer.
    opencv.write(Source(scratch, ModelDescription("resnet50"), {}), scratch / "resnet50.onnx")
    measure("ResNet-50 EAST in OpenCV", opencv_detector(scratch / "resnet50.onnx", (width, height), 1.1), paths[:8])


def numpy_and_lanms(score: np.ndarray, geometry: np.ndarray) -> np.ndarray:
    """The paper's decoding: a box for each cell above 0.8, then locality-aware suppression in C++."""
    import lanms

    rows, columns = np.nonzero(score[..., 0] > 0.8)
    top, right, bottom, left, angle = geometry[rows, columns].T[..., None]
    along, down = np.hstack([-left, right, right, -left]), np.hstack([-top, -top, bottom, bottom])
    x = 4 * columns[:, None] + along * np.cos(angle) + down * np.sin(angle)
    y = 4 * rows[:, None] - along * np.sin(angle) + down * np.cos(angle)
    boxes = np.hstack([np.dstack([x, y]).reshape(-1, 8), score[rows, columns]]).astype(np.float32)
    return np.reshape(lanms.merge_quadrangle_n9(boxes, 0.2), (-1, 9))[:, :8]


def maps_to_boxes(name: str, samples: list[Sample], model: str | None) -> None:
    network = Network(find_model(model))
    images = (read_image(sample.image) for sample in samples)
    maps = [network(padded(image, *map(rounded_up, image.shape[:2]))) for image in images]
    thresholds = vars(network.description.decoding)
    measure(f"decode_maps, {name}", lambda pair: tfpipe.decode_maps(*pair, **thresholds).quads, maps, samples)
    measure(f"NumPy and lanms, {name}", lambda pair: numpy_and_lanms(*pair), maps, samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    samples, model = read_labels(arguments.photos)[: arguments.count], arguments.model
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "tfpipe", "detect", "--out", scratch, *(["--model", model] if model else [])]
        run = lambda path: subprocess.run([*command, path], check=True, capture_output=True)  # noqa: E731
        measure("the whole command, on one photo", run, [sample.image for sample in samples[:3]])
        maps_to_boxes("photos", samples, model)
        scenes = Scenes(1280, seed=1)
        maps_to_boxes(
            "dense pages", sorted((scenes[n] for n in range(30)), key=lambda page: -len(page.quads))[:5], model
        )
        files_to_boxes(samples, model, Path(scratch))


if __name__ == "__main__":
    main()
