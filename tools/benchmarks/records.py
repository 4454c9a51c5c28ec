"""Writing and reading plain records, beside the usual TensorFlow recipes, DALI, Grain and the `tfrecord` package."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import tfpipe
from tfpipe._common.machine import usable_cores
from tools.benchmarks.harness import Call, Table, Work
from tools.benchmarks.record_inputs import KINDS, ROWS, Kind, shard_paths

_SLOW_RECORDS = 20_000  # A pass of the slow loops stops here.


def _count(items: Iterable, each: int = 1) -> int:
    return each * sum(1 for _ in items)


def _in_new_folder(write: Callable[[Path], int]) -> Work:
    def work() -> int:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            return write(Path(folder))

    return work


def writing(kind: Kind, as_columns: bool = False) -> Work:
    columns, options = kind.columns(), {"shards": kind.shards, "compression": kind.compression}

    def write(folder: Path) -> int:
        examples = columns if as_columns else ({"x": x, "y": y} for x, y in zip(*columns.values(), strict=True))
        return tfpipe.write(examples, folder / "out", **options).records

    return _in_new_folder(write)


def example_loop(kind: Kind) -> Work:
    from tfpipe.frameworks import tf

    rows = list(zip(*kind._replace(records=min(kind.records, _SLOW_RECORDS)).columns().values(), strict=True))
    feature = {
        "floats": lambda x: tf.train.Feature(float_list=tf.train.FloatList(value=x)),
        "bytes": lambda x: tf.train.Feature(bytes_list=tf.train.BytesList(value=[x])),
        "tokens": lambda x: tf.train.Feature(int64_list=tf.train.Int64List(value=x)),
    }

    def write(folder: Path) -> int:
        step = kind.records // kind.shards
        for start in range(0, len(rows), step):
            with tf.io.TFRecordWriter(str(folder / str(start)), (kind.compression or "").upper()) as writer:
                for x, y in rows[start : start + step]:
                    lists = {"x": feature[kind.content](x), "y": feature["tokens"]([y])}
                    writer.write(tf.train.Example(features=tf.train.Features(feature=lists)).SerializeToString())
        return len(rows)

    return _in_new_folder(write)


def _epochs_of(make_batches: Callable[[], Iterable], batch_size: int) -> Work:
    """Opening the data and starting an iterator are timed. Closing one is not: it can wait for TensorFlow's tuner."""
    iterators = []

    def work() -> int:
        iterators.append(iter(make_batches()))
        return _count(iterators[-1], batch_size)

    return work


def reading(kind: Kind, data: Path, tensorflow: bool = True, epochs: int = 1) -> Work:
    from tfpipe.pipeline import feed

    read = tfpipe.read if tensorflow else feed
    read(data, 1)  # Loads the framework.
    options = {"shuffle": True, "last_batch": "drop", "epochs": epochs}
    return _epochs_of(lambda: read(data, kind.batch_size, **options), kind.batch_size)


