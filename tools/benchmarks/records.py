"""Rows of 250 floats and a label: writing, reading, random access and verifying, beside the usual ways.

    python tools/benchmarks/records.py [--rows N] [--parts write,read,access,verify]

DALI, Grain and the `tfrecord` package are timed where they are installed.
"""

import argparse
import importlib.util
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.machine import usable_cores
from tfpipe.pipeline import feed, read
from tfpipe.records import Records, verify, write, write_dali_index

WIDTH = 250
ROWS_A_SHARD = 10_000
PEER_ROWS = 30_000  # The slow loops stop here.
ROUNDS = 3
LISTS = {"x": tf.io.FixedLenFeature([WIDTH], tf.float32), "y": tf.io.FixedLenFeature([], tf.int64)}


def compare(title: str, contenders: dict[str, Callable[[], int]], unit: str = "records") -> None:
    """Each contender returns how much it did. Rounds alternate, and each is given against the first contender."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
        started = time.perf_counter()
        rates[name].append(run() / (time.perf_counter() - started))
    medians = {name: np.median(values) for name, values in rates.items()}
    print(f"\n{title} ({unit} a second, median of {ROUNDS})")
    for name, rate in medians.items():
        print(f"  {name:58}{rate:>12,.0f}{rate / next(iter(medians.values())):>8.1f}x", flush=True)


def count(items: Iterable, each: int = 1) -> int:
    return each * sum(1 for _ in items)


def installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def shard_paths(data: Path) -> list[str]:
    return sorted(map(str, data.glob("*.tfrecords")))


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


def usual_recipe(data: Path, batch_size: int, parse_by_batch: bool) -> tf.data.Dataset:
    files = tf.data.Dataset.from_tensor_slices(shard_paths(data)).shuffle(1000).repeat()
    records = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=tf.data.AUTOTUNE).shuffle(10_000)
    if parse_by_batch:
        batches = records.batch(batch_size).map(lambda rows: tf.io.parse_example(rows, LISTS), tf.data.AUTOTUNE)
    else:
        batches = records.map(lambda row: tf.io.parse_single_example(row, LISTS), tf.data.AUTOTUNE).batch(batch_size)
    return batches.prefetch(tf.data.AUTOTUNE)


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


def time_reading(arrays: dict[str, np.ndarray], data: Path) -> None:
    """Each round makes a new iterator, so its start is in the figure."""
    rows = len(arrays["y"])
    for size in (256, 32):
        readers = {
            "interleave, shuffle, parse_single_example, batch": usual_recipe(data, size, False).take(rows // 4 // size),
            "the same, parsed by the batch": usual_recipe(data, size, True).take(rows // size),
            "tfpipe.read": read(data, size, shuffle=True, epochs=2, last_batch="drop"),
            "tfpipe.pipeline.feed": feed(data, size, shuffle=True, epochs=2, last_batch="drop"),
        }
        contenders = {name: partial(count, batches, size) for name, batches in readers.items()}
        if installed("nvidia") and installed("nvidia.dali"):
            contenders["DALI's CPU reader"] = dali_reader(data, size, rows // 2)
        compare(f"Shuffled batches of {size}", contenders)


def time_access(_: dict[str, np.ndarray], data: Path) -> None:
    records, paths = Records(data), shard_paths(data)
    numbers = np.random.default_rng(0).integers(len(records), size=PEER_ROWS).tolist()
    contenders: dict[str, Callable[[], int]] = {}

    def through(open_shard: Callable[[str], Iterable]) -> Callable[[], int]:
        return lambda: count(itertools.islice(itertools.chain.from_iterable(map(open_shard, paths)), PEER_ROWS))

    def parsed(payload: bytes) -> dict[str, np.ndarray]:
        lists = tf.train.Example.FromString(payload).features.feature
        return {"x": np.array(lists["x"].float_list.value, np.float32), "y": np.array(lists["y"].int64_list.value)}

    if installed("tfrecord"):
        from tfrecord.reader import tfrecord_loader

        description = {"x": "float", "y": "int"}
        contenders["tfrecord package, in order"] = through(lambda path: tfrecord_loader(path, None, description))
    contenders["Records, in order"] = lambda: count(records)
    contenders["Records[i], at random"] = lambda: count(map(records.__getitem__, numbers))
    if installed("grain"):
        import grain

        own_reader, no_threads = grain.experimental.TFRecordIterDataset, grain.ReadOptions(0, 0)
        shuffled = grain.MapDataset.source(records).shuffle(0)[:PEER_ROWS]
        batches = grain.MapDataset.source(feed(records, 256, shuffle=True, last_batch="drop"))
        contenders["Grain's TFRecordIterDataset and protobuf, in order"] = through(lambda p: own_reader(p).map(parsed))
        contenders["Grain over Records, shuffled"] = lambda: count(shuffled.to_iter_dataset(no_threads))
        contenders["Grain over a feed, shuffled batches of 256"] = lambda: count(
            batches.to_iter_dataset(no_threads), 256
        )
    compare("Without TensorFlow, one consumer", contenders)


def time_verifying(_: dict[str, np.ndarray], data: Path) -> None:
    def megabytes(paths: list[str]) -> int:
        assert not verify(paths).faults
        return sum(Path(path).stat().st_size for path in paths) // 10**6

    paths = shard_paths(data)
    contenders = {"verify, every shard": partial(megabytes, paths), "verify, one shard": partial(megabytes, paths[:1])}
    compare("Verifying from the page cache", contenders, "MB")


def main() -> None:
    parts = {"write": time_writing, "read": time_reading, "access": time_access, "verify": time_verifying}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--parts", default=",".join(parts))
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((arguments.rows, WIDTH), np.float32), "y": rng.integers(10, size=arguments.rows)}
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows")
        write(arrays, data, shards=max(1, arguments.rows // ROWS_A_SHARD))
        for part in arguments.parts.split(","):
            parts[part](arrays, data)


if __name__ == "__main__":
    main()
