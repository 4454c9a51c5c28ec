"""What TensorFlow has no public way to tell: a pipeline's stages, and whether its runtime has started.

Nothing here imports it; it is used only where the user's code already has.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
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


def running_tensorflow() -> Any:
    """The module, or None. Asking it about its GPUs any earlier would start it, and it would take their memory."""
    eager = sys.modules.get("tensorflow.python.eager.context")
    context = eager and eager.context_safe()
    return sys.modules["tensorflow"] if context and context._initialized else None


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
    kind = re.sub(r"V\d$", "", type(dataset).__name__)
    method = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r"^_|Parallel|Dataset$", "", kind)).lower()
    function = next((getattr(dataset, each)._func for each in _FUNCTION_ATTRIBUTES if hasattr(dataset, each)), None)
    sources = dataset._inputs()
    function_home = getattr(function, "__module__", None) or ""
    # TensorFlow builds several of its stages out of smaller ones, which the user never wrote.
    if function_home.endswith(".from_generator_op"):
        method, function, sources = "from_generator", None, []
    elif len(sources) == 1 and (
        method == "options"
        or dataset._variant_tensor is sources[0]._variant_tensor
        or function_home.startswith("tensorflow.python.data.")
    ):
        return _add(sources[0], stages)
    elif hasattr(sys.modules["tensorflow"].data, kind):
        method, sources = kind, []
    inputs = tuple(_add(source, stages) for source in sources)
    stages.append(Stage(dataset, _METHODS.get(method, method), function and _name(function), inputs))
    return len(stages) - 1


def _name(function: Any) -> str:
    function = getattr(function, "func", function)
    name = getattr(function, "__name__", type(function).__name__)
    if name == "<lambda>" and hasattr(function, "__code__"):
        return f"lambda at {Path(function.__code__.co_filename).name}:{function.__code__.co_firstlineno}"
    return name
