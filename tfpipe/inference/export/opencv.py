"""ONNX for OpenCV's `dnn`, in place of `frozen_east_text_detection.pb`."""

from pathlib import Path

import cv2
import numpy as np
import onnx

from tfpipe.east.types import STRIDE, Image
from tfpipe.errors import InputError
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner
from tfpipe.inference.onnx_graph import GraphWriter

MEAN = (123.68, 116.78, 103.94)
"""What OpenCV's EAST examples take from each RGB pixel."""

# `TextDetectionModel_EAST` wants the geometry first, and OpenCV 4 sorts outputs by name.
_NAMES = {"geometry": "geometry", "score": "score"}
_LEGACY_NAMES = {"geometry": "feature_fusion/concat_3", "score": "feature_fusion/Conv_7/Sigmoid"}
# OpenCV 4 loads only a fixed input size, and then runs any other too.
_DECLARED_PX = 320


def write(source: FloatModel, path: Path, legacy_names: bool = False) -> None:
    if source.description.geometry != "RBOX":
        raise InputError(f"{source.path}: predicts QUAD geometry, and OpenCV decodes only RBOX.")
    writer = GraphWriter(np.float32)
    pixels = writer.node("Add", ["images", writer.constant("mean", np.reshape(MEAN, (1, 3, 1, 1)))], "pixels")
    with source.keras_model() as model:
        maps, outputs = writer.network(model, pixels), []
    for key, name in (_LEGACY_NAMES if legacy_names else _NAMES).items():
        writer.node("Identity", [maps[key]], name)
        outputs.append(_planes(name, model.output[key].shape[-1], _DECLARED_PX // STRIDE))
    path.write_bytes(writer.finish([_planes("images", 3, _DECLARED_PX)], outputs).SerializeToString())


def load(path: Path) -> Runner:
    net = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
    names = _NAMES if "score" in net.getUnconnectedOutLayersNames() else _LEGACY_NAMES

    def run(image: Image) -> Outputs:
        net.setInput(cv2.dnn.blobFromImage(image, mean=MEAN))
        score, geometry = net.forward([names["score"], names["geometry"]])
        return np.moveaxis(score[0], 0, -1), np.moveaxis(geometry[0], 0, -1)

    return run


def _planes(name: str, channels: int, side: int) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, side, side])
