"""The exports that give boxes, each in its own runtime alone, beside `Detector`."""

import os
from pathlib import Path

import numpy as np

import tfpipe
from tools.benchmarks import image_inputs as images
from tools.benchmarks.detection import ALL_PIXELS, SCORED_PIXELS, in_opencv, on_files, ours
from tools.benchmarks.harness import Call, Job, Table
from tools.benchmarks.workspace import Workspace, made_once


@made_once
def box_exports(folder: Path, workspace: Workspace) -> None:
    tfpipe.export(None, "onnx", folder / "float.onnx", boxes=True)
    tfpipe.export(None, "onnx", folder / "int8.onnx", boxes=True, int8_photos=workspace.path(images.few_photos))


def in_onnx_runtime(folder: Path, model_file: Path, scored_pixels: float) -> Job:
    import PIL.Image

    from tfpipe.frameworks import onnxruntime

    session = onnxruntime.InferenceSession(model_file)

    def find(path: Path) -> np.ndarray:
        return session.run(["quads"], {"images": np.asarray(PIL.Image.open(path).convert("RGB"))[None]})[0]

    return on_files(find, folder, scored_pixels)


def _table(title: str, folder: object, scored_pixels: float) -> Table:
    opencv_file = images.opencv_models / "bundled.onnx"
    rows = [
        Call("`Detector`", ours, folder, scored_pixels),
        Call("`--boxes` in ONNX Runtime", in_onnx_runtime, folder, box_exports / "float.onnx", scored_pixels),
        Call("`--boxes --int8` in ONNX Runtime", in_onnx_runtime, folder, box_exports / "int8.onnx", scored_pixels),
        Call("`opencv` at confidence 0.5 and suppression 0.4", in_opencv, folder, opencv_file, scored_pixels),
    ]
    return Table(f"Exports, {title}", rows)


TABLES = [_table("1280x720 photos", images.few_photos, SCORED_PIXELS)]
if "TFPIPE_TEST_DATA" in os.environ:
    TABLES.append(_table("ICDAR 2015 test", images.public_sets / "icdar2015/test", ALL_PIXELS))
