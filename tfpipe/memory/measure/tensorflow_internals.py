"""What TensorFlow has no public way to tell: a pipeline's stages and buffers, a function's traces, and the like.

TensorFlow is used only where the user's code has already imported it. A private name that it drops is an error here.
"""

import importlib
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple

# Classes whose name is not their method's.
_METHODS = {"tensor_slice": "from_tensor_slices", "tensor": "from_tensors"}
_FUNCTION_ATTRIBUTES = ("_map_func", "_predicate", "_scan_func")
# How the names of the nodes that hold elements begin, in the autotuner's model of a running pipeline.
_NODE_NAMES = {"cache": "MemoryCacheImpl", "shuffle": "Shuffle"}
# What a tensor in a buffer costs beside its data.
_BYTES_A_TENSOR = 128
_TRACES_COMPARED = 4


@dataclass(frozen=True)
class Stage:
    dataset: Any
    method: str
    function: str | None
    # Positions in the list of stages.
    inputs: tuple[int, ...]

    @property
    def label(self) -> str:
        return f"{self.method}({self.function})" if self.function else self.method


class Buffer(NamedTuple):
    """A running pipeline's cache or shuffle buffer. `capacity` is in elements, and None where it is not known."""

    address: int
    position: int
    stage: str
    is_endless: bool
    # Of a cache: it is known to be in its first pass, over an input that may end.
    is_filling: bool
    capacity: int | None
    # Those that have come in so far. Where they are not measured, one for each step.
    elements: int
    element_bytes: float | None
    is_measured: bool

    @property
    def bytes(self) -> float:
        return self.elements * (self.element_bytes or 0)

    @property
    def full_bytes(self) -> int | None:
        return round(self.capacity * self.element_bytes) if self.capacity and self.element_bytes else None


class Traces(NamedTuple):
    """A tf.function's graphs, and the arguments in which the latest differ."""

    name: str
    graphs: int
    by_value: list[str]
    by_shape: list[str]


def running_tensorflow() -> ModuleType | None:
    """The module, or None. Asking it about its GPUs any earlier would start it, and it would take their memory."""
    tf = sys.modules.get("tensorflow")
    if not hasattr(tf, "config"):  # Also while another thread is still importing it.
        return None
    context = importlib.import_module("tensorflow.python.eager.context").context_safe()
    return tf if context and context._initialized else None


def is_dataset(iterable: object) -> bool:
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(iterable, tf.data.Dataset)


def is_endless(iterable: Any) -> bool:
    return is_dataset(iterable) and iterable.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY


def describe_stage(stages: list[Stage], position: int) -> str:
    return f"{stages[position].label}, stage {position + 1} of {len(stages)}"


def list_buffers(iterator: Any, method: Literal["cache", "shuffle"], steps: int) -> list[Buffer]:
    """Those in memory, of an iterator that has given `steps` elements. It takes none from the pipeline."""
    # An iterator inside a tf.function is only a part of its graph.
    if not hasattr(iterator, "_dataset") or not hasattr(iterator._iterator_resource, "numpy"):
        return []
    try:
        stages = list_stages(iterator._dataset)
    except RecursionError:  # Hundreds of files may be joined one by one with `concatenate`.
        return []
    positions = [at for at, stage in enumerate(stages) if stage.method == method and _is_in_memory(stage)]
    if not positions:
        return []
    nodes = [node for node in _model_nodes(iterator) if node.name.startswith(_NODE_NAMES[method])]
    # With a buffer inside `interleave`, say, there is no telling which node is which stage.
    if len(nodes) != len(positions):
        nodes = [None] * len(positions)
    # Under `fit` the iterator is advanced by a graph, and does not count.
    taken = max(steps, iterator._get_next_call_count)
    return [_buffer(stages, position, node, taken) for position, node in zip(positions, nodes, strict=True)]


def read_traces(function: Any) -> Traces:
    graphs = list(function._function_cache.values())
    latest = [graph.function_type.parameters for graph in graphs[-_TRACES_COMPARED:]]
    by_value, by_shape = [], []
    for name, parameter in latest[-1].items() if latest else ():
        last = parameter.type_constraint
        others = [each[name].type_constraint for each in latest if name in each and each[name].type_constraint != last]
        # `flatten` gives an argument's tensors.
        if any(other.flatten() != last.flatten() for other in others):
            by_shape.append(name)
        elif others:
            by_value.append(name)
    return Traces(_name(function.python_function), len(graphs), by_value, by_shape)


def count_keras_names() -> int:
    """How many layers and models Keras has numbered, as in `dense_7`, since its session was last cleared."""
    state = sys.modules.get("keras.src.backend.common.global_state")
    return sum((state.get_global_attribute("object_name_uids") or {}).values()) if state else 0


def list_stages(dataset: Any) -> list[Stage]:
    """In the order that the user wrote them: each stage comes after its inputs."""
    stages: list[Stage] = []
    _add(dataset, stages)
    return stages


