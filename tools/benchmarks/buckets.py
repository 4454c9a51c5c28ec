"""A shuffled epoch from an S3 server on loopback, through a proxy that delays and limits it as a real store does.

It needs MinIO's `minio` on the PATH. moto, which the tests use, answers too few requests a second to show anything.
"""

import atexit
import contextlib
import functools
import itertools
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tfpipe
from tfpipe._common.files import as_path
from tfpipe.pipeline import feed
from tools import bucket_server
from tools.benchmarks.harness import Call, Figure, Table, Work
from tools.benchmarks.workspace import Workspace

_BUCKET = "benchmark"
_DATA_BYTES, _SHARDS = 500_000_000, 8
_RECORD_BYTES = {"photos": 100_000, "rows": 1_000}
_BATCH_SIZE = {"photos": 32, "rows": 256}
_PASS_MARK = "a-pass-begins"


@functools.cache
def _proxy() -> bucket_server.Proxy:
    if not (minio := shutil.which("minio")):
        raise RuntimeError("minio is not on the PATH; conda-forge has it as minio-server.")
    running, listener = contextlib.ExitStack(), bucket_server.reserved_port()
    atexit.register(running.close)
    bucket_server.aim_at(listener.getsockname()[1])
    proxy = bucket_server.Proxy(listener, running.enter_context(bucket_server.s3_server(minio)))
    bucket_server.make_bucket(_BUCKET)
    return proxy


@functools.cache
def _stored_bytes(kind: str) -> int:
    """Writes the data set on first use."""
    _proxy().network = bucket_server.Network()
    values = np.random.default_rng(0).random((_DATA_BYTES // _RECORD_BYTES[kind], _RECORD_BYTES[kind] // 4), np.float32)
    manifest = tfpipe.write({"id": np.arange(len(values)), "values": values}, _url(kind), shards=_SHARDS)
    return sum(shard.size for shard in manifest.shards)


class FromBucket(Call):
    """The server and the proxy are in other processes than the reader, on the same cores."""

    def __init__(self, *arguments: object, fault_every: int | None = None, **options: object) -> None:
        super().__init__(*arguments, **options)
        self._fault_every = fault_every

    def measure(self, workspace: Workspace) -> Figure:
        size = _stored_bytes(self.arguments[0])
        network = _proxy().network = bucket_server.Network(0.030, 20e6, self._fault_every)
        figure = super().measure(workspace)
        passes = len({line for line in network.requests if _PASS_MARK in line})
        note = f"fetched {network.answered_bytes / passes / size:.3f} times its bytes"
        return figure._replace(note=f"{note} in {len(network.requests) // passes:,} requests")


def _url(kind: str) -> str:
    return f"s3://{_BUCKET}/{kind}"


def _marked(work: Work) -> Work:
    """Tells the proxy of each pass, so that it can count bytes by the pass."""
    passes = itertools.count()
    return lambda: as_path(_url(f"{_PASS_MARK}-{next(passes)}")).is_file() or work()


def shuffled_epoch(kind: str, in_tensorflow: bool = False) -> Work:
    """From opening the data set to its last batch. Every record must arrive once."""
    reader = tfpipe.read if in_tensorflow else feed
    with tempfile.TemporaryDirectory() as folder:  # Loads the compiled code.
        tfpipe.write({"id": np.arange(4), "values": np.zeros((4, 4), np.float32)}, f"{folder}/data")
        list(reader(f"{folder}/data", 2, shuffle=True))

    def work() -> float:
        ids = np.concatenate([np.array(batch["id"]) for batch in reader(_url(kind), _BATCH_SIZE[kind], shuffle=True)])
        if not np.array_equal(np.sort(ids), np.arange(_DATA_BYTES // _RECORD_BYTES[kind])):
            raise RuntimeError("records were lost or repeated")
        return _DATA_BYTES / 1e6

    return _marked(work)


def streamed(kind: str, at_once: int) -> Work:
    """Whole objects, neither checked, parsed nor shuffled."""
    from obstore.store import from_url

    store = from_url(_url(kind), client_options={"allow_http": True})
    names = [entry["path"] for entry in store.list().collect() if entry["path"].endswith(".tfrecords")]

    def work() -> float:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda name: sum(map(len, store.get(name).stream(1 << 20))), names))
        return _DATA_BYTES / 1e6

    return _marked(work)


TABLES = [
    Table(
        "500 MB in a bucket, at 30 ms a request and 20 MB/s a connection",
        [
            FromBucket("`feed`, shuffled, 100 kB records", shuffled_epoch, "photos"),
            FromBucket("`feed`, shuffled, 1 kB records", shuffled_epoch, "rows"),
            FromBucket("`read`, shuffled, 100 kB records", shuffled_epoch, "photos", True),
            FromBucket("`feed`, one request in twenty failing", shuffled_epoch, "photos", fault_every=20),
            FromBucket("Streaming the objects one after another", streamed, "photos", 1, peer="obstore"),
            FromBucket("Streaming all eight objects at once", streamed, "photos", _SHARDS, peer="obstore"),
        ],
        "MB",
    )
]
