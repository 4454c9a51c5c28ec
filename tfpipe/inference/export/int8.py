"""ONNX with 8-bit weights and activations, calibrated on the user's photos."""

import importlib
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx

from tfpipe._common.files import PathLike, local_copy
from tfpipe.east.scaling import Sizing, padded, rounded_up, scaled
from tfpipe.east.types import Image
from tfpipe.errors import InputError
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.export import rewrites
from tfpipe.inference.export.float_model import FloatModel
from tfpipe.inference.onnx_graph import describe
from tfpipe.networks.backbones.table import BACKBONES
from tfpipe.sources.images import find_images, read_image

_quantization = importlib.import_module(f"{onnxruntime.__name__}.quantization")
_CALIBRATION_IMAGES = 16
_CALIBRATION_PX = 768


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


def rewritten(source: FloatModel, target: Path) -> onnx.ModelProto:
    """The float model as the quantiser takes it, saved at `target`."""
    with local_copy(source.path) as file:
        _quantization.quant_pre_process(file, target, skip_symbolic_shape=True)
    model = onnx.load(target)
    if BACKBONES[source.description.backbone].has_resnet_stem:
        rewrites.rewrite_stem(model)
    rewrites.fold_merges(model)
    rewrites.rewrite_enlargements(model)
    rewrites.join_heads(model)
    describe(model, source.description)
    onnx.save(model, target)
    return model


def quantised(source: FloatModel, images: Sequence[Image]) -> onnx.ModelProto:
    batches = ({"images": image[None]} for image in images)
    # The stem's input is in bytes already, so the quantiser is given its scale and does not calibrate one.
    overrides = {"pixels": [rewrites.PIXEL_LEVELS]} if BACKBONES[source.description.backbone].has_resnet_stem else {}
    with tempfile.TemporaryDirectory() as folder:
        folded, result = Path(folder, "folded.onnx"), Path(folder, "quantised.onnx")
        rewritten(source, folded)
        _quantization.quantize_static(
            folded,
            result,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Gather", "Reshape", "Transpose"],
            # The heads are a sliver of the work, and an exponential magnifies every rounding.
            nodes_to_exclude=[rewrites.HEAD],
            per_channel=True,
            # Processors without VNNI overflow on full-range weights.
            reduce_range=True,
            activation_type=_quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )
        return onnx.load(result)
