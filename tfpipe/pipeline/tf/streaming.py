"""Files that have no index, read from their start with no count of their records. It loads TensorFlow."""

import collections
import dataclasses
import hashlib
import itertools
import json
import logging
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.frameworks import tf
from tfpipe.pipeline.collate import chosen_features, with_lengths, with_validity
from tfpipe.pipeline.source import Data
from tfpipe.pipeline.tf.bridge import NUMBERS, TEXTS, call_python, each_pass
from tfpipe.pipeline.tf.error_relay import parsing_scope
from tfpipe.pipeline.tf.finishing import Finisher, Form
from tfpipe.pipeline.tf.graph import ENDLESS
from tfpipe.pipeline.tf.parse import as_written
from tfpipe.pipeline.tf.tensorflow_internals import shuffled
from tfpipe.plan import Order
from tfpipe.plan.keys import Purpose, permutation
from tfpipe.records import DamageError, Records
from tfpipe.records.codec.decoding import Decoder, payloads_of
from tfpipe.records.codec.framing import FRAME_BYTES, Fault, Frames
from tfpipe.records.features import RAW_FEATURES, Layout, checked_features
from tfpipe.records.random_access import FeaturesOption
from tfpipe.records.reading import indexes, storage
from tfpipe.records.reading.compression import file_pieces, sniff, uncompressed
from tfpipe.records.reading.discovery import describe, find_shards, missing_shards
from tfpipe.records.reading.feature_inference import FeatureInference

_logger = logging.getLogger(__name__)
_FILES_READ_AT_ONCE = 16
_BLOCK_BYTES = 256 << 10
_MAX_SHUFFLED_RECORDS = 1 << 18


def files_to_stream(data: Data, order: Order) -> dict[str, storage.Stamp] | None:
    """None where the records are to be counted first: if that takes no time, or if the order depends on it."""
    has_equal_steps = order.last_batch == "wrap" or (order.last_batch != "partial" and order.shard[1] > 1)
    if isinstance(data, (Records, Mapping)) or (order.epochs is not None and has_equal_steps):
        return None
    found = find_shards(data)
    if any(item.shard for item in found):
        return None
    paths = [item.path for item in found]
    is_remote = any(map(storage.is_remote, paths))
    stamps = storage.for_each(storage.stamp_of, paths, is_remote)
    if sum(stamp.size for stamp in stamps) <= order.window_mib * 2**20 or len(set(paths)) < len(paths):
        return None
    if all(storage.exists(path + indexes.DALI_SUFFIX) for path in paths):
        return None
    for fault in missing_shards(data, found):
        _logger.warning("%s, so only a part of the data is read.", fault)
    return {path: stamp for path, stamp in zip(paths, stamps, strict=True) if stamp.size}


