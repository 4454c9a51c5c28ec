"""Rows of 250 floats and a label: writing and reading, beside the usual TensorFlow recipes and DALI, if installed.

python tools/benchmarks/records.py [--rows N]
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from records_common import PEER_ROWS, WIDTH, compare, count, float_rows, rows_of, shard_paths

from tfpipe.frameworks import tf
from tfpipe.machine import usable_cores
from tfpipe.pipeline import feed, read
from tfpipe.records import write, write_dali_index

LISTS = {"x": tf.io.FixedLenFeature([WIDTH], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}


def time_writing(arrays: dict[str, np.ndarray], data: Path) -> None:
    rows = len(arrays["y"])

    def example_loop(out: Path) -> int:
        with tf.io.TFRecordWriter(str(out)) as writer:
            for x, y in itertools.islice(zip(*arrays.values(), strict=True), PEER_ROWS):
                lists = {
                    "x": tf.train.Feature(float_list=tf.train.FloatList(value=x)),
                    "y": tf.train.Feature(int64_list=tf.train.Int64List(value=[y])),
                }
                writer.write(tf.train.Example(features=tf.train.Features(feature=lists)).SerializeToString())
        return min(rows, PEER_ROWS)

    def from_dicts(out: Path) -> int:
        return write(({"x": x, "y": y} for x, y in zip(*arrays.values(), strict=True)), out).records

    def in_new_folder(writer: Callable[[Path], int]) -> int:
        with tempfile.TemporaryDirectory(dir=data.parent) as folder:
            return writer(Path(folder, "out"))

    writers = {
        "tf.train.Example loop": example_loop,
        "tfpipe.write, dicts": from_dicts,
        "tfpipe.write, whole arrays": lambda out: write(arrays, out).records,
    }
    compare("Writing", {name: partial(in_new_folder, writer) for name, writer in writers.items()})


def usual_recipe(data: Path, batch_size: int) -> tf.data.Dataset:
    files = tf.data.Dataset.from_tensor_slices(shard_paths(data)).shuffle(1000).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE).shuffle(10_000)
    parsed = records.map(lambda row: tf.io.parse_single_example(row, LISTS), tf.data.AUTOTUNE)
    return parsed.batch(batch_size).prefetch(tf.data.AUTOTUNE)


def tuned_recipe(data: Path, batch_size: int, lists: dict) -> tf.data.Dataset:
    """The fastest stock pipeline that we found: no thread hand-over for each record, and parsing by the batch."""
    files = tf.data.Dataset.from_tensor_slices(shard_paths(data)).shuffle(1000).repeat()
    batches = files.interleave(tf.data.TFRecordDataset, 8).shuffle(10_000).batch(batch_size)
    return batches.map(lambda rows: tf.io.parse_example(rows, lists), tf.data.AUTOTUNE).prefetch(2)


def dali_reader(data: Path, batch_size: int, rows: int) -> Callable[[], int]:
    from nvidia import dali
    from nvidia.dali import tfrecord

    indexes = list(map(str, write_dali_index(data, data.parent / "dali")))
    lists = {
        "x": tfrecord.FixedLenFeature([WIDTH], tfrecord.float32, 0.0),
        "y": tfrecord.FixedLenFeature([], tfrecord.int64, 0),
    }
    pipeline = dali.Pipeline(batch_size, usable_cores(), device_id=None)
    with pipeline:
        parsed = dali.fn.readers.tfrecord(
            path=shard_paths(data), index_path=indexes, features=lists, random_shuffle=True, initial_fill=10_000
        )
        pipeline.set_outputs(parsed["x"], parsed["y"])
    steps = range(rows // batch_size)
    return lambda: count(([part.as_array() for part in pipeline.run()] for _ in steps), batch_size)


def time_reading(rows: int, data: Path) -> None:
    """Each round makes a new iterator, so its start is in the figure."""
    for size in (256, 32):
        readers = {
            "interleave, shuffle, parse_single_example, batch": usual_recipe(data, size).take(rows // 4 // size),
            "stock tf.data, tuned by hand": tuned_recipe(data, size, LISTS).take(rows // size),
            "tfpipe.read": read(data, size, shuffle=True, epochs=2, last_batch="drop"),
            "tfpipe.pipeline.feed": feed(data, size, shuffle=True, epochs=2, last_batch="drop"),
        }
        contenders = {name: rows_of(batches, size) for name, batches in readers.items()}
        if find_spec("nvidia") and find_spec("nvidia.dali"):
            contenders["DALI's CPU reader"] = dali_reader(data, size, rows // 2)
        compare(f"Shuffled batches of {size}", contenders)


def time_variable_lengths(rows: int, data: Path) -> None:
    rng = np.random.default_rng(0)
    lengths = rng.integers(5, 200, size=rows)
    write({"tokens": np.split(rng.integers(30_000, size=lengths.sum()), np.cumsum(lengths)[:-1])}, data, shards=8)
    lists = {"tokens": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)}
    readers = {
        "stock tf.data, tuned by hand": tuned_recipe(data, 32, lists).take(rows // 32),
        "tfpipe.read": read(data, 32, shuffle=True, last_batch="drop"),
        "tfpipe.pipeline.feed": feed(data, 32, shuffle=True, last_batch="drop"),
    }
    compare("Padded batches of 32 lists of 5 to 199 tokens", {name: rows_of(it, 32) for name, it in readers.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    with float_rows(parser.parse_args().rows) as (arrays, data):
        time_writing(arrays, data)
        time_reading(len(arrays["y"]), data)
        time_variable_lengths(len(arrays["y"]), data.with_name("tokens"))


if __name__ == "__main__":
    main()
