"""ONNX with 8-bit weights and activations, calibrated on the user's photos."""

import importlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

import onnx

from tfpipe.east.sizing import Sizing
from tfpipe.east.types import Image
from tfpipe.east.viewing import padded, rounded_up, scaled
from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.frameworks import onnxruntime
from tfpipe.inference.export.formats import FloatModel
from tfpipe.inference.export.int8_stem import QUANTISATION, rewrite_stem
from tfpipe.inference.model_file import origin_of
from tfpipe.inference.network import Network
from tfpipe.inference.onnx_graph import describe, with_checksum
from tfpipe.sources.images import find_images, read_image

_quantization = importlib.import_module(f"{onnxruntime.__name__}.quantization")
_CALIBRATION_IMAGES = 16
_CALIBRATION_PX = 768
# The heads are a sliver of the work, and an exponential magnifies every rounding.
_KEPT_IN_FLOAT = "head"


def calibration_images(folder: PathLike, sizing: Sizing) -> list[Image]:
    """The middles of photos spread over a folder, at the scale that the detector will see."""
    paths = find_images(folder)
    if not paths:
        raise InputError(f"{folder}: holds no image to calibrate on.")
    images = []
    for path in paths[:: -(-len(paths) // _CALIBRATION_IMAGES)]:
        image = read_image(path)
        image = scaled(image, sizing.scale_for(*image.shape[:2]))
        top, left = (max(side - _CALIBRATION_PX, 0) // 2 for side in image.shape[:2])
        image = image[top : top + _CALIBRATION_PX, left : left + _CALIBRATION_PX]
        images.append(padded(image, rounded_up(image.shape[0]), rounded_up(image.shape[1])))
    return images


def with_rewritten_stem(source: FloatModel, target: Path) -> onnx.ModelProto:
    """The float model as the quantiser takes it, saved at `target`."""
    _quantization.quant_pre_process(source.path, target, skip_symbolic_shape=True)
    model = onnx.load(target)
    rewrite_stem(model)
    describe(model, source.description)
    onnx.save(model, target)
    return model


def write(source: FloatModel, path: Path, images: Sequence[Image]) -> None:
    batches = ({"images": image[None]} for image in images)
    with tempfile.TemporaryDirectory() as folder:
        folded, quantised = Path(folder, "folded.onnx"), Path(folder, "quantised.onnx")
        model = with_rewritten_stem(source, folded)
        _quantization.quantize_static(
            folded,
            quantised,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool", "Resize", "Reshape", "Transpose"],
            nodes_to_exclude=[node.name for node in model.graph.node if _KEPT_IN_FLOAT in node.name],
            per_channel=True,
            # Processors without VNNI overflow on full-range weights.
            reduce_range=True,
            activation_type=_quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": QUANTISATION},
        )
        path.write_bytes(with_checksum(onnx.load(quantised), origin_of(source.path)))


load = Network
