"""Rows of 250 floats without TensorFlow: `Records` beside Grain and the `tfrecord` package, then `verify`.

pip install grain tfrecord
python tools/benchmarks/records_access.py [--rows N]
"""

import argparse
import itertools
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import grain
import numpy as np
from records_common import PEER_ROWS, compare, count, float_rows, shard_paths
from tfrecord.example_pb2 import Example
from tfrecord.reader import tfrecord_loader

from tfpipe.pipeline import feed
from tfpipe.records import Records, verify


def parsed(payload: bytes) -> dict[str, np.ndarray]:
    lists = Example.FromString(payload).features.feature
    return {"x": np.array(lists["x"].float_list.value, np.float32), "y": np.array(lists["y"].int64_list.value)}


def time_access(data: Path) -> None:
    records, paths = Records(data), shard_paths(data)
    numbers = np.random.default_rng(0).integers(len(records), size=PEER_ROWS).tolist()

    def through(open_shard: Callable[[str], Iterable]) -> Callable[[], int]:
        return lambda: count(itertools.islice(itertools.chain.from_iterable(map(open_shard, paths)), PEER_ROWS))

    grains_own, no_threads = grain.experimental.TFRecordIterDataset, grain.ReadOptions(0, 0)
    shuffled = grain.MapDataset.source(records).shuffle(0)[:PEER_ROWS]
    batches = grain.MapDataset.source(feed(records, 256, shuffle=True, last_batch="drop"))
    contenders = {
        "tfrecord package, in order": through(lambda path: tfrecord_loader(path, None, {"x": "float", "y": "int"})),
        "Grain's TFRecordIterDataset and protobuf, in order": through(lambda path: grains_own(path).map(parsed)),
        "Records, in order": partial(count, records),
        "Records[i], at random": lambda: count(map(records.__getitem__, numbers)),
        "Grain over Records, shuffled": lambda: count(shuffled.to_iter_dataset(no_threads)),
        "Grain over a feed, shuffled batches of 256": lambda: count(batches.to_iter_dataset(no_threads), 256),
    }
    compare("One consumer", contenders)


def time_verifying(data: Path) -> None:
    def megabytes(paths: list[str]) -> int:
        assert not verify(paths).faults
        return sum(Path(path).stat().st_size for path in paths) // 10**6

    paths = shard_paths(data)
    contenders = {"verify, every shard": partial(megabytes, paths), "verify, one shard": partial(megabytes, paths[:1])}
    compare("Verifying from the page cache", contenders, "MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    with float_rows(parser.parse_args().rows) as (_, data):
        time_access(data)
        time_verifying(data)


if __name__ == "__main__":
    main()
