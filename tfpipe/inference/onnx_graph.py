"""A Keras EAST as an ONNX graph, and its weights back out of one.

Written layer by layer instead of traced, for three reasons: it works without TensorFlow, it takes a moment, and the
weights keep their Keras names, so that the file that detects is also the file that fine-tuning starts from.
"""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import ArrayLike, NDArray
from onnx import helper, numpy_helper

from tfpipe._common.files import write_whole
from tfpipe.east.types import STRIDE
from tfpipe.errors import InputError, TfpipeError
from tfpipe.inference.model_file import CHECKSUM_KEY, ORIGIN_KEY, ModelDescription, read_model
from tfpipe.inference.network import Network

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

TO_PLANES, FROM_PLANES = [0, 3, 1, 2], [0, 2, 3, 1]
_OPSET, _IR_VERSION = 13, 8
_ACTIVATIONS = {"sigmoid": "Sigmoid", "exponential": "Exp", "tanh": "Tanh", "relu": "Relu"}
_RESIZE_MODES = {"bilinear": "linear", "nearest": "nearest"}
# Each kind of layer that is written, and the values that its settings are limited to.
_CHANNELS_LAST = {"data_format": ["channels_last"]}
_LAYERS: dict[str, Mapping[str, list[Any]]] = {
    "Add": {},
    "Concatenate": {"axis": [-1, 3]},
    "Conv2D": {**_CHANNELS_LAST, "activation": ["linear", *_ACTIVATIONS]},
    "FusedBatchNormalization": {"axis": [-1, 3], "center": [True], "scale": [True]},
    "MaxPooling2D": {**_CHANNELS_LAST, "padding": ["valid"]},
    "ReLU": {"negative_slope": [0], "threshold": [0]},
    "Rescaling": {},
    "UpSampling2D": {**_CHANNELS_LAST, "interpolation": [*_RESIZE_MODES]},
    "ZeroPadding2D": _CHANNELS_LAST,
}
# Layers that compute the same as a standard one, by a faster way in training.
_WRITTEN_AS = {"WinogradConv2D": "Conv2D"}
_SCORE_BIAS = "score_head/bias"
_PROBE_SHAPE = (64, 96, 3)
# Room for a GPU's TensorFloat-32. On a CPU the difference is about 1e-6.
_TOLERANCE = 3e-3


