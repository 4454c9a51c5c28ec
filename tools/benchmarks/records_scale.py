"""Time and peak RSS as rows and shards grow. Each figure comes from a new process.

python tools/benchmarks/records_scale.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tfpipe.pipeline import feed, read
from tfpipe.records import verify, write

# (rows, shards, epochs). One epoch of 100,000 rows ends before the buffers are full, so ten are timed too.
SIZES = [(100_000, 10, 1), (100_000, 10, 10), (1_000_000, 10, 1), (1_000_000, 1000, 1)]
BATCH_SIZE = 256


def measure(job: str, folder: str, rows: int, shards: int, epochs: int) -> None:
    """A tiny data set goes first, so that loading libraries is not timed."""
    row = np.random.default_rng(0).random(250, np.float32)

    def written(path: Path, count: int) -> int:
        return write(({"x": row, "y": number % 10} for number in range(count)), path, shards=min(shards, count)).records

    jobs = {
        "write": written,
        "read": lambda path, _: sum(len(batch["y"]) for batch in read(path, BATCH_SIZE, shuffle=True, epochs=epochs)),
        "feed": lambda path, _: sum(len(batch["y"]) for batch in feed(path, BATCH_SIZE, shuffle=True, epochs=epochs)),
        "verify": lambda path, _: verify(path).records,
    }
    jobs[job](Path(folder, "tiny"), 10)
    started = time.perf_counter()
    done = jobs[job](Path(folder, "rows"), rows)
    seconds, peak_kib = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"  {job:8}{seconds:7.2f} s{seconds / done * 1e6:7.2f} us a row{peak_kib / 1024:7.0f} MiB", flush=True)


def main() -> None:
    for rows, shards, epochs in SIZES:
        print(f"{rows:,} rows in {shards:,} shards, epochs: {epochs}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for job in ("write", "read", "feed", "verify"):
                subprocess.run([sys.executable, __file__, job, folder, *map(str, (rows, shards, epochs))], check=True)


if __name__ == "__main__":
    measure(*sys.argv[1:3], *map(int, sys.argv[3:])) if sys.argv[1:] else main()
