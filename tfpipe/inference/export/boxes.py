"""An image to its boxes in tensor operations alone: the one graph behind every `--boxes` export.

It is a simpler `Detector`. The whole image is seen at a few scales. At each, every peak of the score proposes its box,
and the cells inside that box vote on its corners and its score. Of boxes that overlap, the stronger stays.

Tensors are [corner, x or y, vote, box], with size 1 on an axis that does not apply. The long axis comes last, since
runtimes broadcast slowly over a short one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from tfpipe.east.decode import WEIGHT_PER_LOGIT, logit
from tfpipe.east.scaling import DOUBT_IF_LARGE, DOUBT_IF_SMALL, LARGE_IMAGE_PX, PADDING_LEVEL, Sizing
from tfpipe.east.types import GEOMETRY_CHANNELS, SIZE_MULTIPLE, STRIDE
from tfpipe.inference.export.expressions import EPSILON, Graph, Value
from tfpipe.inference.model_file import ModelDescription
from tfpipe.inference.onnx_graph import TO_PLANES

_CORNER, _XY, _VOTE, _BOX = range(4)

_HALVINGS = (1, 3)
"""After these many halvings of the first view, the network looks again."""
_SURE_ENOUGH_TO_ENLARGE = 2.0
"""The logits by which a small word must clear the cell threshold to be seen again, doubled."""
_DOUBT_IF_ENLARGED = 0.35
"""In logits. Enlarged, patterns and illegible text look more like words."""
_WINDOW_MARGIN_PX, _CUT_PX, _MOST_ENLARGED_PIXELS = 20, 1.5, 9e6

_PEAK_CELLS = 5
_VOTERS, _LATTICE_STEP = 55, 34
"""Neighbouring Fibonacci numbers, which spread points evenly over a box, whichever of its sides is the long one."""
_VOTING_ROUNDS = 2
_VOTER_IOU, _VOTER_COSINE = 0.4, 0.7
_DOUBT_IF_FAR = 1.5
"""A cell's vote on a corner loses this logit for each text height between them."""
_RULED_OUT = 30.0

_REPEAT_IOU, _MOST_COVERED = 0.8, 0.45
_RIVALS, _SUPPRESSION_ROUNDS = 16, 4
_MOST_PEAKS, _MOST_BOXES = 50_000, 10_000
_MOST_REACH_PX = 1e5
_BEYOND_ANY_CORNER_PX = 10 * _MOST_REACH_PX


class _Boxes(NamedTuple):
    quads: Value
    logits: Value

    def take(self, numbers: Value) -> "_Boxes":
        return _Boxes(*(field.take(numbers, _BOX) for field in self))


def box_graph(description: ModelDescription) -> onnx.ModelProto:
    """`images` to `quads` and `scores`. Each format puts its own form of the network in place of the `Network` nodes,
    which take uint8 images and give the score and the geometry joined, as [1, h, w, channels]."""
    op = Graph()
    pixels = Value(op, "images").cast(np.float32)
    threshold = logit(description.decoding.box_threshold)
    quads, logits = _strongest(op, _looks(op, pixels, description), threshold)
    is_kept = _survivors(op, quads) * (logits > threshold)
    quads = quads.clip(0, _size(op, pixels))
    is_kept *= _area(quads.max(_CORNER) - quads.min(_CORNER)) > 0
    quads, logits = _Boxes(quads, logits).take(op.NonZero(is_kept.reshape(-1)).take(0, 0))
    op.node("Identity", [op.Transpose(quads.take(0, _VOTE), perm=[2, 0, 1]).name], "quads")
    op.node("Sigmoid", [op.Squeeze(logits, [_CORNER, _XY, _VOTE]).name], "scores")
    outputs: dict[str, list[int | str]] = {"quads": ["boxes", 4, 2], "scores": ["boxes"]}
    return op.finish(
        [helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, [1, "height", "width", 3])],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in outputs.items()],
    )


def with_boxes(model: onnx.ModelProto, description: ModelDescription) -> onnx.ModelProto:
    """The graph above around a model that gives maps. Its nodes are repeated for each look, and its weights are not."""
    whole, nodes = box_graph(description), []
    weights = {tensor.name for tensor in model.graph.initializer}
    for node in whole.graph.node:
        if node.op_type != "Network":
            nodes.append(node)
            continue
        names = {"": "", "images": node.input[0]} | {name: name for name in weights}
        for inner in model.graph.node:
            names |= {name: f"{node.name}.{name}" for name in inner.output}
            inputs, outputs = ([names[name] for name in given] for given in (inner.input, inner.output))
            nodes.append(helper.make_node(inner.op_type, inputs, outputs, outputs[0]))
            nodes[-1].attribute.extend(inner.attribute)
        nodes.append(helper.make_node("Concat", [names["score"], names["geometry"]], node.output, node.name, axis=3))
    whole.graph.ClearField("node")
    whole.graph.node.extend(nodes)
    whole.graph.initializer.extend(model.graph.initializer)
    return whole


