"""ONNX for OpenCV's `dnn`, in place of `frozen_east_text_detection.pb`.

OpenCV's decoder takes the box and the score of each cell as they are, and only suppresses overlaps. So this graph does
the rest beforehand: it averages each cell with its neighbours, and lowers the score of all but a word's best cells.
"""

from pathlib import Path

import cv2
import numpy as np
import onnx
from numpy.typing import ArrayLike

from tfpipe.east.decode import WEIGHT_PER_LOGIT, Decoding, logit
from tfpipe.east.types import STRIDE, Image
from tfpipe.errors import InputError
from tfpipe.inference.export.expressions import EPSILON, Graph, Value
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner
from tfpipe.inference.network import Network, Session

MEAN = (123.68, 116.78, 103.94)
"""What OpenCV's EAST examples take from each RGB pixel."""

# `TextDetectionModel_EAST` wants the geometry first, and OpenCV 4 sorts outputs by name.
_NAMES = {"geometry": "geometry", "score": "score"}
_LEGACY_NAMES = {"geometry": "feature_fusion/concat_3", "score": "feature_fusion/Conv_7/Sigmoid"}
_CHANNELS = {"geometry": 5, "score": 1}
# OpenCV 4 loads only a fixed input size, and then runs any other too.
_DECLARED_PX = 320

_AVERAGED_CELLS, _RIVAL_CELLS = (3, 5), (3, 9)
"""Rows and columns. More rows would reach into the next line of small print."""
_WEIGHT_IF_OFF_CENTRE, _RANK_IF_OFF_CENTRE = -4, -8
"""Logits for a cell on the edge of its own box. Cells in the middle see the word best."""
_DOUBT_IF_BEATEN = 20
"""The logits that a cell loses for each by which a rival outranks it."""
_LARGEST = 1e18


def write(source: FloatModel, path: Path, legacy_names: bool = False) -> None:
    if source.description.geometry != "RBOX":
        raise InputError(f"{source.path}: predicts QUAD geometry, and OpenCV decodes only RBOX.")
    op = Graph()
    with source.keras_model() as model:
        maps = op.network(model, (Value(op, "images") + np.reshape(MEAN, (1, 3, 1, 1))).name)
    names = _LEGACY_NAMES if legacy_names else _NAMES
    _add_outputs(op, maps, source.description.decoding, names)
    declared = [_planes(name, _CHANNELS[key], _DECLARED_PX // STRIDE) for key, name in names.items()]
    path.write_bytes(op.finish([_planes("images", 3, _DECLARED_PX)], declared).SerializeToString())


def load(path: Path) -> Runner:
    net = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
    names = _NAMES if "score" in net.getUnconnectedOutLayersNames() else _LEGACY_NAMES

    def run(image: Image) -> Outputs:
        net.setInput(cv2.dnn.blobFromImage(image, mean=MEAN))
        score, geometry = net.forward([names["score"], names["geometry"]])
        return np.moveaxis(score[0], 0, -1), np.moveaxis(geometry[0], 0, -1)

    return run


def reference(network: Network, decoding: Decoding) -> Runner:
    """What the export should give: the model file's maps, averaged and thinned in ONNX Runtime."""
    op, inputs = Graph(), {key: f"plain_{key}" for key in _CHANNELS}
    _add_outputs(op, inputs, decoding, _NAMES)
    declared = ([_planes(name, _CHANNELS[key], None) for key, name in names.items()] for names in (inputs, _NAMES))
    session = Session(op.finish(*declared).SerializeToString(), "the opencv export")

    def run(image: Image) -> Outputs:
        score, geometry = (np.moveaxis(array, -1, 0)[None] for array in network(image))
        given = {inputs["score"]: score, inputs["geometry"]: geometry}
        score, geometry = session.runtime.run(["score", "geometry"], given)
        return np.moveaxis(score[0], 0, -1), np.moveaxis(geometry[0], 0, -1)

    return run


def _add_outputs(op: Graph, maps: dict[str, str], decoding: Decoding, names: dict[str, str]) -> None:
    # Convolutions stand for slices and sums throughout: OpenCV 4 fixes the shapes of most other operators on loading.
    def convolved(planes: Value, kernel: ArrayLike, **options: object) -> Value:
        kernel = np.asarray(kernel, np.float32)
        window = kernel.shape[2:]
        # OpenCV 5 pads channels to a block, and a division leaves NaN there, which would spoil the sums.
        planes = op.Clip(planes, -_LARGEST, _LARGEST)
        return op.Conv(planes, kernel, kernel_shape=window, pads=[side // 2 for side in window] * 2, **options)

    def mixed(planes: Value, matrix: ArrayLike) -> Value:
        return convolved(planes, np.asarray(matrix)[..., None, None])

    def off_centre(geometry: Value) -> Value:
        opposites = np.array([[1, 0, -1, 0, 0], [0, 1, 0, -1, 0]])
        shares = mixed(geometry, opposites) / (mixed(geometry, abs(opposites)) + EPSILON)
        return mixed(shares * shares, [[1, 1]])

    logits, geometry = Value(op, maps["score"]).logit(), Value(op, maps["geometry"])
    weights = op.Exp(logits * WEIGHT_PER_LOGIT + off_centre(geometry) * _WEIGHT_IF_OFF_CENTRE)
    window = np.ones((1, 1, *_AVERAGED_CELLS))
    total = convolved(weights, window)
    logits = convolved(logits * weights, window) / total
    geometry = convolved(geometry * weights, window.repeat(5, axis=0), group=5) / total

    # The mean distances hold at the weights' centroid, and are moved from there to the cell.
    rows, columns = ((places - places.mean()) * STRIDE for places in np.indices(_AVERAGED_CELLS))
    x, y = (convolved(weights, window * offsets) / total for offsets in (columns, rows))
    angle = mixed(geometry, [[0, 0, 0, 0, 1]])
    cos, sin = op.Cos(angle), op.Sin(angle)
    shift = op.Concat(x * cos - y * sin, x * sin + y * cos, axis=1)
    geometry += mixed(shift, [[0, -1], [1, 0], [0, 1], [-1, 0], [0, 0]])

    rank = logits + off_centre(geometry) * _RANK_IF_OFF_CENTRE
    best = op.MaxPool(rank, kernel_shape=_RIVAL_CELLS, pads=[side // 2 for side in _RIVAL_CELLS] * 2)
    # The model's own threshold becomes 0.5, which is what OpenCV's examples pass.
    logits = logits - (best - rank) * _DOUBT_IF_BEATEN - logit(decoding.box_threshold)
    op.node("Identity", [geometry.name], names["geometry"])
    op.node("Sigmoid", [logits.name], names["score"])


def _planes(name: str, channels: int, side: int | None) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, channels, side, side])