class GraphWriter:
    """Collects nodes. Feature maps are [batch, channels, height, width]."""

    def __init__(self, kernel_dtype: type[np.floating]) -> None:
        self._kernel_dtype = kernel_dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        # Zero padding is folded into the layer that follows: by a padding layer's name, its input and its amounts.
        self._padded: dict[str, tuple[str, list[int]]] = {}

    def node(self, operation: str, inputs: list[str], output: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operation, inputs, [output], output, **attributes))
        return output

    def constant(self, name: str, value: ArrayLike, dtype: type[np.number] = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def network(self, model: "keras.Model", images: str) -> dict[str, str]:
        """Adds a Keras model's layers on float RGB from 0 to 255, and names its outputs."""
        names = {id(model.inputs[0]): images}

        def name_of(tensor: "keras.KerasTensor", user: str) -> str:
            if id(tensor) not in names:
                raise _unwritable(f"{user} takes the result of a bare operation, or of a layer's second call")
            return names[id(tensor)]

        for layer in model.layers[1:]:
            inputs = layer.input if isinstance(layer.input, list) else [layer.input]
            names[id(layer.output)] = self._layer(layer, [name_of(tensor, f"layer {layer.name}") for tensor in inputs])
        return {key: name_of(tensor, f"output {key}") for key, tensor in model.output.items()}

    def finish(self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, "east", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="tfpipe")

    def _layer(self, layer: "keras.Layer", inputs: list[str]) -> str:
        name, kind = layer.name, _WRITTEN_AS.get(type(layer).__name__, type(layer).__name__)
        if kind not in _LAYERS:
            raise _unwritable(f"layer {name} is a {kind}")
        for setting, allowed in _LAYERS[kind].items():
            if (value := layer.get_config()[setting]) not in allowed:
                raise _unwritable(f"layer {name} has {setting}={value!r}")
        if kind not in ("Conv2D", "MaxPooling2D") and self._padded.keys() & inputs:
            raise _unwritable(f"layer {name} is a {kind} that follows zero padding")
        match kind:
            case "ZeroPadding2D":
                (top, bottom), (left, right) = layer.padding
                self._padded[name] = inputs[0], [top, left, bottom, right]
                return name
            case "Conv2D":
                return self._convolution(layer, inputs[0])
            case "MaxPooling2D":
                return self._pooling(layer, inputs[0])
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
                options = {"mode": _RESIZE_MODES[layer.interpolation], "coordinate_transformation_mode": "half_pixel"}
                return self.node("Resize", [*inputs, "", scales], name, **options)
            case "ReLU" if layer.max_value is None:
                return self.node("Relu", inputs, name)
            case "ReLU":
                bounds = [self.constant(f"{name}_min", 0), self.constant(f"{name}_max", layer.max_value)]
                return self.node("Clip", inputs + bounds, name)
            case "Add":
                return self.node("Add" if len(inputs) == 2 else "Sum", inputs, name)
            case _:
                return self.node("Concat", inputs, name, axis=1)

    def _pooling(self, layer: "keras.Layer", features: str) -> str:
        features, pads = self._padded.get(features, (features, [0] * 4))
        # ONNX pads with minus infinity, which is the same as zero only where nothing is negative.
        if any(pads) and not any(node.name == features and node.op_type in ("Relu", "Clip") for node in self.nodes):
            raise _unwritable(f"layer {layer.name} pools zero padding that does not follow a ReLU")
        window = {"kernel_shape": layer.pool_size, "strides": layer.strides, "pads": pads}
        return self.node("MaxPool", [features], layer.name, **window)

    def _convolution(self, layer: "keras.Layer", features: str) -> str:
        features, pads = self._padded.get(features, (features, [0] * 4))
        if layer.padding == "same":
            reach = (np.array(layer.kernel_size) - 1) * layer.dilation_rate
            if reach.any() and max(layer.strides) > 1:
                raise _unwritable(f"layer {layer.name} has strides and padding='same', which depends on the size")
            pads = np.add(pads, [*(reach // 2), *(reach - reach // 2)]).tolist()
        kernel = self.constant(layer.kernel.path, layer.kernel.numpy().transpose(3, 2, 0, 1), self._kernel_dtype)
        if self._kernel_dtype != np.float32:
            kernel = self.node("Cast", [kernel], f"{layer.name}_kernel", to=onnx.TensorProto.FLOAT)
        inputs = [features, kernel] + ([self.constant(layer.bias.path, layer.bias.numpy())] if layer.use_bias else [])
        window = {"kernel_shape": layer.kernel_size, "strides": layer.strides, "dilations": layer.dilation_rate}
        output = self.node("Conv", inputs, layer.name, pads=pads, group=layer.groups, **window)
        if (activation := layer.activation.__name__) == "linear":
            return output
        return self.node(_ACTIVATIONS[activation], [output], f"{layer.name}_{activation}")


def _unwritable(finding: str) -> TfpipeError:
    return TfpipeError(f"the network cannot be written as ONNX: {finding}.")


def write_model(model: "keras.Model", description: ModelDescription, path: Path) -> None:
    """Writes the model file, once it has given the same maps as the Keras model."""
    content = with_checksum(east_onnx(model, description))
    image = np.random.default_rng(0).integers(0, 256, _PROBE_SHAPE, np.uint8)
    # Rounded as they are stored, or an untrained network would magnify the rounding into a difference.
    kernels = {weight.path: weight.numpy().astype(np.float16) for weight in model.weights if len(weight.shape) == 4}
    with _assigned(model, kernels), shifted_score(model, description.score_shift):
        # Twice, because oneDNN can be hundreds of times slower on a batch of one.
        maps = model(np.stack([image, image]))
    for key, found in zip(("score", "geometry"), Network(content, str(path))(image), strict=True):
        # On a scale that is logarithmic for large values, since an untrained network's distances reach infinity.
        ours, theirs = (np.arcsinh(np.clip(array, -1e30, 1e30)) for array in (found, np.asarray(maps[key])[0]))
        if ours.shape != theirs.shape or not np.abs(ours - theirs).mean() <= _TOLERANCE * np.abs(theirs).mean() + 1e-6:
            raise TfpipeError(f"{path}: its {key} map differs from the Keras model's, so it was not written.")
    write_whole(path, content)


def shifted_score(model: "keras.Model", score_shift: float) -> contextlib.AbstractContextManager[None]:
    """Within it, the Keras model has `score_shift` added to its score's logit."""
    biases = [weight for weight in model.weights if weight.path == _SCORE_BIAS]
    if score_shift and not biases:
        raise TfpipeError(f"{model.name} has no {_SCORE_BIAS} to shift its score by.")
    return _assigned(model, {bias.path: bias.numpy() + score_shift for bias in biases})


@contextlib.contextmanager
def _assigned(model: "keras.Model", values: Mapping[str, NDArray]) -> Iterator[None]:
    before = [(weight, weight.numpy()) for weight in model.weights if weight.path in values]
    try:
        for weight, value in before:
            weight.assign(values[weight.path].astype(value.dtype))
        yield
    finally:
        for weight, value in before:
            weight.assign(value)


def east_onnx(
    model: "keras.Model", description: ModelDescription, kernel_dtype: type[np.floating] = np.float16
) -> onnx.ModelProto:
    """The inputs and outputs of the Keras model. Kernels are stored as `kernel_dtype` and run as float32."""
    writer = GraphWriter(kernel_dtype)
    planes = writer.node("Transpose", ["images"], "planes", perm=TO_PLANES)
    with shifted_score(model, description.score_shift):
        maps = writer.network(model, writer.node("Cast", [planes], "pixels", to=onnx.TensorProto.FLOAT))
    outputs = []
    for key, name in maps.items():
        writer.node("Transpose", [name], key, perm=FROM_PLANES)
        shape = ["batch", f"height_over_{STRIDE}", f"width_over_{STRIDE}", model.output[key].shape[-1]]
        outputs.append(helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape))
    images = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, ["batch", "height", "width", 3])
    graph = writer.finish([images], outputs)
    describe(graph, description)
    return graph


def describe(graph: onnx.ModelProto, description: ModelDescription) -> None:
    helper.set_model_props(graph, _metadata(graph) | description.as_metadata())


def with_checksum(graph: onnx.ModelProto, origin: str | None = None) -> bytes:
    """A model file's content. An export gives the `origin` of the file that it was made from."""
    helper.set_model_props(graph, _metadata(graph) | ({ORIGIN_KEY: origin} if origin else {}))
    content = graph.SerializeToString()
    # Protobuf reads two messages in a row as one.
    checksum = onnx.StringStringEntryProto(key=CHECKSUM_KEY, value=hashlib.sha256(content).hexdigest())
    return bytes(content + onnx.ModelProto(metadata_props=[checksum]).SerializeToString())


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    """Without the checksum, which no change leaves true."""
    return {entry.key: entry.value for entry in graph.metadata_props if entry.key != CHECKSUM_KEY}


def read_weights(path: Path) -> tuple[ModelDescription, dict[str, NDArray[np.float32]]]:
    """A float model's description, and its arrays by `layer/variable` as they were trained: no score is shifted."""
    try:
        graph = onnx.load_model_from_string(read_model(path))
    except DecodeError:
        raise InputError(f"{path}: is not an ONNX model, or is damaged.") from None
    description = ModelDescription.from_metadata(_metadata(graph), path)
    if any(node.op_type == "QuantizeLinear" for node in graph.graph.node):
        raise InputError(f"{path}: is an INT8 model; give the float model that it was made from.")
    weights = {}
    for tensor in graph.graph.initializer:
        if "/" in tensor.name:
            array = numpy_helper.to_array(tensor).astype(np.float32)
            if not np.isfinite(array).all():
                raise InputError(f"{path}: is damaged, for {tensor.name} holds values that are not numbers.")
            if tensor.name == _SCORE_BIAS:
                array -= description.score_shift
            weights[tensor.name] = array.transpose(2, 3, 1, 0) if array.ndim == 4 else array
    return description, weights
