"""The values that pass between the Estimator and the user's functions. This loads no framework."""

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

type Tensor = Any
"""A NumPy array, or a tensor of whichever backend Keras runs on. TensorFlow's may be ragged or sparse."""

type Nest = Any
"""One tensor, or dicts, lists and tuples of them, as `keras.tree` walks them."""

type Params = Any
"""The user's own settings, which are only handed on."""

type Json = Any

type Shapes = tuple[tuple[int | None, ...], ...]
"""Of each tensor in a batch. None is a dimension that varies."""

type WorkerShard = tuple[int, int]
"""(this worker's number, the number of workers)."""

type Counts = Mapping[str, Tensor]
"""Numbers or arrays that are summed over batches and workers."""

type Metrics = dict[str, Json]

type ModelFn = Callable[..., "keras.Model"]
type InputFn = Callable[..., Iterable[Nest]]
type MetricFn = Callable[[Nest, Nest], Counts]
type CountFn = Callable[["keras.Model", WorkerShard], Iterable[Counts]]
type SummarizeFn = Callable[[Counts], Mapping[str, Json]]