def _add(dataset: Any, stages: list[Stage]) -> int:
    """Appends the data set's inputs and then itself. Returns its position."""
    data = sys.modules["tensorflow"].data
    kind = re.sub(r"V\d$", "", type(dataset).__name__)
    method = _method_of(kind)
    function = _function_of(dataset, method)
    sources = dataset._inputs()
    function_home = getattr(function, "__module__", None) or ""
    # TensorFlow builds several of its stages out of smaller ones, which the user never wrote.
    if function_home.endswith(".from_generator_op"):
        method, function, sources = "from_generator", None, []
    elif len(sources) == 1 and (
        method == "options"
        or data.experimental.to_variant(dataset) is data.experimental.to_variant(sources[0])
        or function_home.startswith("tensorflow.python.data.")
    ):
        return _add(sources[0], stages)
    elif hasattr(data, kind):
        method, sources = kind, []
    inputs = tuple(_add(source, stages) for source in sources)
    stages.append(Stage(dataset, method, None if function is None else _name(function), inputs))
    return len(stages) - 1


def _is_in_memory(stage: Stage) -> bool:
    return stage.method != "cache" or not stage.dataset._filename.numpy()


def _buffer(stages: list[Stage], position: int, node: Any, taken: int) -> Buffer:
    dataset, is_cache = stages[position].dataset, stages[position].method == "cache"
    limits = [int(dataset.cardinality()), -1 if is_cache else int(dataset._buffer_size)]
    capacity = min((limit for limit in limits if limit >= 0), default=None)
    if node is None:
        elements = min(taken, capacity or taken)
    elif is_cache:
        elements = node.buffered_elements
    else:
        # A shuffle buffer fills before it gives an element, so if it is not full then the data ran out.
        elements = capacity = min(node.buffered_elements + node.num_elements, capacity or sys.maxsize)
    # A later `take` ends the pipeline, and the cache is then dropped.
    endless = _has_no_end(dataset) and _has_no_end(stages[-1].dataset)
    return Buffer(
        address=id(dataset),
        position=position,
        stage=describe_stage(stages, position),
        is_endless=endless,
        # A full cache no longer runs its input.
        is_filling=not endless and (bool(node.inputs) if node else elements < (capacity or 0)),
        capacity=capacity,
        elements=elements,
        element_bytes=_element_bytes(dataset, node),
        is_measured=node is not None,
    )


def _has_no_end(dataset: Any) -> bool:
    """The cardinality is unknown after a `filter` or an `unbatch`, though neither ends what has no end."""
    if dataset.cardinality() != sys.modules["tensorflow"].data.UNKNOWN_CARDINALITY:
        return bool(is_endless(dataset))
    inputs = dataset._inputs()
    can_stop = _method_of(type(dataset).__name__) in ("take", "take_while")
    return bool(inputs) and not can_stop and all(map(_has_no_end, inputs))


def _model_nodes(iterator: Any) -> Iterator[Any]:
    """The autotuner's account of each stage, inputs first. A pipeline with autotuning off has none."""
    tf = sys.modules["tensorflow"]
    try:
        proto = tf.raw_ops.IteratorGetModelProto(iterator=iterator._iterator_resource).numpy()
    except tf.errors.OpError:
        return iter(())
    model = importlib.import_module("tensorflow.core.framework.model_pb2").ModelProto.FromString(proto)
    return _inputs_first(model, model.output)


def _inputs_first(model: Any, number: int) -> Iterator[Any]:
    for source in model.nodes[number].inputs:
        yield from _inputs_first(model, source)
    yield model.nodes[number]


def _element_bytes(dataset: Any, node: Any) -> float | None:
    tf = sys.modules["tensorflow"]
    specs = tf.nest.flatten(dataset.element_spec)
    if node and node.num_elements:
        size = node.bytes_produced / node.num_elements
    elif all(
        type(spec) is tf.TensorSpec and spec.shape.is_fully_defined() and spec.dtype != tf.string for spec in specs
    ):
        size = sum(math.prod(spec.shape) * spec.dtype.size for spec in specs)
    else:
        return None
    return float(size + _BYTES_A_TENSOR * len(specs))


def _method_of(kind: str) -> str:
    """From a class's name: `_ParallelMapDataset` is made by `map`, and `_FlatMapDataset` by `flat_map`."""
    words = re.sub(r"^_|Parallel|Dataset$", "", kind)
    method = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", words).lower()
    return _METHODS.get(method, method)


def _function_of(dataset: Any, method: str) -> object:
    for attribute in _FUNCTION_ATTRIBUTES:
        if hasattr(dataset, attribute):
            return getattr(dataset, attribute)._func
    if method in ("map", "flat_map", "interleave", "filter", "scan"):
        raise AttributeError(f"this TensorFlow keeps the function of a `{method}` stage under a new name.")
    return None


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>" and hasattr(function, "__code__"):
        return f"lambda at {Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
    return name
