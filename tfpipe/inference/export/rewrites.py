"""Changes to a model's graph that keep its maps and let ONNX Runtime stay in its fast 8-bit kernels.

The model has been through ONNX Runtime's own preparation, which folds each batch normalisation that follows a
convolution into it.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from tfpipe.east.scaling import PADDING_LEVEL
from tfpipe.east.types import FloatArray
from tfpipe.inference.export.expressions import Graph, Value
from tfpipe.inference.onnx_graph import FROM_PLANES, TO_PLANES, GraphWriter

PIXEL_LEVELS: dict[str, np.ndarray] = {
    "scale": np.array(1, np.float32),
    "zero_point": np.array(PADDING_LEVEL, np.uint8),
}
"""How the rewritten stem reads the image's bytes."""
HEAD = "head"
"""The convolution that gives all the maps."""


def rewrite_stem(model: onnx.ModelProto) -> None:
    """Has the first convolution read the image's own bytes.

    As trained, it follows a standardisation in float and has three input channels, where ONNX Runtime's fast kernel
    needs a multiple of four. Together those take a quarter of the network's time. Here four pixels in a row become one
    with twelve channels, which moves no byte, and the convolution makes two outputs from each.
    """
    graph = model.graph
    place = next(place for place, node in enumerate(graph.node) if node.op_type == "Conv")
    convolution, activation = graph.node[place : place + 2]
    names = *convolution.input[1:], "standardise_factor", "standardise_offset"
    kernel, bias, factor, offset = _arrays(graph, names)
    bias = bias + (kernel * (PADDING_LEVEL * factor + offset)).sum(axis=(1, 2, 3))

    stem = GraphWriter(np.float32)
    packed = stem.node("Reshape", ["images", stem.constant("packed_shape", [0, 0, -1, 12], np.int64)], "packed")
    levels = [stem.constant(f"level_{name}", value, value.dtype.type) for name, value in PIXEL_LEVELS.items()]
    stem.node("DequantizeLinear", [stem.node("Transpose", [packed], "planes", perm=TO_PLANES), *levels], "pixels")
    weights = [stem.constant("pair_kernel", _for_pairs(kernel * factor)), stem.constant("pair_bias", np.tile(bias, 2))]
    pairs = stem.node("Conv", ["pixels", *weights], "pairs", kernel_shape=[7, 3], strides=[2, 1], pads=[3, 1, 3, 1])
    pairs = stem.node("Transpose", [stem.node("Relu", [pairs], "pairs_relu")], "pairs_last", perm=FROM_PLANES)
    cells = stem.node("Reshape", [pairs, stem.constant("cells_shape", [0, 0, -1, len(bias)], np.int64)], "cells")
    stem.node("Transpose", [cells], activation.output[0], perm=TO_PLANES)
    _replace(graph, graph.node[: place + 2], stem)


def _for_pairs(kernel: FloatArray) -> FloatArray:
    """[outputs, 3, 7, 7] at stride 2 -> [2 * outputs, 12, 7, 3] over three groups of four pixels."""
    # The first output is centred on the middle group's first pixel, the second on its third.
    wide = np.concatenate([np.pad(kernel, ((0, 0), (0, 0), (0, 0), (before, 5 - before))) for before in (1, 3)])
    return wide.reshape(-1, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 7, 3)


def fold_merges(model: onnx.ModelProto) -> None:
    """Moves the batch normalisation of each sum of two stages into the convolutions that give its terms."""
    graph = model.graph
    for name in _merges(graph):
        nodes = {node.name: node for node in graph.node}
        coarse, finer, total, norm = (nodes[f"{name}_{part}"] for part in ("coarse", "finer", "add", "add_bn"))
        gamma, beta, mean, variance = _arrays(graph, norm.input[1:])
        factor = gamma / np.sqrt(variance + onnx.helper.get_node_attr_value(norm, "epsilon"))
        merge = GraphWriter(np.float32)
        for convolution in (coarse, finer):
            kernel = _arrays(graph, convolution.input[1:])[0] * factor.reshape(-1, 1, 1, 1)
            convolution.input[1] = merge.constant(f"{convolution.name}_folded", kernel)
        finer.input.append(merge.constant(f"{finer.name}_bias", beta - mean * factor))
        total.output[0] = norm.output[0]
        _replace(graph, [norm], merge)