# Looking at several scales


def _looks(op: Graph, pixels: Value, description: ModelDescription) -> list[_Boxes]:
    """The boxes at each scale, in the pixels of the image."""
    sizing, size = description.sizing, _size(op, pixels)
    usual = sizing.scale_for(1, 1)
    is_large = size.min(_XY) > LARGE_IMAGE_PX
    view = _resized(op, pixels, (size * (1 - is_large / 2)).clip(size * sizing.min_scale, size * sizing.max_scale))
    first, first_size = _view_boxes(op, view, description), _size(op, view)
    if sizing.min_scale == sizing.max_scale:
        return [first._replace(quads=first.quads * (size / first_size))]

    looks = [_placed(op, first, view, size, sizing)]
    for halvings in range(1, max(_HALVINGS) + 1):
        # Step by step, since a bilinear step of more than a half skips pixels.
        view = _resized(op, view, _size(op, view) / 2)
        if halvings in _HALVINGS and usual / 2**halvings >= sizing.min_scale:
            looks.append(_placed(op, _view_boxes(op, view, description), view, size, sizing))
    if 2 * usual <= sizing.max_scale:
        is_sure = first.logits > logit(description.decoding.cell_threshold) + _SURE_ENOUGH_TO_ENLARGE
        is_small_word = is_sure * (_sides(op, first.quads).min(_XY) < sizing.min_text_px)
        window = _window(op, looks[0].quads, is_small_word, size)
        looks.append(_enlarged_look(op, pixels, window, first_size / size * 2, description))
    return looks


def _window(op: Graph, quads: Value, is_chosen: Value, size: Value) -> tuple[Value, Value]:
    """The first and the last corner of a rectangle round the chosen quads. Round none, it is one pixel."""
    away = (1 - is_chosen) * (size + _BEYOND_ANY_CORNER_PX)
    start = op.Floor((quads + away).min(_CORNER).min(_BOX) - _WINDOW_MARGIN_PX).clip(0, size - 1)
    return start, op.Ceil((quads - away).max(_CORNER).max(_BOX) + _WINDOW_MARGIN_PX).clip(start + 1, size)


def _enlarged_look(
    op: Graph, pixels: Value, window: tuple[Value, Value], scale: Value, description: ModelDescription
) -> _Boxes:
    """A box that the window's edge cuts is left to the other looks."""
    start, end = window
    part = op.Slice(pixels, *(corner.reshape(-1).cast(np.int64) for corner in window), [2, 1])
    fits = _area((end - start) * scale) < _MOST_ENLARGED_PIXELS
    # In place of a branch: a view that would be too large shrinks to one pixel.
    view = _resized(op, part, (end - start) * scale * fits)
    quads, logits = _placed(op, _view_boxes(op, view, description), view, end - start, description.sizing)
    quads += start
    is_cut = (quads < start + _CUT_PX) * (start > 0) + (quads > end - _CUT_PX) * (end < _size(op, pixels))
    return _Boxes(quads, logits - _DOUBT_IF_ENLARGED - (is_cut.max(_CORNER).max(_XY) + 1 - fits) * _RULED_OUT)


def _placed(op: Graph, boxes: _Boxes, view: Value, size: Value, sizing: Sizing) -> _Boxes:
    """A view's boxes in the pixels that it was resized from, each doubted as far as that scale did not suit it."""
    return _Boxes(boxes.quads * (size / _size(op, view)), boxes.logits - _doubt(op, boxes.quads, sizing))


def _size(op: Graph, pixels: Value) -> Value:
    """[1, height, width, channels] -> (width, height) as a point."""
    return op.Shape(pixels)[2, 1].cast(np.float32).reshape(1, 2, 1, 1)


def _resized(op: Graph, pixels: Value, size: Value) -> Value:
    sides = op.Round(size).clip(1, math.inf).reshape(-1)[1, 0].cast(np.int64)
    return op.Resize(pixels, None, None, op.Concat([1], sides, [3], axis=0), mode="linear")


