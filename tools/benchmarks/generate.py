"""Times `tfpipe gen-data` as a user runs it, and records the peak memory of all its processes.

python tools/benchmarks/generate.py ICDAR2015_TRAIN_FOLDER [--only photos|crops|scenes|rows]
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    records: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    stored_bytes: int


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_gen_data(*arguments: object) -> Run:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "tfpipe.gen_data", *map(str, arguments), "--out", out, "--json"]
        started, cpu_before, peak = time.perf_counter(), children_cpu_seconds(), 0
        with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
            while job.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(process.memory_info().rss for process in (job, *job.children())))
                time.sleep(0.05)
            seconds, result = time.perf_counter() - started, json.load(job.stdout)
        if job.returncode:
            sys.exit(result["error"])
        stored = sum(path.stat().st_size for path in Path(out).rglob("*") if path.is_file())
    return Run(result["records"], seconds, children_cpu_seconds() - cpu_before, peak / 2**20, stored)


def linked_photos(source: Path, count: int, folder: Path) -> Path:
    """A folder of `count` links to the source's photos and labels, going round as often as needed."""
    photos = sorted(source.glob("*.jpg"))
    folder = folder / str(count)
    folder.mkdir()
    for number in range(count):
        photo = photos[number % len(photos)].resolve()
        (folder / f"img_{number}.jpg").symlink_to(photo)
        (folder / f"gt_img_{number}.txt").symlink_to(photo.with_name(f"gt_{photo.stem}.txt"))
    return folder


def report(name: str, run: Run) -> None:
    times = f"{run.seconds:.2f} | {run.cpu_seconds:.2f} | {run.records / run.seconds:,.0f}"
    print(f"| {name} | {run.records:,} | {times} | {run.peak_mib:.0f} | {run.stored_bytes / 1e6:,.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--only", choices=("photos", "crops", "scenes", "rows"), action="append")
    options = parser.parse_args()
    source = options.source
    run_gen_data("--count", 3, "--crops", 1)  # Fills Numba's cache, as the first run after an install does.
    print("| Input | Records | Seconds | CPU seconds | Records a second | Peak MiB | MB written |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as links:
        cases = {
            "photos": [
                (linked_photos(source, 1, Path(links)),),
                (source,),
                (linked_photos(source, 10_000, Path(links)),),
            ],
            "crops": [(source, "--crops", 4)],
            "scenes": [("--count", 100), ("--count", 1000), ("--count", 10_000)],
            "rows": [("--dataset", "numpy", "--num-tfrecord-files", 10)],
        }
        for name in options.only or cases:
            for arguments in cases[name]:
                report(name, run_gen_data(*arguments))
    print(f"\nThe source's JPEGs take {sum(path.stat().st_size for path in source.glob('*.jpg')) / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