class Streaming:
    """Workers share the files. A shuffle draws their order, interleaves them, and mixes records in a buffer."""

    def __init__(
        self,
        files: dict[str, storage.Stamp],
        order: Order,
        features: FeaturesOption,
        only: Sequence[str] | None,
        form: Form,
    ) -> None:
        self._paths, self._stamps, self._order, self._features = list(files), files, order, features
        self._recent: collections.deque[str] = collections.deque(maxlen=4 * _FILES_READ_AT_ONCE)
        # Of remote files, the payloads that are still to come, by (file, the number of their next block).
        self._scans: collections.OrderedDict[tuple[int, int], Iterator[bytes]] = collections.OrderedDict()
        sample, inference = _first_payloads(self._paths), FeatureInference()
        inference.add(frames := Frames.around(sample))
        self._record_bytes = float(frames.sizes.mean())
        self._block_records = max(1, int(_BLOCK_BYTES / self._record_bytes))
        wanted = RAW_FEATURES if features == "raw" else checked_features(features)  # type: ignore[arg-type]
        layout = Layout.SEQUENCE_EXAMPLE if inference.layout == Layout.SEQUENCE_EXAMPLE else Layout.EXAMPLE
        decoder = Decoder(
            chosen_features(describe(self._paths), wanted, only), Layout.RAW if features == "raw" else layout
        )
        with_validity(with_lengths(decoder.features), order)  # Refuses a feature with a name that the reader adds.
        is_short = order.epochs is not None and order.last_batch == "partial"
        finisher = Finisher(form, order, decoder, inference.stored_kinds, is_short)
        self._finisher = dataclasses.replace(finisher, scope=parsing_scope(self._raise_misfit))
        self.dataset = each_pass(order, self._one_pass)

    @property
    def input_identity(self) -> str:
        """By the files' names, sizes and times, since a fingerprint would read them."""
        files = [(posixpath.basename(path), *stamp) for path, stamp in self._stamps.items()]
        return json.dumps([hashlib.sha256(repr(files).encode()).hexdigest()[:16], *self._order.identity])

    def _one_pass(self, first_epoch: Any) -> Any:
        order, rows = self._order, self._finisher.rows_a_batch(self._record_bytes)
        epochs = tf.data.Dataset.range(first_epoch, ENDLESS if order.epochs is None else first_epoch + order.epochs)
        if order.epochs is None or order.batch_size == 1:
            records = epochs.flat_map(as_written(self._records)).skip(order.start_batch * order.batch_size)
            return self._finisher.finish(records.batch(rows))
        batches = epochs.flat_map(
            as_written(lambda epoch: self._records(epoch).batch(rows, order.last_batch == "drop"))
        )
        return self._finisher.finish(batches.skip(order.start_batch))

    def _records(self, epoch: Any) -> Any:
        order, (worker, workers) = self._order, self._order.shard
        files = tf.data.Dataset.from_tensor_slices(call_python(self._own_files, [epoch], NUMBERS)[0])
        read_file = as_written(self._remote_blocks if any(map(storage.is_remote, self._paths)) else self._local_blocks)
        # Large records would fill the memory if each of many files had a few waiting.
        fitting = int(order.window_mib * 2**20 / self._record_bytes)
        at_once = max(1, min(_FILES_READ_AT_ONCE, fitting)) if order.shuffle else 1
        records = files.interleave(read_file, at_once, num_parallel_calls=at_once, deterministic=True).unbatch()
        if len(self._paths) < workers:
            records = records.shard(workers, worker)
        return (
            shuffled(records, max(1, min(fitting, _MAX_SHUFFLED_RECORDS)), order.seed, epoch)
            if order.shuffle
            else records
        )

    def _own_files(self, epoch: int) -> np.ndarray:
        order, count = self._order, len(self._paths)
        worker, workers = order.shard if count >= order.shard[1] else (0, 1)
        files = permutation(count, order.seed, Purpose.FILES, epoch) if order.shuffle else np.arange(count)
        return files[files % workers == worker] if order.sticky else files[worker::workers]

    def _local_blocks(self, file: Any) -> Any:
        """TensorFlow's error names no file, and it passes over a file's being cut short, so the bytes are counted."""
        (opened,) = call_python(self._open, [file], tf.TensorSpec([2], tf.string))

        @as_written
        def counted(total: Any, payloads: Any) -> tuple[Any, Any]:
            def confirmed() -> Any:
                return call_python(self._confirm, [file, opened[1], total], TEXTS)[0]

            sizes = tf.cast(tf.strings.length(payloads), tf.int64) + FRAME_BYTES
            return total + tf.reduce_sum(sizes), tf.cond(tf.size(payloads) == 0, confirmed, lambda: payloads)

        records = tf.data.TFRecordDataset(opened[0], opened[1], _BLOCK_BYTES)
        blocks = records.batch(self._block_records).ignore_errors()
        end = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        return blocks.concatenate(end).scan(np.int64(0), counted)

    def _open(self, file: int) -> np.ndarray:
        """[path, compression], as TensorFlow spells them."""
        path = self._paths[file]
        self._require_unchanged(path)
        self._recent.append(path)
        return np.array([os.fsencode(path), (sniff(path)[0] or "").upper().encode()], object)

    def _confirm(self, file: int, compression: bytes, size_read: int) -> np.ndarray:
        path = self._paths[file]
        self._require_unchanged(path)
        size = self._stamps[path].size
        if compression == b"GZIP":  # It ends with the low bits of its size, unless it is several files joined.
            with Path(path).open("rb") as stream:
                stream.seek(max(0, size - 4))
                size = size_read >> 32 << 32 | int.from_bytes(stream.read(), "little")
        if (size != size_read or compression == b"ZLIB") and sum(run.sizes.sum() for run in _runs(path)) != size_read:
            raise OSError(f"TensorFlow failed to read {path}, though its records are sound; try again.")
        return np.empty(0, object)

    def _remote_blocks(self, file: Any) -> Any:
        block = as_written(lambda number: call_python(self._fetch_block, [file, number], TEXTS)[0])
        return tf.data.Dataset.range(ENDLESS).map(block).take_while(as_written(lambda payloads: tf.size(payloads) > 0))

    def _fetch_block(self, file: int, number: int) -> np.ndarray:
        """Empty at the file's end. After a checkpoint is restored, the blocks before this one are read past."""
        path = self._paths[file]
        if (payloads := self._scans.pop((file, number), None)) is None:
            self._require_unchanged(path)
            self._recent.append(path)
            payloads = itertools.islice(_payloads(path), number * self._block_records, None)
        if block := list(itertools.islice(payloads, self._block_records)):
            self._scans[file, number + 1] = payloads
        if len(self._scans) > 8 * _FILES_READ_AT_ONCE:  # Iterators that were dropped leave theirs behind.
            self._scans.popitem(last=False)
        return np.array(block, object)

    def _require_unchanged(self, path: str) -> None:
        if not storage.exists(path) or storage.stamp_of(path) != self._stamps[path]:
            raise DamageError(f"{path} has been changed or removed since it was opened. Open the data again.")

    def _raise_misfit(self) -> None:
        for path in dict.fromkeys(reversed(self._recent)):
            collections.deque(Records(path, features=self._finisher.decoder.features), maxlen=0)


def _first_payloads(paths: list[str]) -> list[bytes]:
    """About a block of them."""
    sample, size = [], 0
    for payload in itertools.chain.from_iterable(map(_payloads, paths)):
        sample.append(payload)
        if (size := size + len(payload) + FRAME_BYTES) >= _BLOCK_BYTES:
            break
    if not sample:
        raise InputError(f"{describe(paths)} holds no records.")
    return sample


def _payloads(path: str) -> Iterator[bytes]:
    return itertools.chain.from_iterable(map(payloads_of, _runs(path)))


def _runs(path: str) -> Iterator[Frames]:
    """A file's records, as they are read. It raises at the first fault."""
    for found in indexes.scan(path, uncompressed(file_pieces(path), sniff(path)[0])):
        if isinstance(found, Fault):
            raise found.error()
        yield found
