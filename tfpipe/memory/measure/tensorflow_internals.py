"""What TensorFlow has no public way to tell: a pipeline's stages, and whether its runtime has started.

TensorFlow is used only where the user's code has already imported it. A private name that it drops is an error here.
"""

import importlib
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

# Classes whose name is not their method's.
_METHODS = {"tensor_slice": "from_tensor_slices", "tensor": "from_tensors"}
_FUNCTION_ATTRIBUTES = ("_map_func", "_predicate", "_scan_func")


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
