"""ONNX with 8-bit weights and activations, calibrated on the user's photos."""

import importlib
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper

from tfpipe._common.files import PathLike, local_copy
from tfpipe.east.scaling import PADDING_LEVEL, Sizing, padded, rounded_up, scaled
from tfpipe.east.types import FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.export.float_model import FloatModel
from tfpipe.inference.onnx_graph import FROM_PLANES, TO_PLANES, GraphWriter, describe
from tfpipe.networks.backbones.table import BACKBONES
from tfpipe.sources.images import find_images, read_image

_quantization = importlib.import_module(f"{onnxruntime.__name__}.quantization")
_CALIBRATION_IMAGES = 16
_CALIBRATION_PX = 768
# The heads are a sliver of the work, and an exponential magnifies every rounding.
_KEPT_IN_FLOAT = "head"
# The stem's input is in bytes already, so the quantiser is given its scale and does not calibrate one.
_LEVELS: dict[str, np.ndarray] = {"scale": np.array(1, np.float32), "zero_point": np.array(PADDING_LEVEL, np.uint8)}


def calibration_images(folder: PathLike, sizing: Sizing) -> list[Image]:
    """The middles of photos spread over a folder, at the scale that the detector will see."""
    paths = find_images(folder)
    if not paths:
        raise InputError(f"{folder}: holds no image to calibrate on.")
    images = []
    for path in paths[:: math.ceil(len(paths) / _CALIBRATION_IMAGES)]:
        image = read_image(path)
        image = scaled(image, sizing.scale_for(*image.shape[:2]))
        top, left = (max(side - _CALIBRATION_PX, 0) // 2 for side in image.shape[:2])
        image = image[top : top + _CALIBRATION_PX, left : left + _CALIBRATION_PX]
        images.append(padded(image, rounded_up(image.shape[0]), rounded_up(image.shape[1])))
    return images


def with_rewritten_stem(source: FloatModel, target: Path) -> onnx.ModelProto:
    """The float model as the quantiser takes it, saved at `target`."""
    with local_copy(source.path) as file:
        _quantization.quant_pre_process(file, target, skip_symbolic_shape=True)
    model = onnx.load(target)
    if BACKBONES[source.description.backbone].has_resnet_stem:
        rewrite_stem(model)
    describe(model, source.description)
    onnx.save(model, target)
    return model


def quantised(source: FloatModel, images: Sequence[Image]) -> onnx.ModelProto:
    batches = ({"images": image[None]} for image in images)
    overrides = {"pixels": [_LEVELS]} if BACKBONES[source.description.backbone].has_resnet_stem else {}
    with tempfile.TemporaryDirectory() as folder:
        folded, result = Path(folder, "folded.onnx"), Path(folder, "quantised.onnx")
        model = with_rewritten_stem(source, folded)
        _quantization.quantize_static(
            folded,
            result,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize", "Reshape", "Transpose"],
            nodes_to_exclude=[node.name for node in model.graph.node if _KEPT_IN_FLOAT in node.name],
            per_channel=True,
            # Processors without VNNI overflow on full-range weights.
            reduce_range=True,
            activation_type=_quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )
        return onnx.load(result)


def rewrite_stem(model: onnx.ModelProto) -> None:
    """Has the first convolution read the image's own bytes. `model` has its batch normalisations folded in.

    As trained, it follows a standardisation in float and has three input channels, where ONNX Runtime's fast kernel
    needs a multiple of four. Together those take a quarter of the network's time. Here four pixels in a row become one
    with twelve channels, which moves no byte, and the convolution makes two outputs from each.
    """
    graph = model.graph
    arrays = {tensor.name: tensor for tensor in graph.initializer}
    place = next(place for place, node in enumerate(graph.node) if node.op_type == "Conv")
    convolution, activation = graph.node[place : place + 2]
    names = *convolution.input[1:], "standardise_factor", "standardise_offset"
    kernel, bias, factor, offset = (numpy_helper.to_array(arrays[name]) for name in names)
    bias = bias + (kernel * (PADDING_LEVEL * factor + offset)).sum(axis=(1, 2, 3))

    stem = GraphWriter(np.float32)
    packed = stem.node("Reshape", ["images", stem.constant("packed_shape", [0, 0, -1, 12], np.int64)], "packed")
    levels = [stem.constant(f"level_{name}", value, value.dtype.type) for name, value in _LEVELS.items()]
    stem.node("DequantizeLinear", [stem.node("Transpose", [packed], "planes", perm=TO_PLANES), *levels], "pixels")
    weights = [stem.constant("pair_kernel", _for_pairs(kernel * factor)), stem.constant("pair_bias", np.tile(bias, 2))]
    pairs = stem.node("Conv", ["pixels", *weights], "pairs", kernel_shape=[7, 3], strides=[2, 1], pads=[3, 1, 3, 1])
    pairs = stem.node("Transpose", [stem.node("Relu", [pairs], "pairs_relu")], "pairs_last", perm=FROM_PLANES)
    cells = stem.node("Reshape", [pairs, stem.constant("cells_shape", [0, 0, -1, len(bias)], np.int64)], "cells")
    stem.node("Transpose", [cells], activation.output[0], perm=TO_PLANES)

    kept = [tensor for tensor in graph.initializer if tensor.name not in names]
    graph.CopyFrom(
        onnx.helper.make_graph(
            [*stem.nodes, *graph.node[place + 2 :]], graph.name, graph.input, graph.output, [*stem.constants, *kept]
        )
    )


def _for_pairs(kernel: FloatArray) -> FloatArray:
    """[outputs, 3, 7, 7] at stride 2 -> [2 * outputs, 12, 7, 3] over three groups of four pixels."""
    # The first output is centred on the middle group's first pixel, the second on its third.
    wide = np.concatenate([np.pad(kernel, ((0, 0), (0, 0), (0, 0), (before, 5 - before))) for before in (1, 3)])
    return wide.reshape(-1, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 7, 3)
