"""The calls from a reader's graph into Python. Importing this file loads TensorFlow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.collate import Collator, first_batch
from tfpipe.pipeline.tf.error_relay import errors_held
from tfpipe.pipeline.tf.parse import Tensors, as_written, for_tensorflow, tensor_dtype
from tfpipe.plan import Order, RecordKey
from tfpipe.plan.plan import Chunk
from tfpipe.records.codec.framing import Frames

NUMBER, NUMBERS, TEXTS = tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.string)
KEYS = tf.TensorSpec([None, 3], tf.int64)
"""(source, epoch, record) for each row."""


def call_python(function: Callable[..., Any], arguments: list[Any], *results: Any) -> list[Any]:
    """`results` are the specs of what the function returns. Its scalar arguments arrive as Python's own values.

    The call is declared stateless, as TensorFlow would otherwise refuse to save the iterator.
    """

    def call(*arrays: Any) -> Any:
        with errors_held():
            return function(*(array if np.ndim(array) else np.asarray(array).item() for array in arrays))

    tensors = tf.numpy_function(call, arguments, [spec.dtype for spec in results], stateful=False)
    for tensor, spec in zip(tensors, results, strict=True):
        tensor.set_shape(spec.shape)
    return tensors


def each_pass(order: Order, one_pass: Callable[[Any], Any]) -> Any:
    """A data set that gives `one_pass(first_epoch)`, for the next pass each time that it is iterated."""
    if not order.shuffle:
        return one_pass(tf.constant(0, tf.int64))
    passes = 0

    def begin(number: int) -> np.int64:
        nonlocal passes
        passes = number + 1
        return np.int64(order.first_epoch(number))

    # A checkpoint holds the input of `flat_map`, and restoring it runs the function again, which sets the count.
    upcoming = as_written(lambda start: call_python(lambda _: np.int64(passes), [start], NUMBER)[0])
    numbers = tf.data.Dataset.range(1).map(upcoming)
    return numbers.flat_map(as_written(lambda number: one_pass(*call_python(begin, [number], NUMBER))))


def transformed(collator: Collator, seed: int, payloads: Any, keys: Any) -> Tensors:
    """One batch, through the collator's Python transform."""

    def transform(payloads: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
        def record_keys() -> list[RecordKey]:
            return [RecordKey(seed, epoch, source, record) for source, epoch, record in keys.tolist()]

        frames = Frames.around(payloads.tolist())
        batch = first_batch(collator.collate_frames(Chunk(0, 1, len(payloads)), frames, record_keys))
        return [for_tensorflow(batch[name]) for name in collator.outputs]

    specs = [tf.TensorSpec((None, *row.shape), tensor_dtype(row)) for row in collator.outputs.values()]
    return dict(zip(collator.outputs, call_python(transform, [payloads, keys], *specs), strict=True))
