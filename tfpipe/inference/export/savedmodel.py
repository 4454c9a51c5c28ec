"""A SavedModel with one signature, for TensorFlow and TensorFlow Serving, and the LiteRT file that is made from one."""

import functools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfpipe.east.types import Image
from tfpipe.estimator.exporters import write_saved_model
from tfpipe.frameworks import keras, native_stderr_held, tf
from tfpipe.inference.export.boxes import box_graph
from tfpipe.inference.export.float_model import FloatModel, Outputs, Runner
from tfpipe.inference.onnx_graph import FROM_PLANES, TO_PLANES

_SIGNATURE = "serving_default"


def write(source: FloatModel, path: Path) -> None:
    with source.keras_model() as model:
        write_saved_model(model, path)


def load(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))

    def run(image: Image) -> Outputs:
        # Twice, because oneDNN can be hundreds of times slower on a batch of one.
        maps = loaded.signatures[_SIGNATURE](images=np.stack([image, image]))
        return maps["score"].numpy()[0], maps["geometry"].numpy()[0]

    return run


def write_with_boxes(source: FloatModel, path: Path) -> None:
    with source.keras_model() as model:
        for layer in model.layers:
            if isinstance(layer, keras.layers.Conv2D):
                layer.convolution_op = functools.partial(_convolution_without_onednn, layer)
        _write_function(model, functools.partial(_run_graph, box_graph(source.description), model), None, None, path)


def load_with_boxes(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))

    def run(image: Image) -> Outputs:
        boxes = loaded.signatures[_SIGNATURE](images=image[None])
        return boxes["quads"].numpy(), boxes["scores"].numpy()

    return run


def write_litert(source: FloatModel, path: Path, size: tuple[int, int] | None) -> None:
    """In float32, for one image of this (width, height), or without it for any batch of any size."""
    with tempfile.TemporaryDirectory() as folder, native_stderr_held(), source.keras_model() as model:
        if size:
            _write_function(model, model, size[1], size[0], Path(folder))
        else:
            write_saved_model(model, Path(folder))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(folder, signature_keys=[_SIGNATURE]).convert())


def load_litert(path: Path) -> Runner:
    with warnings.catch_warnings(action="ignore"), native_stderr_held():
        runner = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()

    def run(image: Image) -> Outputs:
        with native_stderr_held():
            maps = runner(images=image[None])
        return maps["score"][0], maps["geometry"][0]

    return run


def _write_function(model: keras.Model, function: Callable, height: int | None, width: int | None, path: Path) -> None:
    """A SavedModel of a function of one image, which uses the model's weights."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    images = tf.TensorSpec([1, height, width, 3], tf.uint8, "images")
    archive.add_endpoint(_SIGNATURE, lambda images: function(images), [images])
    archive.write_out(str(path), verbose=False)


def _convolution_without_onednn(layer: keras.layers.Conv2D, features: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Without AVX-512, oneDNN takes minutes over a batch of one. It replaces `Conv2D`, but not the general `Conv`."""
    steps = {"strides": [1, *layer.strides, 1], "dilations": [1, *layer.dilation_rate, 1]}
    return tf.raw_ops.Conv(input=features, filter=kernel, padding=layer.padding.upper(), groups=layer.groups, **steps)


def _run_graph(graph: onnx.ModelProto, model: keras.Model, images: tf.Tensor) -> dict[str, tf.Tensor]:
    """Does in TensorFlow what the nodes of `box_graph` say."""

    def network(view: tf.Tensor) -> tf.Tensor:
        maps = model(view)
        return tf.concat([maps["score"], maps["geometry"]], 3)

    operators = _OPERATORS | {"Network": network}
    values: dict[str, Any] = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.graph.initializer}
    values |= {"images": images, "": None}
    for node in graph.graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        values[node.output[-1]] = operators[node.op_type](*(values[name] for name in node.input), **attributes)
    return {output.name: values[output.name] for output in graph.graph.output}


def _max_pool(planes: tf.Tensor, kernel_shape: list[int], pads: list[int]) -> tf.Tensor:
    return tf.transpose(tf.nn.max_pool2d(tf.transpose(planes, FROM_PLANES), kernel_shape, 1, "SAME"), TO_PLANES)


def _suppression(bounds: tf.Tensor, scores: tf.Tensor, most: np.ndarray, iou: np.ndarray) -> tf.Tensor:
    kept = tf.image.non_max_suppression(bounds[0], scores[0, 0], int(most[0]), float(iou[0]))
    return tf.pad(kept[:, None], [[0, 0], [2, 0]])


# Each operator only as far as `box_graph` uses it. Every export is compared with that graph in ONNX Runtime.
_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": tf.add,
    "Cast": lambda x, to: tf.cast(x, helper.tensor_dtype_to_np_dtype(to)),
    "Ceil": tf.math.ceil,
    "Concat": lambda *parts, axis: tf.concat(parts, axis),
    "Cos": tf.cos,
    "CumSum": lambda x, axis: tf.cumsum(x, axis),
    "Div": tf.truediv,
    "Floor": tf.floor,
    "Gather": tf.gather,
    "Greater": tf.greater,
    "Identity": tf.identity,
    "Less": tf.less,
    "Log": tf.math.log,
    "MatMul": tf.matmul,
    "Max": tf.maximum,
    "MaxPool": _max_pool,
    "Min": tf.minimum,
    "Mul": tf.multiply,
    "NonMaxSuppression": _suppression,
    "NonZero": lambda x: tf.transpose(tf.where(x)),
    "Pad": lambda x, pads, value: tf.pad(x, tf.transpose(tf.reshape(pads, [2, 4])), constant_values=value),
    "ReduceMax": lambda x, axes: tf.reduce_max(x, axes, keepdims=True),
    "ReduceMin": lambda x, axes: tf.reduce_min(x, axes, keepdims=True),
    "ReduceSum": lambda x, axes: tf.reduce_sum(x, axes, keepdims=True),
    "Relu": tf.nn.relu,
    "Reshape": tf.reshape,
    "Resize": lambda x, _roi, _scales, sizes, mode: tf.image.resize(x, tf.cast(sizes[1:3], tf.int32)),
    "Round": tf.round,
    "Shape": lambda x: tf.shape(x, tf.int64),
    "Sigmoid": tf.sigmoid,
    "Sin": tf.sin,
    "Slice": lambda x, start, end, _axes: x[:, start[1] : end[1], start[0] : end[0]],
    "Softmax": tf.nn.softmax,
    "Sqrt": tf.sqrt,
    "Squeeze": lambda x, axes: tf.squeeze(x, axes.tolist()),
    "Sub": tf.subtract,
    "TopK": lambda x, count: tf.math.top_k(x, tf.cast(count[0], tf.int32)).indices,
    "Transpose": tf.transpose,
}
