"""The values that pass between the Estimator and the user's functions. This loads no framework."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

Tensor: TypeAlias = Any
"""A NumPy array, or a tensor of whichever backend Keras runs on. TensorFlow's may be ragged or sparse."""

Nest: TypeAlias = Any
"""One tensor, or dicts, lists and tuples of them, as `keras.tree` walks them."""

Params: TypeAlias = Any
"""The user's own settings, which are only handed on."""

Json: TypeAlias = Any

Shapes: TypeAlias = tuple[tuple[int | None, ...], ...]
"""Of each tensor in a batch. None is a dimension that varies."""

WorkerShard: TypeAlias = tuple[int, int]
"""(this worker's number, the number of workers)."""

Counts: TypeAlias = Mapping[str, Tensor]
"""Numbers or arrays that are summed over batches and workers."""

Metrics: TypeAlias = dict[str, Json]

ModelFn: TypeAlias = Callable[..., "keras.Model"]
InputFn: TypeAlias = Callable[..., Iterable[Nest]]
MetricFn: TypeAlias = Callable[[Nest, Nest], Counts]
CountFn: TypeAlias = Callable[["keras.Model", WorkerShard], Iterable[Counts]]
SummarizeFn: TypeAlias = Callable[[Counts], Mapping[str, Json]]
