"""`export`: write a model in another form, load it in that form's runtime, compare, and only then put it in place."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.files import PathLike, as_path, naming_errors, real_path
from tfpipe._common.output_folder import check_output, read_content, write_output
from tfpipe.east.scaling import padded, rounded_up
from tfpipe.east.types import SIZE_MULTIPLE, Image
from tfpipe.errors import InputError, TfpipeError
from tfpipe.inference.export.boxes import with_boxes
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner
from tfpipe.inference.model_file import find_model, origin_of
from tfpipe.inference.network import Network, Session
from tfpipe.inference.onnx_graph import read_weights, with_checksum

FORMATS = ("savedmodel", "onnx", "opencv", "tflite")
# Two sizes, neither the one that a graph declares, so that a size baked in by a converter shows.
_PROBE_SIZES = ((384, 256), (288, 416))
_MAX_SIDE_PX = 4096
_FLOAT_TOLERANCE, _BOX_TOLERANCE, _INT8_TOLERANCE = 1e-3, 0.05, 0.25


def export(
    model: PathLike | None,
    format: str,
    out: PathLike,
    *,
    boxes: bool = False,
    int8_photos: PathLike | None = None,
    size: tuple[int, int] | None = None,
    legacy_names: bool = False,
    box_threshold: float | None = None,
) -> dict[str, Any]:
    """`boxes` (onnx, savedmodel) gives a graph from an image of any size to `quads` and `scores`, in place of maps.
    `int8_photos` (onnx) is a folder of typical images to calibrate on. `size` (tflite) fixes the input's width and
    height. `legacy_names` (opencv) names the outputs as `frozen_east_text_detection.pb` does. `box_threshold` (onnx, or
    with `boxes`) replaces the model's own. Only an earlier export at `out` is replaced."""
    format, out = format.lower(), as_path(out)
    if format not in FORMATS:
        raise InputError(f"there is no export format {format!r}; choose from {', '.join(FORMATS)}.")
    for option, is_given, formats in (
        ("--boxes", boxes, ("onnx", "savedmodel")),
        ("--int8", int8_photos is not None, ("onnx",)),
        ("--size", size is not None, ("tflite",)),
        ("--legacy-names", legacy_names, ("opencv",)),
        ("--threshold without --boxes", box_threshold is not None and not boxes, ("onnx",)),
    ):
        if is_given and format not in formats:
            raise InputError(f"{option} goes with --format {' or '.join(formats)}, not {format}.")
    if size is not None:
        _check_size(*size)
    check_output(out)
    path = find_model(model, "float")
    if real_path(out) == real_path(path):
        raise InputError(f"{out}: is the model that is being exported; give another --out.")
    description, weights = read_weights(path)
    if box_threshold is not None:
        description = replace(description, decoding=replace(description.decoding, box_threshold=box_threshold))
    source = FloatModel(path, description, weights)
    calibration = None
    if int8_photos is not None:
        from tfpipe.inference.export.int8 import calibration_images

        calibration = calibration_images(int8_photos, description.sizing)
    with tempfile.TemporaryDirectory() as folder, naming_errors(folder):
        staged, images = Path(folder, "export"), calibration or _probes([size] if size else _PROBE_SIZES)
        if boxes:
            difference = _box_difference(*_write_boxes(source, format, staged, calibration), images, source)
        else:
            difference = _map_difference(*_write_maps(source, format, staged, calibration, size, legacy_names), images)
        if not difference <= (_INT8_TOLERANCE if calibration else _BOX_TOLERANCE if boxes else _FLOAT_TOLERANCE):
            raise TfpipeError(f"the {format} export differs from {path} by {difference:.2%}, so it was not kept.")
        files = staged.rglob("*") if staged.is_dir() else [staged]
        written = sum(file.stat().st_size for file in files if file.is_file())
        write_output(out, read_content(staged))
    return {"format": format, "path": out, "bytes": written, "difference": difference}


