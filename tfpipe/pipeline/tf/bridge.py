"""A feed as a `tf.data.Dataset`. Importing this file loads TensorFlow."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.collate import first_batch
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.prefetch import longest_chunk
from tfpipe.pipeline.tf.error_relay import errors_held
from tfpipe.pipeline.tf.parse import Tensors, as_written, for_tensorflow, tensor_specs
from tfpipe.records.codec.decoding import Batches, UnevenBatches

PREFETCHED = 2

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # The numbers of these settings in `mallopt`.
# Where glibc's own adjustment ends up. It cannot be turned on again.
_MMAP_BYTES = 32 << 20
# Each thread's arena may keep this much that is free. With glibc's own 64 MiB, RSS climbs as new readers' threads come.
_TRIM_BYTES = 8 << 20
_RECORDS_KEPT = 8


def from_feed(batches: Feed) -> Any:
    """Python hands over whole chunks of batches and TensorFlow cuts them up, because each handover is slow."""
    plan, outputs = batches.plan, batches.collator.outputs
    rows = None if plan.has_short_batches else plan.order.batch_size
    specs = tensor_specs(outputs, rows)
    if longest_chunk(plan, batches.sources, batches.collator) == 1:
        return _generated(batches, lambda chunk: _converted(first_batch(chunk)), specs)
    even = tensor_specs({name: row for name, row in outputs.items() if not row.variable_axes}, None, rows)
    if len(even) == len(outputs):
        return _generated(batches, _converted, even).unbatch()
    uneven = {name: spec for name, spec in specs.items() if name not in even}
    flat = {name: tf.TensorSpec([None], spec.dtype) for name, spec in uneven.items()}
    cuts = {name: (tf.TensorSpec([None, None], tf.int64),) * 3 for name in uneven}

    def packed(chunk: Batches) -> tuple[Any, ...]:
        parts = {name: part for name, part in chunk.items() if isinstance(part, UnevenBatches)}
        values = _converted({name: part.values for name, part in parts.items()})
        return _converted({name: chunk[name] for name in even}), values, {name: _cuts(parts[name]) for name in uneven}

    @as_written
    def unpacked(stacked: Tensors, values: Tensors, chunk_cuts: Tensors) -> Any:
        def batch(fixed: Tensors, batch_cuts: Tensors) -> Tensors:
            cut = {
                name: tf.reshape(tf.slice(values[name], *ends), shape) for name, (*ends, shape) in batch_cuts.items()
            }
            for name, tensor in cut.items():
                tensor.set_shape(specs[name].shape)
            return fixed | cut

        return tf.data.Dataset.from_tensor_slices((stacked, chunk_cuts)).map(batch)

    return _generated(batches, packed, (even, flat, cuts)).flat_map(unpacked)


def _generated(batches: Feed, convert: Callable[[Batches], Any], specs: Any) -> Any:
    def generate() -> Iterator[Any]:
        _restore_malloc_thresholds(max(source.records.mean_record_bytes for source in batches.sources))
        with errors_held(), contextlib.closing(batches.chunks()) as chunks:
            yield from map(convert, chunks)

    # Prefetching also keeps the generator off the main thread, where TensorFlow would swallow Ctrl-C's exception.
    return tf.data.Dataset.from_generator(generate, output_signature=specs).prefetch(PREFETCHED)


def _converted(arrays: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: for_tensorflow(array) for name, array in arrays.items()}


def _cuts(part: UnevenBatches) -> tuple[np.ndarray, ...]:
    """Each batch's start [1], size [1] and shape."""
    sizes = part.shapes.prod(axis=1, keepdims=True)
    return np.cumsum(sizes, axis=0) - sizes, sizes, part.shapes


def _restore_malloc_thresholds(record_bytes: float) -> None:
    """Undoes what `Dataset.from_generator` does to glibc's allocator.

    TensorFlow's generator op pins the mmap threshold at 128 KiB for the whole process. From then on every image and
    activation is mapped, faulted in page by page and unmapped, which slows both the reader and the training step.
    """
    # An arena may also keep a few large records' worth, up to glibc's own limit, or each would be faulted in anew.
    trim_bytes = int(min(max(_TRIM_BYTES, _RECORDS_KEPT * record_bytes), 2 * _MMAP_BYTES))
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", _MMAP_BYTES)))
        libc.mallopt(_TRIM_THRESHOLD, int(os.environ.get("MALLOC_TRIM_THRESHOLD_", trim_bytes)))
