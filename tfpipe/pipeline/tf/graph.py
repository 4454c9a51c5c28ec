"""A plan as a tf.data graph. Importing this file loads TensorFlow.

For each window, Python says where its blocks lie and in which order their records are used. TensorFlow reads the
blocks in a parallel interleave, puts the records in that order, cuts them into batches and parses them.
"""

import collections
import dataclasses
import itertools
import math
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.feeding import Feed
from tfpipe.pipeline.source import Source
from tfpipe.pipeline.tf.bridge import KEYS, NUMBER, NUMBERS, call_python, each_pass
from tfpipe.pipeline.tf.error_relay import parsing_scope
from tfpipe.pipeline.tf.finishing import Finisher
from tfpipe.pipeline.tf.parse import as_written
from tfpipe.pipeline.tf.tensorflow_internals import rebatched, records_from
from tfpipe.plan import Plan
from tfpipe.plan.plan import Chunk
from tfpipe.records.codec.decoding import Decoder, MisfitError, payloads_of
from tfpipe.records.reading import storage
from tfpipe.records.reading.local_cache import CachedShard

ENDLESS = 2**62
_GROUPS_READ_AT_ONCE = 8
# Blocks of small records are read in groups of this size, since each hand-over between threads has a high fixed cost.
_GROUP_BYTES = 1 << 20
# From this size a record is a block of its own. It is read in its turn and without a buffer, and is never copied.
_LARGE_RECORD_BYTES = 64 << 10
# Small batches are parsed together up to this size, which spreads TensorFlow's cost for each call.
_CHUNK_BYTES, _CHUNK_RECORDS = 2 << 20, 1 << 13
_SLOTS_A_CALL = 1 << 16
_WINDOWS_REMEMBERED = 4
_MAX_READINGS = 256  # An iterator that is dropped or restored leaves one behind.
_ROWS_OF_TEXTS = tf.TensorSpec([None, None], tf.string)


class Blocks(NamedTuple):
    """Runs of neighbouring records, with one entry for each in every field. `labels` are the caller's own numbers.

    With a second axis in all fields but the labels, a row is a group of blocks, filled up with blocks of no records.
    """

    paths: Any
    compressions: Any
    offsets: Any
    records: Any
    buffer_bytes: Any
    labels: Any


def read_blocks(blocks: Blocks) -> Any:
    """A data set of (label, payloads) for each block or group, less any that is damaged.

    TensorFlow's own error names no file, and a file cut between records raises none, so the caller looks for gaps.
    """

    @as_written
    def read_block(block: Blocks) -> Any:
        return records_from(block.paths, block.compressions, block.offsets, block.buffer_bytes).take(block.records)

    @as_written
    def read_group(group: Blocks) -> Any:
        if group.records.shape.rank == 0:
            records, count = read_block(group), group.records
        else:
            members = tf.data.Dataset.from_tensor_slices(group._replace(labels=()))
            records = members.take(tf.math.count_nonzero(group.records)).flat_map(read_block)
            count = tf.reduce_sum(group.records)
        # The label ends this after a failure too. A file that is gone would otherwise be tried for ever.
        return tf.data.Dataset.zip(tf.data.Dataset.from_tensors(group.labels), records.batch(count, True))

    each, at_once = tf.data.Dataset.from_tensor_slices(blocks), _GROUPS_READ_AT_ONCE
    return each.interleave(read_group, at_once, num_parallel_calls=at_once, deterministic=True).ignore_errors()


class _Reading(NamedTuple):
    """A window that TensorFlow is reading. The local copies of its files must stay open until it has."""

    records: np.ndarray
    parts: int
    copies: dict[int, CachedShard]


