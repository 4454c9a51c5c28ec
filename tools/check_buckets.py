"""Kills real writers and trainers that work in a bucket, at random requests, and checks what each kill leaves.

The store is an S3 server that this starts on loopback, and one request in twenty fails throughout.
"""

import argparse
import random
import subprocess
import sys
import tempfile

import numpy as np

from tfpipe._common import bucket_client
from tfpipe._common.files import as_path
from tfpipe.estimator.checkpoints import list_checkpoints, load_checkpoint
from tfpipe.estimator.exporters import exported_evaluation, latest_export
from tfpipe.records import Records, find_splits
from tools import bucket_server

# The command line, with a lock that expires sooner, since every kill leaves one to wait for.
_TFPIPE = (
    "from tfpipe._common import bucket_lease; bucket_lease.RENEWAL_SECONDS, bucket_lease.EXPIRY_SECONDS = 1, 4;"
    "from tfpipe.cli.app import main; main()"
)
_ROWS = ("gen-data", "--dataset=numpy", "--count=600", "--split=train=0.5,val=0.5", "--num-tfrecord-files=2")
_TRAINING = ("--max-steps=200", "--batch-size=8")


def run(proxy: bucket_server.Proxy, *words: str, writes: int | None = None) -> bool:
    """Runs a command, or kills it as it sends its write of that number. Returns whether it was killed."""
    sent = []

    def count(request: str) -> None:
        if not request.startswith(("GET", "HEAD")) and not request.endswith("lock"):
            sent.append(request)
            if len(sent) == writes:
                job.kill()

    proxy.network = bucket_server.Network(fault_every=20, before=count)
    job = subprocess.Popen([sys.executable, "-c", _TFPIPE, *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output, _ = job.communicate()
    if job.returncode > 0:
        sys.exit(f"tfpipe {' '.join(words)} failed:\n{output.decode()}")
    return job.returncode < 0


def kill_writers(proxy: bucket_server.Proxy, data: str, kills: int) -> None:
    def seed_of_the_rows() -> int:
        splits = [Records(folder) for folder in find_splits(data).values()]
        assert [len(list(records)) for records in splits] == [300, 300]
        (seed,) = {records.metadata["request"]["seed"] for records in splits}
        return seed

    run(proxy, *_ROWS, "--seed=0", "--out", data)
    old = 0
    for new in range(1, kills + 1):
        writes = random.randint(1, 50)
        was_killed = run(proxy, *_ROWS, f"--seed={new}", "--delete", "--out", data, writes=writes)
        found = seed_of_the_rows()
        assert found in (old, new)
        print(
            f"writer {'killed at write' if was_killed else 'done before write'} {writes}:",
            "old" if found == old else "new",
        )
        old = found
    run(proxy, *_ROWS, "--seed=0", "--delete", "--out", data)
    assert len(bucket_client.objects_below(data)) == 10


def kill_trainers(proxy: bucket_server.Proxy, data: str, model_dir: str, kills: int) -> None:
    for _ in range(kills):
        writes = random.randint(4, 30)
        was_killed = run(proxy, "train", data, "--model-dir", model_dir, *_TRAINING, writes=writes)
        steps = [load_checkpoint(path).state.step for path in list_checkpoints(as_path(model_dir))]
        if export := latest_export(model_dir, "best"):
            assert exported_evaluation(export)
            assert (export / "saved_model.pb").is_file()
        print(f"trainer {'killed at write' if was_killed else 'done before write'} {writes}: checkpoints {steps}")
    with tempfile.TemporaryDirectory() as unbroken:
        for folder in (model_dir, unbroken):
            run(proxy, "train", data, "--model-dir", folder, *_TRAINING)
        ours, theirs = (load_checkpoint(list_checkpoints(as_path(folder))[-1]) for folder in (model_dir, unbroken))
    np.testing.assert_equal(ours.arrays, theirs.arrays)
    print("the killed run ends with exactly the variables of an unbroken run in a local folder")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.check_buckets", description=__doc__)
    parser.add_argument("--writers", type=int, default=10, help="how many to kill")
    parser.add_argument("--trainers", type=int, default=4, help="how many to kill")
    parser.add_argument("--minio", metavar="PROGRAM", help="serve the bucket with MinIO, not with moto")
    options = parser.parse_args()
    listener = bucket_server.reserved_port()
    bucket_server.aim_at(listener.getsockname()[1])
    with bucket_server.s3_server(options.minio) as port:
        proxy = bucket_server.Proxy(listener, port)
        bucket = bucket_server.make_bucket("kills")
        kill_writers(proxy, f"{bucket}/data", options.writers)
        kill_trainers(proxy, f"{bucket}/data", f"{bucket}/run", options.trainers)


if __name__ == "__main__":
    main()