def _check_size(width: int, height: int) -> None:
    if not all(0 < side <= _MAX_SIDE_PX and side % SIZE_MULTIPLE == 0 for side in (width, height)):
        nearest = "x".join(str(rounded_up(min(max(side, 1), _MAX_SIDE_PX))) for side in (width, height))
        raise InputError(
            f"the size is {width}x{height}; each side must be a multiple of {SIZE_MULTIPLE}, at most {_MAX_SIDE_PX}, "
            f"such as {nearest}."
        )


def _write_maps(
    source: FloatModel,
    format: str,
    path: Path,
    calibration: Sequence[Image] | None,
    size: tuple[int, int] | None,
    legacy_names: bool,
) -> tuple[Runner, Runner]:
    """What the export should do, and the export in its own runtime. Libraries that take seconds are imported late."""
    network = Network(source.path)
    if format == "onnx":
        _write_onnx(source, path, calibration, boxes=False)
        return network, Network(path)
    if format == "opencv":
        from tfpipe.inference.export import opencv

        opencv.write(source, path, legacy_names)
        return opencv.reference(network, source.description.decoding), opencv.load(path)
    from tfpipe.inference.export import savedmodel

    if format == "tflite":
        savedmodel.write_litert(source, path, size)
        return network, savedmodel.load_litert(path)
    savedmodel.write(source, path)
    return network, savedmodel.load(path)


def _write_boxes(
    source: FloatModel, format: str, path: Path, calibration: Sequence[Image] | None
) -> tuple[Runner, Runner]:
    """As `_write_maps`."""
    expected = _box_runner(with_boxes(source.onnx_model(), source.description).SerializeToString())
    if format == "onnx":
        _write_onnx(source, path, calibration, boxes=True)
        return expected, _box_runner(path.read_bytes())
    from tfpipe.inference.export import savedmodel

    savedmodel.write_with_boxes(source, path)
    return expected, savedmodel.load_with_boxes(path)


def _write_onnx(source: FloatModel, path: Path, calibration: Sequence[Image] | None, boxes: bool) -> None:
    if calibration:
        from tfpipe.inference.export.int8 import quantised

        model = quantised(source, calibration)
    else:
        model = source.onnx_model()
    path.write_bytes(with_checksum(with_boxes(model, source.description) if boxes else model, origin_of(source.path)))


def _box_runner(content: bytes) -> Runner:
    session = Session(content, "the export")

    def run(image: Image) -> Outputs:
        quads, scores = session.runtime.run(["quads", "scores"], {"images": image[None]})
        return quads, scores

    return run


def _probes(sizes: Sequence[tuple[int, int]]) -> list[Image]:
    from tfpipe.sources.images import read_image
    from tfpipe.sources.synthetic import Scenes

    scenes = Scenes()
    return [
        padded(read_image(scenes[number].image)[:height, :width], height, width)
        for number, (width, height) in enumerate(sizes)
    ]


def _map_difference(reference: Runner, exported: Runner, images: Sequence[Image]) -> float:
    """The larger relative error of the score and of the geometry, the latter weighted by the score."""
    errors, sizes = np.zeros(2), np.zeros(2)
    for image in images:
        expected, found = reference(image), exported(image)
        if [array.shape for array in expected] != [array.shape for array in found]:
            return np.inf
        for number, weight in enumerate((1, expected[0])):
            errors[number] += np.sum(np.abs(expected[number] - found[number]) * weight)
            sizes[number] += np.sum(np.abs(expected[number]) * weight)
    return float(np.max(errors / np.maximum(sizes, 1)))


def _box_difference(reference: Runner, exported: Runner, images: Sequence[Image], source: FloatModel) -> float:
    """The share of boxes that only one of the two finds. Each counts by how far it clears the threshold, since rounding
    may tip one that barely does."""
    from tfpipe.east.metric import same_boxes

    alone = total = 0.0
    for image in images:
        (expected, expected_scores), (found, found_scores) = reference(image), exported(image)
        for scores, matched in zip((expected_scores, found_scores), same_boxes(expected, found), strict=True):
            margins = scores - source.description.decoding.box_threshold
            alone += float(np.delete(margins, matched).sum())
            total += float(margins.sum())
    return alone / max(total, 1)
