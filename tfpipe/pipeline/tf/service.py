"""Reading through the tf.data service. Importing this file loads TensorFlow."""

import math
import warnings
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.tf.bridge import each_pass
from tfpipe.pipeline.tf.error_relay import damage_note, errors_held
from tfpipe.pipeline.tf.finishing import Finisher
from tfpipe.pipeline.tf.graph import ENDLESS, Blocks, read_blocks
from tfpipe.pipeline.tf.parse import as_written
from tfpipe.pipeline.tf.servers import reachable_address
from tfpipe.pipeline.tf.tensorflow_internals import shuffled, untuned
from tfpipe.plan import Plan
from tfpipe.records import Records
from tfpipe.records.reading import storage

_BLOCK_BYTES = 256 << 10
_COMPRESSED_BLOCK_BYTES = 32 << 20  # Reaching a block means inflating all that comes before it in its file.
_MAX_BLOCKS = 1 << 18  # Their table travels in the graph.
_MIN_TASKS = 16  # So that a small data set still spreads over the workers.
_MIN_BLOCKS_A_TASK = 8


class ServiceTasks:
    """One data set as numbered tasks, which the dispatcher deals out and workers read in TensorFlow ops alone.

    A task is a window of blocks, drawn by (seed, epoch), that holds a whole number of batches, so only an epoch's last
    task has a last batch. Elements are (payload, key). Each trainer keeps to its own share.
    """

    def __init__(self, records: Records, plan: Plan, source: int) -> None:
        order = self._order = plan.order
        self._plan, self._source = plan, source
        if len(records) < order.shard[1]:
            raise InputError(f"{order.shard[1]} trainers cannot share {len(records)} records through the data service.")
        first, self._count = plan.streams[source].own_share()
        for file in records.store.files:
            if storage.is_remote(file.path) and not file.path.startswith("gs://"):
                raise InputError(f"{file.path}: the data service's workers cannot open this store; mount it instead.")
        is_compressed = any(file.compression for file in records.store.files)
        block_bytes = _COMPRESSED_BLOCK_BYTES if is_compressed else _BLOCK_BYTES
        window = min(order.window_mib * 2**20 / records.mean_record_bytes, self._count / _MIN_TASKS)
        wanted = min(block_bytes / records.mean_record_bytes, window / _MIN_BLOCKS_A_TASK)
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
        return tf.data.Dataset.range(first, ENDLESS).flat_map(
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
            nothing = tf.zeros([0], tf.string), tf.zeros([0, 3], tf.int64)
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
            drawn = tf.random.experimental.index_shuffle(
                tf.minimum(blocks, last), _mixed(seeds), tf.constant(last, tf.int64)
            )
            blocks = tf.where(blocks > last, blocks, drawn)
        numbers = tf.ragged.range(tf.gather(self._block_spans, blocks), tf.gather(self._block_spans, blocks + 1)).values
        spans = tf.gather(self._spans, numbers)

        @as_written
        def checked(span: Any, block: tuple[Any, Any]) -> tuple[Any, Any]:
            first_record, payloads = block
            is_there = tf.raw_ops.Assert(condition=first_record == span[4], data=[tf.gather(self._notes, span[0])])
            with tf.control_dependencies([is_there]):
                records = first_record + tf.range(span[2])
                keys = tf.stack([tf.fill(span[2:3], np.int64(self._source)), tf.fill(span[2:3], epoch), records], 1)
                return tf.identity(payloads), keys

        # A damaged block is left out, so that another one, or this mark of the end, comes in its place.
        end = tf.data.Dataset.from_tensors((np.int64(-1), tf.zeros([0], tf.string)))
        files, *columns = tf.unstack(spans, axis=1)
        found = read_blocks(Blocks(tf.gather(self._paths, files), tf.gather(self._compressions, files), *columns))
        records = (
            tf.data.Dataset.zip(tf.data.Dataset.from_tensor_slices(spans), found.concatenate(end))
            .map(checked)
            .unbatch()
        )
        return shuffled(records, self._rows, order.seed, task * 2**16 + self._source) if order.shuffle else records


def _mixed(seeds: Any) -> Any:
    """`index_shuffle` uses only the low bits of its seeds."""
    return tf.random.stateless_uniform([2], seeds, 0, 2**31, tf.int64)


def _only_if(condition: Any, number: int) -> Any:
    return tf.cast(condition, tf.int64) * number


def _fitting_block(wanted: int, batch_size: int) -> int:
    """A multiple or a divisor of the batch size."""
    if wanted >= batch_size:
        return wanted - wanted % batch_size
    return next(size for size in range(wanted, 0, -1) if batch_size % size == 0)


def _spans(records: Records, first: int, count: int, block: int) -> tuple[np.ndarray, np.ndarray]:
    """[n, (file, offset, records, buffer, first record)] of the blocks' parts in each file, and each block's first."""
    store, base = records.store, records.numbers.start
    block_starts = np.append(np.arange(first, first + count, block), first + count) + base
    cuts = np.union1d(block_starts, np.clip(store.firsts, block_starts[0], block_starts[-1]))
    files = np.searchsorted(store.firsts, cuts[:-1], "right") - 1
    offsets, buffers = store.places(cuts[:-1], files)[0], np.full(len(files), _BLOCK_BYTES)
    spans = np.stack([files, offsets, np.diff(cuts), buffers, cuts[:-1] - base], axis=1)
    return spans, np.searchsorted(cuts, block_starts)


def through_service(batches: Feed, address: str, finisher: Finisher) -> Any:
    """The same records each epoch as `batches` gives, in the order in which the workers deliver them.

    The workers finish the batches, unless that takes a Python transform.
    """
    plan, target = batches.plan, f"grpc://{reachable_address(address)}"
    tasks = [ServiceTasks(source.records, plan, number) for number, source in enumerate(batches.sources)]
    on_workers = finisher.collator is None

    def job(payloads: Any) -> Any:
        service = tf.data.experimental.service
        dataset = untuned(finisher.finish(payloads) if on_workers else payloads)
        with warnings.catch_warnings():
            # TensorFlow warns of its own look at the options while it is tracing.
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            # Decoded images barely compress, and trying costs both ends time.
            return dataset.apply(service.distribute(service.ShardingPolicy.DYNAMIC, target, compression=None))

    def one_pass(first: Any) -> Any:
        if plan.order.epochs is None or (steps := plan.steps_an_epoch) is None:
            return job(_endless(tasks, plan, first))
        # Within one job, a slow worker's batches would arrive among those of the next epoch.
        epochs = tf.data.Dataset.range(first + plan.order.start_batch // steps, first + plan.order.epochs)
        return epochs.flat_map(lambda epoch: job(tasks[0].one_epoch(first, epoch, steps)))

    def is_unchanged() -> bool:
        """The workers cannot tell a shard from one that has replaced it."""
        with errors_held():
            for source in batches.sources:
                source.store.require_unchanged()
        return True

    served = each_pass(plan.order, one_pass)
    served = served.filter(as_written(lambda *_: tf.ensure_shape(tf.numpy_function(is_unchanged, [], tf.bool), [])))
    return served if on_workers else finisher.finish(served)


def _endless(tasks: list[ServiceTasks], plan: Plan, first_epoch: Any) -> Any:
    streams = [source.endless(first_epoch) for source in tasks]
    if len(streams) == 1:
        return streams[0].batch(plan.order.batch_size)
    weights = [weight / sum(plan.weights) for weight in plan.weights]
    return tf.data.Dataset.sample_from_datasets(streams, weights, plan.order.seed).batch(plan.order.batch_size)