def _doubt(op: Graph, quads: Value, sizing: Sizing) -> Value:
    text_px = _sides(op, quads).min(_XY)
    too_small = op.Relu(math.log(sizing.min_text_px) - op.Log(text_px))
    too_large = op.Relu(op.Log(text_px) - math.log(sizing.max_text_px))
    return (too_small * DOUBT_IF_SMALL + too_large * DOUBT_IF_LARGE) / math.log(2)


# One view's maps to boxes


def _view_boxes(op: Graph, view: Value, description: ModelDescription) -> _Boxes:
    size = _size(op, view).reshape(-1)[1, 0]
    missing = (op.Ceil(size / SIZE_MULTIPLE) * SIZE_MULTIPLE - size).cast(np.int64)
    padded = op.Pad(view, op.Concat([0] * 5, missing, [0], axis=0), float(PADDING_LEVEL))
    return _Maps(op, op.Network(op.Round(padded).cast(np.uint8)), description).boxes()


class _Maps:
    """A place is a cell's (column, row)."""

    def __init__(self, op: Graph, maps: Value, description: ModelDescription) -> None:
        self._op, self._geometry = op, description.geometry
        self._cell_threshold = description.decoding.cell_threshold
        self._size = _size(op, maps)
        self._columns = _x_and_y(self._size)[0]
        self._planes = op.Transpose(maps, perm=TO_PLANES)
        self._cells = self._planes.reshape(1 + GEOMETRY_CHANNELS[self._geometry], -1)

    def boxes(self) -> _Boxes:
        op, peaks = self._op, self._peaks()
        boxes = self._at(peaks)
        # A box that its far cells have stretched takes in more cells, which may stretch it again.
        for _ in range(_VOTING_ROUNDS):
            boxes = self._voted(peaks, boxes.quads)
        # The peaks of one word now give much the same box. Upright bounds suffice to drop those repeats.
        bounds = op.Concat(boxes.quads.min(_CORNER), boxes.quads.max(_CORNER), axis=_XY).reshape(1, 4, -1)
        bounds, logits = op.Transpose(bounds, perm=[0, 2, 1]), boxes.logits.reshape(1, 1, -1)
        return boxes.take(op.NonMaxSuppression(bounds, logits, [_MOST_BOXES], [_REPEAT_IOU]).take(2, 1))

    def _peaks(self) -> Value:
        op, score = self._op, self._planes.take([0], 1)
        best = op.MaxPool(score, kernel_shape=[_PEAK_CELLS] * 2, pads=[_PEAK_CELLS // 2] * 4)
        numbers = _best_above(op, score * (1 - (score < best)), self._cell_threshold, _MOST_PEAKS)
        numbers = numbers.cast(np.float32).reshape(1, 1, 1, -1)
        rows = op.Floor((numbers + 0.5) / self._columns)
        return op.Concat(numbers - rows * self._columns, rows, axis=_XY)

    def _at(self, places: Value) -> _Boxes:
        """The box that each cell describes."""
        op, (columns, rows) = self._op, _x_and_y(places)
        cells = self._cells.take((rows * self._columns + columns).cast(np.int64).take(0, 0), 1)
        cells = cells.clip(-_MOST_REACH_PX, _MOST_REACH_PX)
        if self._geometry == "QUAD":
            x, y = cells[1, 3, 5, 7], cells[2, 4, 6, 8]
        else:
            top, right, bottom, left, angle = range(1, 6)
            along = cells[left, right, right, left] * np.reshape([-1, 1, 1, -1], (4, 1, 1, 1))
            down = cells[top, top, bottom, bottom] * np.reshape([-1, -1, 1, 1], (4, 1, 1, 1))
            x, y = _turned(along, down, op.Cos(cells[angle]), op.Sin(cells[angle]))
        return _Boxes(op.Concat(x, y, axis=_XY) + places * STRIDE, cells[0].logit())

    def _voted(self, peaks: Value, quads: Value) -> _Boxes:
        """Each box anew, as a mean over its peak and the cells inside it that describe much the same box."""
        op = self._op
        along, down = ((np.arange(_VOTERS) * step % _VOTERS + 0.5) / _VOTERS for step in (1, _LATTICE_STEP))
        shares = np.array([(1 - along) * (1 - down), along * (1 - down), along * down, (1 - along) * down])
        inside = (quads * shares.reshape(4, 1, -1, 1)).sum(_CORNER)
        places = op.Concat(peaks, op.Round(inside / STRIDE).clip(0, self._size - 1), axis=_VOTE)
        votes, logits = self._at(places)
        shared, own, others = _overlaps(op, quads, votes)
        agrees = (logits > logit(self._cell_threshold)) * (shared > (own + others - shared) * _VOTER_IOU)
        # Near 45 degrees, cells of one box may start its corners a quarter turn apart.
        agrees *= (_direction(op, quads) * _direction(op, votes)).sum(_XY) > _VOTER_COSINE
        trust = logits * WEIGHT_PER_LOGIT + agrees * _RULED_OUT
        distances = _length(op, votes - places * STRIDE) / _sides(op, quads).min(_XY).clip(STRIDE, math.inf)
        return _Boxes(
            (op.Softmax(trust - distances * _DOUBT_IF_FAR, axis=_VOTE) * votes).sum(_VOTE),
            (op.Softmax(trust, axis=_VOTE) * logits).sum(_VOTE),
        )


# Suppression


def _best_above(op: Graph, values: Value, threshold: float | np.ndarray, most: int) -> Value:
    """The numbers of the values over the threshold, best first. There is always one, so that no tensor is empty."""
    values = values.reshape(-1)
    return op.TopK(values, (values > threshold).sum(0).clip(1, most).cast(np.int64))


def _strongest(op: Graph, looks: Sequence[_Boxes], threshold: np.ndarray) -> _Boxes:
    boxes = _Boxes(*(op.Concat(*fields, axis=_BOX) for fields in zip(*looks, strict=True)))
    return boxes.take(_best_above(op, boxes.logits, threshold, _MOST_BOXES))


def _survivors(op: Graph, quads: Value) -> Value:
    """For quads in falling order of strength: 0 where the stronger ones that stay cover too much of one, and else 1."""
    x, y = (part.reshape(1, -1) for part in _x_and_y(quads.sum(_CORNER) / 4))
    ones = x * 0 + 1
    # Only the nearest boxes are compared. This product is the squared distance, negated, plus a constant for each row.
    own = op.Transpose(op.Concat(x, y, ones, axis=0), perm=[1, 0])
    nearness = op.MatMul(own, op.Concat(x * 2, y * 2, 0 - x * x - y * y, axis=0))
    rivals = op.Transpose(op.TopK(nearness, ones.sum(1).reshape(1).clip(1, _RIVALS).cast(np.int64)), perm=[1, 0])

    def of_rivals(values: Value) -> Value:
        return values.take(0, _VOTE).take(rivals, _VOTE)

    shared, areas, _ = _overlaps(op, quads, of_rivals(quads))
    stays = ones.reshape(1, 1, 1, -1)
    ranks = op.CumSum(stays, _BOX)
    covered = shared / areas * (of_rivals(ranks) < ranks)
    # Each round settles one more link in a chain of boxes that cover each other.
    for _ in range(_SUPPRESSION_ROUNDS):
        stays = (covered * of_rivals(stays)).sum(_VOTE) < _MOST_COVERED
    return stays


# Geometry


def _x_and_y(points: Value) -> tuple[Value, Value]:
    return points.take([0], _XY), points.take([1], _XY)


def _turned(x: Value, y: Value, cos: Value, sin: Value) -> tuple[Value, Value]:
    return x * cos + y * sin, y * cos - x * sin


def _length(op: Graph, vectors: Value) -> Value:
    return op.Sqrt((vectors * vectors).sum(_XY) + EPSILON)


def _area(sides: Value) -> Value:
    width, height = _x_and_y(sides)
    return width * height


def _direction(op: Graph, quads: Value) -> Value:
    along = quads[1] - quads[0] + quads[2] - quads[3]
    return along / _length(op, along)


def _bounds(op: Graph, quads: Value, direction: Value) -> tuple[Value, Value]:
    """The lowest and the highest coordinates, on axes that are turned to `direction`."""
    turned = op.Concat(*_turned(*_x_and_y(quads), *_x_and_y(direction)), axis=_XY)
    return turned.min(_CORNER), turned.max(_CORNER)


def _sides(op: Graph, quads: Value) -> Value:
    lows, highs = _bounds(op, quads, _direction(op, quads))
    return highs - lows + EPSILON


def _overlaps(op: Graph, own: Value, others: Value) -> tuple[Value, Value, Value]:
    """The area that is shared, and that of each. Each is taken as its bounds along the sides of `own`."""
    direction = _direction(op, own)
    (lows, highs), (other_lows, other_highs) = (_bounds(op, quads, direction) for quads in (own, others))
    shared = _area(op.Relu(op.Min(highs, other_highs) - op.Max(lows, other_lows)))
    return shared, _area(highs - lows) + EPSILON, _area(other_highs - other_lows)
