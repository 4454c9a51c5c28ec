"""A Keras EAST as an ONNX graph, and its weights back out of one.

Written layer by layer instead of traced, for three reasons: it works without TensorFlow, it takes a moment, and the
weights keep their Keras names, so that the file that detects is also the file that fine-tuning starts from.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from tfpipe.east.types import STRIDE
from tfpipe.errors import InputError
from tfpipe.inference.model_file import ModelDescription

TO_PLANES, FROM_PLANES = [0, 3, 1, 2], [0, 2, 3, 1]
_OPSET, _IR_VERSION = 13, 8
_ACTIVATIONS = {"sigmoid": "Sigmoid", "exponential": "Exp", "tanh": "Tanh"}


class GraphWriter:
    """Collects nodes. Feature maps are [batch, channels, height, width]."""

    def __init__(self, kernel_dtype: type[np.floating]) -> None:
        self._kernel_dtype = kernel_dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._pending_pads: dict[str, list[int]] = {}

    def node(self, operation: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operation, inputs, [output], output, **attributes))
        return output

    def constant(self, name: str, value: ArrayLike, dtype: type[np.number] = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def network(self, model: Any, images: str) -> dict[str, str]:
        """Adds a Keras model's layers on float RGB from 0 to 255, and names its outputs."""
        names = {id(model.inputs[0]): images}
        for layer in model.layers[1:]:
            inputs = layer.input if isinstance(layer.input, list) else [layer.input]
            names[id(layer.output)] = self._layer(layer, [names[id(tensor)] for tensor in inputs])
        return {key: names[id(tensor)] for key, tensor in model.output.items()}

    def finish(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "east", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfpipe")

    def _layer(self, layer: Any, inputs: list[str]) -> str:
        name = layer.name
        match type(layer).__name__:
            case "ZeroPadding2D":
                # Folded into the layer that follows. Pooling pads with minus infinity, which after a ReLU is the same.
                self._pending_pads[inputs[0]] = [layer.padding[0][0]] * 4
                return inputs[0]
            case "Conv2D":
                return self._convolution(layer, inputs[0])
            case "MaxPooling2D":
                pads = self._pending_pads.pop(inputs[0])
                return self.node(
                    "MaxPool", inputs, name, kernel_shape=layer.pool_size, strides=layer.strides, pads=pads
                )
            case "FusedBatchNormalization":
                statistics = [self.constant(weight.path, weight.numpy()) for weight in layer.weights]
                return self.node("BatchNormalization", inputs + statistics, name, epsilon=layer.epsilon)
            case "Rescaling":
                scale = self.constant(f"{name}_factor", np.reshape(layer.scale, (1, -1, 1, 1)))
                scaled = self.node("Mul", [*inputs, scale], f"{name}_scaled")
                if not np.any(layer.offset):
                    return scaled
                offset = self.constant(f"{name}_offset", np.reshape(layer.offset, (1, -1, 1, 1)))
                return self.node("Add", [scaled, offset], name)
            case "UpSampling2D":
                scales = self.constant(f"{name}_scales", [1, 1, *layer.size])
                # Half-pixel is the default, but OpenCV 4 loads the node only where it is spelt out.
                options = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
                return self.node("Resize", [*inputs, "", scales], name, **options)
            case "ReLU":
                return self.node("Relu", inputs, name)
            case "Add":
                return self.node("Add", inputs, name)
            case "Concatenate":
                return self.node("Concat", inputs, name, axis=1)
        raise NotImplementedError(f"layer {name} is a {type(layer).__name__}, which has no ONNX form here")

    def _convolution(self, layer: Any, features: str) -> str:
        kernel = self.constant(layer.kernel.path, layer.kernel.numpy().transpose(3, 2, 0, 1), self._kernel_dtype)
        if self._kernel_dtype != np.float32:
            kernel = self.node("Cast", [kernel], f"{layer.name}_kernel", to=onnx.TensorProto.FLOAT)
        inputs = [features, kernel] + ([self.constant(layer.bias.path, layer.bias.numpy())] if layer.use_bias else [])
        pads = self._pending_pads.pop(features, [layer.kernel_size[0] // 2 if layer.padding == "same" else 0] * 4)
        output = self.node("Conv", inputs, layer.name, kernel_shape=layer.kernel_size, strides=layer.strides, pads=pads)
        if (activation := layer.activation.__name__) == "linear":
            return output
        return self.node(_ACTIVATIONS[activation], [output], f"{layer.name}_{activation}")


def east_onnx(
    model: Any, description: ModelDescription, kernel_dtype: type[np.floating] = np.float16
) -> onnx.ModelProto:
    """The inputs and outputs of the Keras model. Kernels are stored as `kernel_dtype` and run as float32."""
    writer = GraphWriter(kernel_dtype)
    planes = writer.node("Transpose", ["images"], "planes", perm=TO_PLANES)
    outputs = []
    for key, name in writer.network(model, writer.node("Cast", [planes], "pixels", to=onnx.TensorProto.FLOAT)).items():
        writer.node("Transpose", [name], key, perm=FROM_PLANES)
        shape = ["batch", f"height_over_{STRIDE}", f"width_over_{STRIDE}", model.output[key].shape[-1]]
        outputs.append(helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape))
    images = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, ["batch", "height", "width", 3])
    graph = writer.finish([images], outputs)
    describe(graph, description)
    return graph


def describe(graph: onnx.ModelProto, description: ModelDescription) -> None:
    helper.set_model_props(graph, _metadata(graph) | description.as_metadata())


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def read_weights(path: Path) -> tuple[ModelDescription, dict[str, NDArray[np.float32]]]:
    """A float model's description, and its arrays by `layer/variable` as Keras lays them out."""
    try:
        graph = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        raise InputError(f"{path}: is not an ONNX model, or is damaged.") from None
    description = ModelDescription.from_metadata(_metadata(graph), path)
    if any(node.op_type == "QuantizeLinear" for node in graph.graph.node):
        raise InputError(f"{path}: is an INT8 model; give the float model that it was made from.")
    weights = {}
    for tensor in graph.graph.initializer:
        if "/" in tensor.name:
            array = numpy_helper.to_array(tensor).astype(np.float32)
            weights[tensor.name] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
    return description, weights