def stock_reading(kind: Kind, data: Path, is_tuned: bool, epochs: int = 1) -> Work:
    """Tuned, it is the fastest stock pipeline that we found: no thread hand-over a record, and parsing by the batch."""
    from tfpipe.frameworks import tf

    x = {
        "floats": tf.io.FixedLenFeature([kind.width], tf.float32),
        "bytes": tf.io.FixedLenFeature([], tf.string),
        "tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    }[kind.content]
    lists, auto = {"x": x, "y": tf.io.FixedLenFeature([], tf.int64)}, tf.data.AUTOTUNE
    buffer = min(10_000, 10**8 // kind.width)

    def open_shard(path: Any) -> Any:
        return tf.data.TFRecordDataset(path, (kind.compression or "").upper())

    def batches() -> Any:
        files = tf.data.Dataset.from_tensor_slices(shard_paths(data)).shuffle(kind.shards).repeat(epochs)
        if is_tuned:
            payloads = files.interleave(open_shard, 8).shuffle(buffer).batch(kind.batch_size, drop_remainder=True)
            return payloads.map(lambda rows: tf.io.parse_example(rows, lists), auto).prefetch(2)
        payloads = files.interleave(open_shard, num_parallel_calls=auto).take(_SLOW_RECORDS).shuffle(buffer)
        rows = payloads.map(lambda row: tf.io.parse_single_example(row, lists), auto)
        batched = rows.padded_batch if kind.content == "tokens" else rows.batch
        return batched(kind.batch_size, drop_remainder=True).prefetch(auto)

    return _epochs_of(batches, kind.batch_size)


def dali_reading(kind: Kind, data: Path) -> Work:
    from nvidia import dali
    from nvidia.dali import tfrecord

    from tfpipe.records import write_dali_index

    indexes = list(map(str, write_dali_index(data, "indexes")))
    lists = {
        "x": tfrecord.FixedLenFeature([kind.width], tfrecord.float32, 0.0),
        "y": tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }
    pipeline = dali.Pipeline(kind.batch_size, usable_cores(), device_id=None)
    with pipeline:
        parsed = dali.fn.readers.tfrecord(
            path=shard_paths(data), index_path=indexes, features=lists, random_shuffle=True, initial_fill=10_000
        )
        pipeline.set_outputs(parsed["x"], parsed["y"])
    return lambda: _count(([part.as_array() for part in pipeline.run()] for _ in range(200)), kind.batch_size)


def one_by_one(data: Path, at_random: bool = False) -> Work:
    records = tfpipe.Records(data)
    numbers = np.random.default_rng(0).integers(len(records), size=_SLOW_RECORDS).tolist()
    return lambda: _count(map(records.__getitem__, numbers) if at_random else records[:_SLOW_RECORDS])


def peer_one_by_one(data: Path, by_grain: bool) -> Work:
    from tfrecord.example_pb2 import Example
    from tfrecord.reader import tfrecord_loader

    def parsed(payload: bytes) -> dict[str, np.ndarray]:
        lists = Example.FromString(payload).features.feature
        return {"x": np.array(lists["x"].float_list.value, np.float32), "y": np.array(lists["y"].int64_list.value)}

    def open_shard(path: str) -> Iterable:
        if not by_grain:
            return tfrecord_loader(path, None, {"x": "float", "y": "int"})
        import grain

        return grain.experimental.TFRecordIterDataset(path).map(parsed)

    return lambda: _count(
        itertools.islice(itertools.chain.from_iterable(map(open_shard, shard_paths(data))), _SLOW_RECORDS)
    )


def sampling(data: Path) -> Work:
    from tfpipe.pipeline import Sampler

    return lambda: sum(map(len, Sampler(tfpipe.Records(data), ROWS.batch_size, shuffle=True)))


def verifying(data: Path, by_tensorflow: bool = False) -> Work:
    from tfpipe.records import verify

    megabytes = sum(map(os.path.getsize, shard_paths(data))) / 1e6
    if by_tensorflow:
        from tfpipe.frameworks import tf

        return lambda: megabytes * bool(_count(tf.data.TFRecordDataset(shard_paths(data)).batch(1024)))
    return lambda: megabytes * bool(verify(data).records)


def _writing_table(kind: Kind) -> Table:
    columns = [Call("`write`, whole arrays", writing, kind, True)] * (kind == ROWS)
    loop = Call("`tf.train.Example` loop", example_loop, kind, peer="tensorflow")
    return Table(f"Writing {kind.title}", [Call("`write`", writing, kind), *columns, loop], "Records")


def _reading_table(kind: Kind) -> Table:
    rows = [
        Call("`read`", reading, kind, kind.stored),
        Call("`feed`", reading, kind, kind.stored, False),
        Call("the usual tf.data recipe", stock_reading, kind, kind.stored, False, peer="tensorflow"),
        Call("tf.data, tuned by hand", stock_reading, kind, kind.stored, True, peer="tensorflow"),
        *[Call("DALI's CPU reader", dali_reading, kind, kind.stored, peer="nvidia")] * (kind == ROWS),
    ]
    return Table(f"Reading {kind.title}, in batches of {kind.batch_size}", rows, "Records")


TABLES = [
    *map(_writing_table, KINDS),
    *map(_reading_table, KINDS),
    Table(
        "Five epochs of 1 KB rows, in which building the graph counts for less",
        [
            Call("`read`", reading, ROWS, ROWS.stored, True, 5),
            Call("`feed`", reading, ROWS, ROWS.stored, False, 5),
            Call("tf.data, tuned by hand", stock_reading, ROWS, ROWS.stored, True, 5, peer="tensorflow"),
        ],
        "Records",
    ),
    Table(
        "One record at a time, 1 KB rows",
        [
            Call("`Records`, in order", one_by_one, ROWS.stored),
            Call("`Records[i]`, at random", one_by_one, ROWS.stored, True),
            Call("`Sampler`, shuffled record numbers", sampling, ROWS.stored),
            Call("the `tfrecord` package, in order", peer_one_by_one, ROWS.stored, False, peer="tfrecord"),
            Call("Grain's `TFRecordIterDataset`, in order", peer_one_by_one, ROWS.stored, True, peer="grain"),
        ],
        "Records",
    ),
    Table(
        "Checking both CRCs, 1 KB rows",
        [
            Call("`verify`", verifying, ROWS.stored),
            Call("a pass of `TFRecordDataset`", verifying, ROWS.stored, True, peer="tensorflow"),
        ],
        "MB",
    ),
]