class _SourceGraph:
    """One data set's records in the plan's order. Positions count the records that this worker takes from it."""

    def __init__(self, plan: Plan, number: int, source: Source, decoder: Decoder) -> None:
        self._plan, self._number, self._source, self._decoder = plan, number, source, decoder
        self._record_bytes = source.records.mean_record_bytes
        self.has_large_records = self._record_bytes >= _LARGE_RECORD_BYTES
        self._step = max(plan.streams[number].window_size, plan.order.batch_size)
        texts, numbers = (np.empty((0,) if self.has_large_records else (0, 0), kind) for kind in (object, np.int64))
        self._no_blocks = Blocks(texts, texts, numbers, numbers, numbers, numbers.ravel())
        self._recent: collections.deque[np.ndarray] = collections.deque(maxlen=_WINDOWS_REMEMBERED)
        self._tickets = itertools.count()
        self._readings: dict[int, _Reading] = {}

    def records(self, first_epoch: Any, start: Any, stop: Any) -> Any:
        """A data set of single (payload, key)."""
        if self.has_large_records:
            return self._windows(first_epoch, start, stop).unbatch()
        return self.chunks(first_epoch, start, stop, 1).unbatch()

    def chunks(self, first_epoch: Any, start: Any, stop: Any, rows_a_batch: int, parser: Finisher | None = None) -> Any:
        """A data set of runs of (payloads, keys) or, with a parser, of parsed rows."""
        batches = max(1, int(min(_CHUNK_BYTES / self._record_bytes, _CHUNK_RECORDS)) // rows_a_batch)

        @as_written
        def cut(payloads: Any, places: Any, keys: Any) -> Any:
            # Parsing at once finds the gathered records still in the processor's cache.
            @as_written
            def gathered(places: Any, keys: Any) -> Any:
                chunk = tf.gather(payloads, places)
                return parser.parse(chunk) if parser else (chunk, keys)

            parts = rebatched(tf.data.Dataset.from_tensors((places, keys)), batches * rows_a_batch)
            calls = parser.form.parallel_calls if parser else 1
            return parts.map(gathered, num_parallel_calls=calls, deterministic=True)

        return self._windows(first_epoch, start, stop).flat_map(cut)

    def raise_misfit(self) -> None:
        records = self._source.records
        for numbers in list(self._recent):
            try:
                self._decoder.records(self._source.fetch(numbers))
            except MisfitError as error:
                raise records.misfit(records.numbers[numbers[error.row]], error) from None

    def _windows(self, first_epoch: Any, start: Any, stop: Any) -> Any:
        """A data set of (payloads, places, keys); large records come in order, and have no places."""

        @as_written
        def window(position: Any) -> Any:
            fields = [tf.TensorSpec([None] * field.ndim, field.dtype) for field in self._no_blocks]
            specs = NUMBER, NUMBERS, KEYS, NUMBERS, _ROWS_OF_TEXTS, *fields
            planned = call_python(self._plan_window, [first_epoch, start, stop, position], *specs)
            ticket, places, keys, labels, fetched, *blocks = planned
            parts = tf.data.Dataset.from_tensor_slices((labels, fetched)).concatenate(read_blocks(Blocks(*blocks)))
            # Asking for more than there are closes the files, which keeps them out of a checkpoint.
            stacked = parts.batch(tf.size(places, tf.int64) + 1)
            nothing = tf.data.Dataset.from_tensors((np.empty(0, np.int64), np.empty((0, 0), bytes)))

            @as_written
            def confirmed(labels: Any, payloads: Any) -> Any:
                (size,) = call_python(self._confirm, [ticket, labels], tf.TensorSpec([1], tf.int64))
                flat = tf.reshape(payloads, size)
                return (flat, keys) if self.has_large_records else (flat, places, keys)

            return stacked.concatenate(nothing).take(1).map(confirmed)

        return tf.data.Dataset.range(start, stop, self._step).flat_map(window).prefetch(1)

    def _plan_window(self, first_epoch: int, start: int, stop: int, position: int) -> tuple[Any, ...]:
        """(ticket, places, keys, labels and rows of fetched payloads, blocks to read). One of the last two is empty.

        The rows or the groups of blocks are stacked, and `places` count through that.
        """
        keys = self._keys(first_epoch, start, position, min(position + self._step, stop))
        records, ticket = keys[:, 2], next(self._tickets)
        self._recent.append(records)
        numbers, places = records + self._source.records.numbers.start, np.arange(len(records))
        if (copies := self._local_copies(numbers)) is None:
            payloads = payloads_of(self._source.fetch(records)) if len(records) else np.empty(0, object)
            fetched = payloads[:, None] if self.has_large_records or not len(records) else payloads[None]
            blocks = self._no_blocks
        else:
            if not self.has_large_records:
                numbers, places = np.unique(numbers, return_inverse=True)
            fetched, blocks = np.empty((0, 1), object), self._blocks(numbers, copies)
        self._readings[ticket] = _Reading(records, len(fetched) + len(blocks.labels), copies or {})
        self._readings.pop(ticket - _MAX_READINGS, None)
        return np.int64(ticket), places, keys, np.arange(len(fetched)), fetched, *blocks

    def _blocks(self, numbers: np.ndarray, copies: dict[int, CachedShard]) -> Blocks:
        """Large records one by one, or small ones in groups that each hold the same number, so that they stack."""
        store, groups = self._source.store, len(numbers)
        if not self.has_large_records:
            needed = math.ceil(len(numbers) * self._record_bytes / _GROUP_BYTES)
            groups = min(max(needed, _GROUPS_READ_AT_ONCE), len(numbers))
        # A few records are read twice to fill the last group. Padding would copy every record.
        group_size = math.ceil(len(numbers) / groups)
        numbers = np.resize(numbers, groups * group_size)
        files = np.searchsorted(store.firsts, numbers, "right") - 1
        offsets, sizes = store.places(numbers, files)
        is_first = (np.diff(numbers, prepend=0) != 1) | (np.diff(files, prepend=0) != 0)
        is_first[::group_size] = True
        firsts = np.flatnonzero(is_first)
        counts, held = np.diff(firsts, append=len(numbers)), [copies[file] for file in files[firsts].tolist()]
        fields: tuple[np.ndarray, ...] = (
            np.array([os.fsencode(copy.path) for copy in held], object),
            np.full(len(firsts), b"", object),
            offsets[firsts] + [copy.offset for copy in held],
            counts,
            np.where(counts == 1, 0, np.minimum(np.add.reduceat(sizes, firsts), _GROUP_BYTES)),
        )
        if not self.has_large_records:
            fields = tuple(_in_rows(field, firsts // group_size) for field in fields)
        return Blocks._make((*fields, np.arange(groups)))

    def _keys(self, first_epoch: int, start: int, low: int, high: int) -> np.ndarray:
        """Of the windows that begin from position `low` up to `high`, which are most often one."""
        # Kept for its cached shuffles, and read once, since another pass's iterator may replace it.
        plan = self._plan = self._plan.from_epoch(first_epoch)
        stream = plan.streams[self._number]
        position, parts = low if low == start else stream.window_end(low - 1), [np.empty((0, 3), np.int64)]
        while position < high:
            epoch, records = stream.window_at(position)
            parts.append(np.stack(np.broadcast_arrays(self._number, epoch, records), axis=1))
            position += len(records)
        return np.concatenate(parts)

    def _local_copies(self, numbers: np.ndarray) -> dict[int, CachedShard] | None:
        """By file, where TensorFlow can read these records. None if it cannot, and Python must fetch them."""
        store = self._source.store
        if self._source.is_in_memory or not len(numbers):
            return None
        files = np.flatnonzero(np.bincount(np.searchsorted(store.firsts, numbers, "right") - 1)).tolist()
        is_slow = any(store.files[at].compression or storage.is_remote(store.files[at].path) for at in files)
        places = storage.for_each(lambda at: store.cache.place(store.files[at], len(files) == 1), files, is_slow)
        copies = {at: copy for at, copy in zip(files, places, strict=True) if copy and not storage.is_remote(copy.path)}
        return copies if len(copies) == len(files) else None

    def _confirm(self, ticket: int, labels: np.ndarray) -> np.ndarray:
        """The shape of a vector, once it is sure that the whole window was read, from the files that were opened."""
        store, reading = self._source.store, self._readings.pop(ticket)
        if len(labels) < reading.parts:
            self._source.fetch(reading.records)  # Names the damage.
            raise OSError(f"TensorFlow failed to read from {store.name}, though the records are sound; try again.")
        store.require_unchanged([store.files[at] for at in reading.copies])
        return np.array([-1])


class Graph:
    """The batches of a feed."""

    def __init__(self, batches: Feed, finisher: Finisher) -> None:
        self._feed, self._plan, self._order = batches, batches.plan, batches.plan.order
        self._sources = [
            _SourceGraph(batches.plan, number, source, batches.collator.decoder)
            for number, source in enumerate(batches.sources)
        ]
        self._finisher = dataclasses.replace(finisher, scope=parsing_scope(self._raise_misfit))
        self._rows = finisher.rows_a_batch(max(source.records.mean_record_bytes for source in batches.sources))
        first, *others = self._sources
        self._is_by_record = bool(others) or first.has_large_records
        self._is_parsed_early = finisher.keeps_rows_apart and not self._is_by_record
        self.dataset = each_pass(self._order, self._one_pass)

    @property
    def input_identity(self) -> str:
        return self._feed.input_identity

    def _raise_misfit(self) -> None:
        for source in self._sources:
            source.raise_misfit()

    def _one_pass(self, first_epoch: Any) -> Any:
        plan, order = self._plan, self._order
        start, steps = plan.position(0, order.start_batch), plan.steps_an_epoch
        if order.epochs is None or steps is None:
            batches = self._batches(first_epoch, start, ENDLESS)
        else:
            rows, epochs = plan.position(0, steps), range(order.start_batch // max(1, steps), order.epochs)
            if rows == steps * order.batch_size:
                batches = self._batches(first_epoch, start, rows * order.epochs)
            else:
                batches = _chained(epochs, lambda epoch: self._uneven_epoch(first_epoch, epoch, start, rows, steps))
        return self._finisher.mapped(batches) if self._is_parsed_early else self._finisher.finish(batches)

    def _uneven_epoch(self, first_epoch: Any, epoch: Any, start: int, rows: int, steps: int) -> Any:
        """Its last batch is short or, where this worker has run out of records before the others, empty."""
        batches = self._batches(first_epoch, tf.maximum(epoch * rows, start), (epoch + 1) * rows)
        if rows > (steps - 1) * self._order.batch_size:
            return batches
        return batches.concatenate(tf.data.Dataset.from_tensors((tf.zeros([0], tf.string), tf.zeros([0, 3], tf.int64))))

    def _batches(self, first_epoch: Any, start: Any, stop: Any) -> Any:
        start, stop = (tf.convert_to_tensor(position, tf.int64) for position in (start, stop))
        source, finisher = self._sources[0], self._finisher
        if self._is_by_record:
            records = source.records(first_epoch, start, stop) if len(self._sources) == 1 else self._mix(first_epoch)
            return records.batch(self._rows)
        if not self._is_parsed_early:
            return rebatched(source.chunks(first_epoch, start, stop, self._rows), self._rows)
        parsed = source.chunks(first_epoch, start, stop, self._rows, finisher)
        return (
            parsed.unbatch()
            if finisher.form.is_single
            else rebatched(parsed, self._rows, not finisher.has_short_batches)
        )

    def _mix(self, first_epoch: Any) -> Any:
        plan, first = self._plan, self._order.start_batch
        batches = max(1, _SLOTS_A_CALL // self._order.batch_size)

        @as_written
        def slots(batch: Any) -> Any:
            return call_python(lambda at: plan.sources(Chunk(at, batches, plan.order.batch_size)), [batch], NUMBERS)[0]

        streams = [
            source.records(first_epoch, *(tf.constant(at, tf.int64) for at in (plan.position(number, first), ENDLESS)))
            for number, source in enumerate(self._sources)
        ]
        choices = tf.data.Dataset.range(first, ENDLESS, batches).map(slots).unbatch()
        return tf.data.Dataset.choose_from_datasets(streams, choices)


def _chained(numbers: range, part: Callable[[Any], Any]) -> Any:
    if len(numbers) == 1:
        return part(tf.constant(numbers.start, tf.int64))
    return tf.data.Dataset.range(numbers.start, numbers.stop).flat_map(as_written(part))


def _in_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each value in the row that the rising `rows` give it. The rows are filled up with zeros or empty texts."""
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    table = np.full((rows[-1] + 1, columns.max() + 1), b"" if values.dtype == object else 0, values.dtype)
    table[rows, columns] = values
    return table
