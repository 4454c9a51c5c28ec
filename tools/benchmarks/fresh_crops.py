"""Fresh 512 px training samples a second: `east_dataset` beside PaddleOCR's EAST loader, each on every core.

pip install --no-deps --target PEERS paddleocr==2.10.0
python tools/benchmarks/fresh_crops.py LABELLED_PHOTOS PEERS
"""

import argparse
import multiprocessing
import runpy
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import tfpipe
from tfpipe.machine import usable_cores
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.tasks.generate import DataRequest, generate

BATCH = 16


def paddle_worker(peers: Path, samples: list[Sample], seconds: float) -> float:
    """Samples that it drops are not delivered. It is spared collating them and sending them to a parent."""
    cv2.setNumThreads(0)
    process = runpy.run_path(str(peers / "paddleocr/ppocr/data/imaug/east_process.py"))["EASTProcessTrain"]()
    rng, delivered, started = np.random.default_rng(), 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        sample = samples[rng.integers(len(samples))]
        image = cv2.imdecode(np.fromfile(sample.image, np.uint8), cv2.IMREAD_COLOR)
        delivered += process({"image": image, "polys": sample.quads.copy(), "ignore_tags": sample.ignore}) is not None
    return delivered / spent


def our_rate(shards: Path, seconds: float, **options: object) -> float:
    batches = iter(tfpipe.east_dataset(shards, BATCH, size=512, augment=True, shuffle=True, epochs=None, **options))
    for _ in range(len(tfpipe.Records(shards)) // BATCH + 8):  # One epoch, which fills the cache.
        next(batches)
    delivered, started = 0, time.perf_counter()
    while (spent := time.perf_counter() - started) < seconds:
        delivered += len(next(batches)[0])
    return delivered / spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--seconds", type=float, default=8)
    arguments = parser.parse_args()
    job = arguments.peers, read_labels(arguments.photos), arguments.seconds
    with multiprocessing.get_context("spawn").Pool(usable_cores()) as pool:
        peer = sum(pool.starmap(paddle_worker, [job] * usable_cores()))
    print(f"{'PaddleOCR, a process a core':36}{peer:7.0f}/s")
    cases = {
        "east_dataset": {},
        'east_dataset, cache="memory"': {"cache": "memory"},
        "east_dataset, tensorflow=False": {"tensorflow": False},
    }
    with tempfile.TemporaryDirectory() as folder:
        generate(DataRequest(arguments.photos), folder)
        for name, options in cases.items():
            rate = our_rate(Path(folder), arguments.seconds, **options)
            print(f"{name:36}{rate:7.0f}/s {rate / peer:5.1f}x")


if __name__ == "__main__":
    main()
