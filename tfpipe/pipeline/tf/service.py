"""Reading through the tf.data service. Importing this file loads TensorFlow."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline.collate import WindowSlice, first_batch
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.tf.error_relay import damage_note, errors_held
from tfpipe.pipeline.tf.parse import (
    Tensors,
    as_written,
    for_tensorflow,
    parse,
    tensor_specs,
    untuned,
    with_padding_rows,
)
from tfpipe.pipeline.tf.servers import reachable_address
from tfpipe.pipeline.tf.tensorflow_internals import records_from
from tfpipe.plan import Plan
from tfpipe.plan.plan import Chunk
from tfpipe.records import Records
from tfpipe.records.codec.framing import Frames
from tfpipe.records.features import Layout

_BLOCK_BYTES = 256 << 10
_COMPRESSED_BLOCK_BYTES = 32 << 20  # Reaching a block means inflating all that comes before it in its file.
_MAX_BLOCKS = 1 << 18  # Their table travels in the graph.
_MIN_TASKS = 16  # So that a small data set still spreads over the workers.
_BLOCKS_READ_AT_ONCE = 8
_ENDLESS = 2**62


class ServiceTasks:
    """One data set as numbered tasks, which the dispatcher deals out and workers read in TensorFlow ops alone.

    A task is a window of blocks, drawn by (seed, epoch), that holds a whole number of batches, so only an epoch's last
    task has a last batch. Elements are (payload, source, epoch, record). Each trainer keeps to its own share.
    """

    def __init__(self, records: Records, plan: Plan, source: int) -> None:
        order = self._order = plan.order
        self._plan, self._source = plan, source
        if len(records) < order.shard[1]:
            raise InputError(f"{order.shard[1]} trainers cannot share {len(records)} records through the data service.")
        first, self._count = plan.streams[source].own_share()
        is_compressed = any(file.compression for file in records.store.files)
        block_bytes = _COMPRESSED_BLOCK_BYTES if is_compressed else _BLOCK_BYTES
        window = min(order.window_mib * 2**20 / records.mean_record_bytes, self._count / _MIN_TASKS)
        wanted = min(block_bytes / records.mean_record_bytes, window / _BLOCKS_READ_AT_ONCE)
        block = _fitting_block(max(1, int(wanted), self._count // _MAX_BLOCKS), order.batch_size)
        unit = max(block, order.batch_size)
        self._rows = max(1, int(window // unit)) * unit
        self._blocks, self._whole_blocks = self._rows // block, self._count // block
        self._tasks = math.ceil(self._count / self._rows)
        self._spans, self._block_spans = _spans(records, first, self._count, block)
        files = records.store.files
        self._paths = [file.path for file in files]
        self._compressions = [(file.compression or "").upper() for file in files]
        self._notes = [damage_note(file.path) for file in files]

    def endless(self, first_epoch: Any) -> Any:
        """Single records, epoch after epoch, of the pass that begins with `first_epoch`."""
        epoch, place = divmod(self._plan.position(self._source, self._order.start_batch), self._count)
        tasks_done, skipped = divmod(place, self._rows)
        first = (first_epoch + epoch) * self._tasks + tasks_done
        return tf.data.Dataset.range(first, _ENDLESS).flat_map(
            lambda task: self._records(task).skip(_only_if(task == first, skipped))
        )

    def one_epoch(self, first_epoch: Any, epoch: Any, steps: int) -> Any:
        """`steps` batches, less any before `start_batch`. The last may be short or, under `pad`, empty."""
        size, task_steps = self._order.batch_size, self._rows // self._order.batch_size
        epochs_done, step = divmod(self._order.start_batch, steps)
        tasks_done = min(step // task_steps, self._tasks - 1)
        first = (first_epoch + epochs_done) * self._tasks + tasks_done
        skipped = step - tasks_done * task_steps

        @as_written
        def batches(task: Any) -> Any:
            records = self._records(task)
            batched = (records.repeat() if self._order.last_batch == "wrap" else records).batch(size)
            nothing = tuple(tf.zeros([0], spec.dtype) for spec in batched.element_spec)
            is_last = task % self._tasks == self._tasks - 1
            count = task_steps + _only_if(is_last, steps - self._tasks * task_steps)
            filled = batched.concatenate(tf.data.Dataset.from_tensors(nothing))
            return filled.take(count).skip(_only_if(task == first, skipped))

        tasks = tf.data.Dataset.range(tf.maximum(epoch * self._tasks, first), (epoch + 1) * self._tasks)
        return tasks.flat_map(batches)

    @as_written
    def _records(self, task: Any) -> Any:
        order, epoch = self._order, task // self._tasks
        first = task % self._tasks * self._blocks
        blocks = tf.range(first, tf.minimum(first + self._blocks, len(self._block_spans) - 1))
        seeds = tf.stack([order.seed % 2**63, epoch * 2**16 + self._source])
        if order.shuffle and self._whole_blocks > 1:
            # A short final block stays last, so that every other task is whole batches.
            last = self._whole_blocks - 1
            shuffled = tf.random.experimental.index_shuffle(
                tf.minimum(blocks, last), _mixed(seeds), tf.constant(last, tf.int64)
            )
            blocks = tf.where(blocks > last, blocks, shuffled)
        numbers = tf.ragged.range(tf.gather(self._block_spans, blocks), tf.gather(self._block_spans, blocks + 1)).values
        spans = tf.data.Dataset.from_tensor_slices(tf.gather(self._spans, numbers))
        window = spans.interleave(self._read_span, _BLOCKS_READ_AT_ONCE, num_parallel_calls=_BLOCKS_READ_AT_ONCE)
        records = window.unbatch()
        if order.shuffle:
            records = records.shuffle(self._rows, _window_seed(seeds, task), reshuffle_each_iteration=False)
        return records.map(lambda payload, record: (payload, tf.constant(self._source, tf.int64), epoch, record))

    def _read_span(self, span: Any) -> Any:
        """One element: (payloads, their record numbers)."""
        file, offset, record, count = tf.unstack(span)
        found = records_from(tf.gather(self._paths, file), tf.gather(self._compressions, file), offset, _BLOCK_BYTES)

        def checked(payloads: Any) -> tuple[Any, Any]:
            is_whole = tf.size(payloads, tf.int64) == count
            with tf.control_dependencies([tf.debugging.Assert(is_whole, [tf.gather(self._notes, file)])]):
                return tf.identity(payloads), tf.range(record, record + count)

        # TensorFlow's own error names no file, and a file cut between records raises none, so the count decides.
        nothing = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        return found.ignore_errors().batch(count).concatenate(nothing).take(1).map(checked)


def _mixed(seeds: Any) -> Any:
    """`index_shuffle` uses only the low bits of its seeds."""
    return tf.random.stateless_uniform([2], seeds, 0, 2**31, tf.int64)


def _window_seed(seeds: Any, task: Any) -> Any:
    return tf.random.stateless_uniform([], tf.random.fold_in(seeds, task), 1, 2**62, tf.int64)


def _only_if(condition: Any, number: int) -> Any:
    return tf.cast(condition, tf.int64) * number


def _fitting_block(wanted: int, batch_size: int) -> int:
    """A multiple or a divisor of the batch size."""
    if wanted >= batch_size:
        return wanted - wanted % batch_size
    return next(size for size in range(wanted, 0, -1) if batch_size % size == 0)


def _spans(records: Records, first: int, count: int, block: int) -> tuple[np.ndarray, np.ndarray]:
    """[n, (file, offset, first record, records)] for the parts of blocks in each file, and where each block's begin."""
    store, base = records.store, records.numbers.start
    block_starts = np.append(np.arange(first, first + count, block), first + count) + base
    cuts = np.union1d(block_starts, np.clip(store.firsts, block_starts[0], block_starts[-1]))
    files = np.searchsorted(store.firsts, cuts[:-1], "right") - 1
    spans = np.stack([files, store.places(cuts[:-1], files)[0], cuts[:-1] - base, np.diff(cuts)], axis=1)
    return spans, np.searchsorted(cuts, block_starts)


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
            slices = [
                WindowSlice(int(sources[row]), int(epochs[row]), records[row : row + 1], Frames.around(payload))
                for row, payload in enumerate(payloads)
            ]
            batch = first_batch(collator.collate(Chunk(0, 1, len(slices)), slices, None))
            return [for_tensorflow(batch[name]) for name in collator.outputs]

    dtypes = [spec.dtype for spec in tensor_specs(collator.outputs).values()]
    return dict(zip(collator.outputs, tf.numpy_function(transform, parts, dtypes), strict=True))
