"""Reading through the tf.data service. Importing this file loads TensorFlow."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline.assembly import Piece, first_batch
from tfpipe.pipeline.error_relay import errors_held
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.servers import reachable_address
from tfpipe.pipeline.service_tasks import Tasks
from tfpipe.pipeline.tensors import Tensors, for_tensorflow, parse, tensor_specs, with_padding_rows
from tfpipe.plan.plan import Run
from tfpipe.records.features import Layout
from tfpipe.records.framing import Frames


def through_service(batches: Feed, address: str, finish: Callable[[Any], Any]) -> Any:
    """The same records each epoch as `batches` gives, in the order in which the workers deliver them.

    `finish` adds the caller's own ops to a data set of batches. They run on the workers, unless they must follow a
    Python transform.
    """
    if batches.assembler.decoder.layout == Layout.SEQUENCE_EXAMPLE:
        raise InputError("the data service does not parse SequenceExamples; read them with features='raw' and tf_map.")
    service = tf.data.experimental.service
    distribute = service.distribute(service.ShardingPolicy.DYNAMIC, f"grpc://{reachable_address(address)}")
    payloads = _payload_batches(batches)
    rows = None if batches.plan.has_short_batches else batches.plan.order.batch_size
    specs = tensor_specs(batches.assembler.outputs, rows)

    def mapped(dataset: Any, make: Callable[..., Tensors]) -> Any:
        @tf.autograph.experimental.do_not_convert
        def shaped(*parts: Any) -> Tensors:
            return {name: tf.ensure_shape(part, specs[name].shape) for name, part in make(batches, *parts).items()}

        return finish(dataset.map(shaped, num_parallel_calls=tf.data.AUTOTUNE))

    if batches.assembler.transform is None:
        return mapped(payloads, _parsed).apply(distribute)
    return mapped(payloads.apply(distribute), _transformed)


def _payload_batches(batches: Feed) -> Any:
    plan, order = batches.plan, batches.plan.order
    tasks = [Tasks(source.records, plan, number) for number, source in enumerate(batches.sources)]
    if order.epochs is not None and plan.steps_an_epoch is not None:
        return tasks[0].in_epochs(order.epochs, plan.steps_an_epoch)
    streams = [source.endless() for source in tasks]
    if len(streams) > 1:
        weights = [weight / sum(plan.weights) for weight in plan.weights]
        return tf.data.Dataset.sample_from_datasets(streams, weights, order.seed).batch(order.batch_size)
    return streams[0].batch(order.batch_size)


def _parsed(batches: Feed, payloads: Any, *_: Any) -> Tensors:
    decoder, order = batches.assembler.decoder, batches.plan.order
    is_raw = decoder.layout == Layout.RAW
    batch = dict.fromkeys(decoder.features, payloads) if is_raw else parse(payloads, decoder.features)
    return with_padding_rows(batch, tf.size(payloads), order.batch_size) if order.pads else batch


def _transformed(batches: Feed, *parts: Any) -> Tensors:
    assembler = batches.assembler

    def transform(payloads: np.ndarray, sources: np.ndarray, epochs: np.ndarray, records: np.ndarray) -> list[Any]:
        with errors_held():
            pieces = [
                Piece(int(sources[row]), int(epochs[row]), records[row : row + 1], Frames.around(payload))
                for row, payload in enumerate(payloads)
            ]
            batch = first_batch(assembler.assemble(Run(0, 1, len(pieces)), pieces, None))
            return [for_tensorflow(batch[name]) for name in assembler.outputs]

    dtypes = [spec.dtype for spec in tensor_specs(assembler.outputs).values()]
    return dict(zip(assembler.outputs, tf.numpy_function(transform, parts, dtypes), strict=True))