def join_heads(model: onnx.ModelProto) -> None:
    """One convolution for all the heads, so that their input is turned to floats once and not for each."""
    graph = model.graph
    features = next(node.input[0] for node in graph.node if node.name == "score_head")
    heads = [node for node in graph.node if features in node.input]
    kernels, biases = zip(*(_arrays(graph, head.input[1:]) for head in heads), strict=True)
    joined = GraphWriter(np.float32)
    kernel = joined.constant(f"{HEAD}_kernel", np.concatenate(kernels))
    bias = joined.constant(f"{HEAD}_bias", np.concatenate(biases))
    maps = joined.node("Conv", [features, kernel, bias], HEAD, kernel_shape=[1, 1])
    widths = joined.constant(f"{HEAD}_widths", [len(each) for each in biases], np.int64)
    outputs = [head.output[0] for head in heads]
    joined.nodes.append(onnx.helper.make_node("Split", [maps, widths], outputs, f"{HEAD}_split", axis=1))
    _replace(graph, heads, joined)


def rewrite_enlargements(model: onnx.ModelProto) -> None:
    """Doubles bilinearly by repeating each cell and then blurring, since `Resize` has no vectorised kernel."""
    graph = model.graph
    for merge in _merges(graph):
        nodes, name = {node.name: node for node in graph.node}, f"{merge}_enlarge"
        channels = len(_arrays(graph, nodes[f"{merge}_coarse"].input[1:])[0])
        op = Graph(f"{name}.")
        cells = op.Transpose(Value(op, nodes[name].input[0]), perm=FROM_PLANES)
        shape = op.Shape(cells)
        for axis in (2, 1):
            cells = cells.take(_repeated_cells(op, shape.take(axis, 0)), axis)
        planes = op.Transpose(cells, perm=TO_PLANES)
        blur = op.constant(f"{name}_blur", np.tile(np.outer([1, 2, 1], [1, 2, 1]) / 16, (channels, 1, 1, 1)))
        op.node("Conv", [planes.name, blur], nodes[name].output[0], kernel_shape=[3, 3], group=channels)
        _replace(graph, [nodes[name]], op)


def _repeated_cells(op: Graph, count: Value) -> Value:
    """For an axis of n cells: 0, 0, 0, 1, 1, ..., n - 1, n - 1, n - 1. The blur takes one off each end."""
    return op.Pad(op.Div(op.Range(0, op.Mul(count, 2), 1), 2), [1, 1], mode="edge")


def _merges(graph: onnx.GraphProto) -> list[str]:
    """The names that the layers of each of EAST's merges start with."""
    return [found[1] for node in graph.node if (found := re.fullmatch(r"(merge\d)_add", node.name))]


def _arrays(graph: onnx.GraphProto, names: Iterable[str]) -> list[np.ndarray]:
    constants = {tensor.name: tensor for tensor in graph.initializer}
    return [numpy_helper.to_array(constants[name]) for name in names]


def _replace(graph: onnx.GraphProto, old: Sequence[onnx.NodeProto], new: GraphWriter) -> None:
    """The new nodes go where the first old one was. Constants that nothing reads any more are dropped."""
    names = {node.name for node in old}
    nodes = [node for node in graph.node if node.name not in names]
    place = [node.name for node in graph.node].index(old[0].name)
    nodes[place:place] = new.nodes
    read = {name for node in nodes for name in node.input}
    constants = [tensor for tensor in (*new.constants, *graph.initializer) if tensor.name in read]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))
