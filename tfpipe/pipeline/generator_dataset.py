"""A feed as a `tf.data.Dataset`. Importing this file loads TensorFlow."""

import contextlib
from collections.abc import Iterator
from typing import Any

from tfpipe.frameworks import tf
from tfpipe.pipeline.allocator import restore_thresholds
from tfpipe.pipeline.error_relay import errors_held
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.tensors import for_tensorflow, tensor_specs
from tfpipe.pipeline.transform import Batch

PREFETCHED = 2


def from_feed(batches: Feed) -> Any:
    plan, is_joined = batches.plan, batches.assembler.joins_batches
    rows = None if plan.has_short_batches else plan.order.batch_size
    specs = tensor_specs(batches.assembler.outputs, *([None, rows] if is_joined else [rows]))

    def generate() -> Iterator[Batch]:
        restore_thresholds()
        with errors_held(), contextlib.closing(batches.runs()) as runs:
            for run in runs:
                yield {name: for_tensorflow(arrays if is_joined else arrays[0]) for name, arrays in run.items()}

    # Prefetching also keeps the generator off the main thread, where TensorFlow would swallow Ctrl-C's exception.
    dataset = tf.data.Dataset.from_generator(generate, output_signature=specs).prefetch(PREFETCHED)
    return dataset.unbatch() if is_joined else dataset
