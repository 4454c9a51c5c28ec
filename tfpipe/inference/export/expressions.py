"""ONNX nodes written as Python expressions: `op.Sqrt(x * x + y * y)` adds four nodes to the graph `op`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper

from tfpipe.inference.onnx_graph import GraphWriter

EPSILON = 1e-6


class Graph(GraphWriter):
    """Each ONNX operator is a method. An input that is no `Value` becomes a constant, of int64 or else float32."""

    def __init__(self, prefix: str = "") -> None:
        """`prefix` starts every name, so that the nodes of several graphs can go into one model."""
        super().__init__(np.float32)
        self._prefix = prefix

    def __getattr__(self, operator: str) -> Callable[..., "Value"]:
        def add(*inputs: Any, **attributes: Any) -> Value:
            names, name = [self._name_of(given) for given in inputs], f"{self._prefix}{operator}.{len(self.nodes)}"
            # Of TopK's two outputs, the indices are the ones to go on with.
            outputs = [f"{name}.values", name] if operator == "TopK" else [name]
            self.nodes.append(helper.make_node(operator, names, outputs, name, **attributes))
            return Value(self, name)

        return add

    def _name_of(self, given: Any) -> str:
        if given is None or isinstance(given, Value):
            return given.name if given else ""
        dtype = np.int64 if np.asarray(given).dtype.kind == "i" else np.float32
        return self.constant(f"{self._prefix}constant.{len(self.constants)}", given, dtype)


def _arithmetic(operator: str) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        return getattr(value.graph, operator)(value, other if isinstance(other, Value) else np.float32(other))

    return apply


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Arithmetic is in float32, and a comparison gives 1.0 or 0.0."""

    graph: Graph
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_arithmetic, ("Add", "Sub", "Mul", "Div"))

    def __rsub__(self, other: float) -> "Value":
        return self.graph.Sub(np.float32(other), self)

    def __gt__(self, other: Any) -> "Value":
        return _arithmetic("Greater")(self, other).cast(np.float32)

    def __lt__(self, other: Any) -> "Value":
        return _arithmetic("Less")(self, other).cast(np.float32)

    def __getitem__(self, indices: Any) -> "Value":
        """Along the first axis, which a single index leaves in place."""
        return self.take(np.atleast_1d(indices), 0)

    def take(self, indices: Any, axis: int) -> "Value":
        return self.graph.Gather(self, indices, axis=axis)

    def cast(self, dtype: type[np.number]) -> "Value":
        return self.graph.Cast(self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *shape: int) -> "Value":
        return self.graph.Reshape(self, shape)

    def clip(self, low: Any, high: Any) -> "Value":
        return _arithmetic("Min")(_arithmetic("Max")(self, low), high)

    def logit(self) -> "Value":
        """Finite even where the value is 0 or 1."""
        return self.graph.Log((self + EPSILON) / (1 - self + EPSILON))

    def sum(self, axis: int) -> "Value":
        """This and the other reductions leave their axis in place."""
        return self.graph.ReduceSum(self, [axis])

    def min(self, axis: int) -> "Value":
        return self.graph.ReduceMin(self, axes=[axis])

    def max(self, axis: int) -> "Value":
        return self.graph.ReduceMax(self, axes=[axis])
