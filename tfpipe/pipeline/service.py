"""Reading through the tf.data service. Importing this file loads TensorFlow."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline.assembly import WindowSlice, first_batch
from tfpipe.pipeline.error_relay import errors_held
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.servers import reachable_address
from tfpipe.pipeline.service_tasks import ServiceTasks
from tfpipe.pipeline.tensors import Tensors, as_written, for_tensorflow, parse, tensor_specs, untuned, with_padding_rows
from tfpipe.plan import Plan
from tfpipe.plan.plan import Chunk
from tfpipe.records.features import Layout
from tfpipe.records.framing import Frames


def through_service(batches: Feed, address: str, finish: Callable[[Any], Any]) -> Any:
    """The same records each epoch as `batches` gives, in the order in which the workers deliver them.

    `finish` adds the caller's own ops to a data set of batches. They run on the workers, unless they must follow a
    Python transform.
    """
    if batches.collator.decoder.layout == Layout.SEQUENCE_EXAMPLE:
        raise InputError("the data service does not parse SequenceExamples; read them with features='raw' and tf_map.")
    plan, target = batches.plan, f"grpc://{reachable_address(address)}"
    tasks = [ServiceTasks(source.records, plan, number) for number, source in enumerate(batches.sources)]
    specs = tensor_specs(batches.collator.outputs, None if plan.has_short_batches else plan.order.batch_size)
    on_workers = batches.collator.transform is None

    def finished(payloads: Any) -> Any:
        def shaped(*parts: Any) -> Tensors:
            batch = (_parsed if on_workers else _transformed)(batches, *parts)
            return {name: tf.ensure_shape(part, specs[name].shape) for name, part in batch.items()}

        return finish(payloads.map(as_written(shaped), num_parallel_calls=tf.data.AUTOTUNE))

    def job(payloads: Any) -> Any:
        service = tf.data.experimental.service
        dataset = (finished(payloads) if on_workers else payloads).with_options(untuned())
        with warnings.catch_warnings():
            # TensorFlow warns of its own look at the options while it is tracing.
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            # Decoded images barely compress, and trying costs both ends time.
            return dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, target, compression=None))

    @as_written
    def one_pass(_: Any) -> Any:
        first = tf.ensure_shape(tf.numpy_function(lambda: np.int64(plan.next_pass().first_epoch), [], tf.int64), [])
        if plan.order.epochs is None or (steps := plan.steps_an_epoch) is None:
            return job(_endless(tasks, plan, first))
        # Within one job, a slow worker's batches would arrive among those of the next epoch.
        epochs = tf.data.Dataset.range(first + plan.order.start_batch // steps, first + plan.order.epochs)
        return epochs.flat_map(lambda epoch: job(tasks[0].one_epoch(first, epoch, steps)))

    def is_unchanged() -> bool:
        """The workers cannot tell a shard from one that has replaced it."""
        with errors_held():
            for source in batches.sources:
                source.records.store.require_unchanged()
        return True

    served = tf.data.Dataset.range(1).flat_map(one_pass)
    served = served.filter(as_written(lambda *_: tf.ensure_shape(tf.numpy_function(is_unchanged, [], tf.bool), [])))
    return served if on_workers else finished(served)


def _endless(tasks: list[ServiceTasks], plan: Plan, first_epoch: Any) -> Any:
    streams = [source.endless(first_epoch) for source in tasks]
    if len(streams) == 1:
        return streams[0].batch(plan.order.batch_size)
    weights = [weight / sum(plan.weights) for weight in plan.weights]
    return tf.data.Dataset.sample_from_datasets(streams, weights, plan.order.seed).batch(plan.order.batch_size)


def _parsed(batches: Feed, payloads: Any, *_: Any) -> Tensors:
    decoder, order = batches.collator.decoder, batches.plan.order
    is_raw = decoder.layout == Layout.RAW
    batch = dict.fromkeys(decoder.features, payloads) if is_raw else parse(payloads, decoder.features)
    return with_padding_rows(batch, tf.size(payloads), order.batch_size) if order.pads else batch


def _transformed(batches: Feed, *parts: Any) -> Tensors:
    collator = batches.collator

    def transform(payloads: np.ndarray, sources: np.ndarray, epochs: np.ndarray, records: np.ndarray) -> list[Any]:
        with errors_held():
            pieces = [
                WindowSlice(int(sources[row]), int(epochs[row]), records[row : row + 1], Frames.around(payload))
                for row, payload in enumerate(payloads)
            ]
            batch = first_batch(collator.collate(Chunk(0, 1, len(pieces)), pieces, None))
            return [for_tensorflow(batch[name]) for name in collator.outputs]

    dtypes = [spec.dtype for spec in tensor_specs(collator.outputs).values()]
    return dict(zip(collator.outputs, tf.numpy_function(transform, parts, dtypes), strict=True))
