"""`export`: write a model in another form, load it in that form's runtime, compare, and only then put it in place."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe._common.files import PathLike, local_path, naming_errors
from tfpipe._common.output_folder import check_output, read_content, write_output
from tfpipe.east.types import Image
from tfpipe.errors import InputError, TfpipeError
from tfpipe.inference.export.float_model import FloatModel, Runner
from tfpipe.inference.model_file import find_model
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import read_weights

FORMATS = ("savedmodel", "onnx", "opencv", "tflite")
# Two sizes, neither the one that a graph declares, so that a size baked in by a converter shows.
_PROBE_SIZES = ((256, 384), (416, 288))
_FLOAT_TOLERANCE, _INT8_TOLERANCE = 1e-3, 0.25


def export(
    model: PathLike | None,
    format: str,
    out: PathLike,
    *,
    int8_photos: PathLike | None = None,
    legacy_names: bool = False,
    box_threshold: float | None = None,
) -> dict[str, Any]:
    """`int8_photos` (onnx) is a folder of typical images to calibrate on. `legacy_names` (opencv) names the outputs as
    `frozen_east_text_detection.pb` does. `box_threshold` (onnx) replaces the model's own. Only an earlier export at
    `out` is replaced."""
    format, out = format.lower(), local_path(out)
    if format not in FORMATS:
        raise InputError(f"there is no export format {format!r}; choose from {', '.join(FORMATS)}.")
    if ((int8_photos, box_threshold) != (None, None) and format != "onnx") or (legacy_names and format != "opencv"):
        raise InputError("--int8 and --threshold go with --format onnx, and --legacy-names with --format opencv.")
    check_output(out)
    path = find_model(model, "float")
    if out.exists() and out.samefile(path):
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
        staged = Path(folder, "export")
        exported = _write_and_load(source, format, staged, calibration, legacy_names)
        difference = _difference(Network(path), exported, calibration or _probes())
        if not difference <= (_FLOAT_TOLERANCE if int8_photos is None else _INT8_TOLERANCE):
            raise TfpipeError(f"the {format} export differs from {path} by {difference:.2%}, so it was not kept.")
        write_output(out, read_content(staged))
    size = sum(file.stat().st_size for file in (out.rglob("*") if out.is_dir() else [out]) if file.is_file())
    return {"format": format, "path": out, "bytes": size, "difference": difference}


def _write_and_load(
    source: FloatModel, format: str, path: Path, calibration: Sequence[Image] | None, legacy_names: bool
) -> Runner:
    """Each format's libraries are imported only here, since some take many seconds."""
    if format == "savedmodel":
        from tfpipe.inference.export import savedmodel

        savedmodel.write(source, path)
        return savedmodel.load(path)
    if format == "tflite":
        from tfpipe.inference.export import tflite

        tflite.write(source, path)
        return tflite.load(path)
    if format == "opencv":
        from tfpipe.inference.export import opencv

        opencv.write(source, path, legacy_names)
        return opencv.load(path)
    if calibration:
        from tfpipe.inference.export import int8

        int8.write(source, path, calibration)
    else:
        source.write_onnx(path)
    return Network(path)


def _probes() -> list[Image]:
    from tfpipe.sources.images import read_image
    from tfpipe.sources.synthetic import Scenes

    scenes = Scenes()
    return [
        read_image(scenes[number].image)[:height, :width].copy() for number, (height, width) in enumerate(_PROBE_SIZES)
    ]


def _difference(reference: Network, exported: Runner, images: Sequence[Image]) -> float:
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
