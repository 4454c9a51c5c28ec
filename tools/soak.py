"""Runs each reader, training, evaluation and detection for a long time, and judges the memory of each.

python tools/soak.py --out DIR [--minutes 30] [--model M] [CASE...]

The cases run at the same time, a process each, on small generated scenes: a leak shows by steps, not by pixels.
"""

import argparse
import contextlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import tfpipe
from tfpipe.memory.measure.recording import FILE_NAME, load_recording
from tfpipe.pipeline import feed
from tfpipe.sources.images import read_image
from tfpipe.sources.synthetic import Scenes
from tfpipe.tasks.east.evaluation import evaluate
from tfpipe.tasks.generate import DataRequest, generate, is_current
from tfpipe.tasks.training import train

SCENES = DataRequest(count=100, scene_size=128, files=4, split={"train": 0.96, "val": 0.04})
ENDLESS = {"shuffle": True, "epochs": None}
DETECTIONS = 10_000
STEPS_BETWEEN_EVALUATIONS = 100


def records(data: Path, model: str | None) -> Iterable[object]:
    opened, rng = tfpipe.Records(data / "train"), np.random.default_rng(0)
    return (opened[rng.integers(len(opened))] for _ in itertools.count())


def detections(data: Path, model: str | None) -> Iterable[object]:
    detector, rng = tfpipe.Detector(model, scales=[1]), np.random.default_rng(0)
    scene = read_image(Scenes(size=256)[0].image)
    # Mostly small, so that the run is short, and of thousands of different sizes.
    sides = np.clip(rng.lognormal(np.log(56), 0.5, (DETECTIONS, 2)), 8, 256).astype(int)
    return (detector(scene[:height, :width]) for height, width in sides)


LOOPS: dict[str, Callable[[Path, str | None], Iterable[object]]] = {
    "read": lambda data, _: tfpipe.read(data / "train", 4, **ENDLESS),
    "records": records,
    "feed": lambda data, _: feed(data / "train", 4, **ENDLESS),
    "east-stored": lambda data, _: tfpipe.east_dataset(data / "train", 2, augment=False, **ENDLESS),
    "east-fresh": lambda data, _: tfpipe.east_dataset(data / "train", 2, augment=True, size=64, **ENDLESS),
    "evaluate": lambda data, model: (evaluate(data / "val", model, scales=[0.5]) for _ in itertools.count()),
    "detect": detections,
}
CASES = (*LOOPS, "train")


def soak_loop(case: str, options: argparse.Namespace) -> None:
    """Detection ends after its count, the others after the time."""
    steps = iter(LOOPS[case](options.out / "data", options.model))
    next(steps)
    deadline = time.monotonic() + 60 * options.minutes
    with tfpipe.memory.Watcher(options.out / case / FILE_NAME, name=case) as watcher:
        for _ in steps:
            watcher.step()
            if case != "detect" and time.monotonic() > deadline:
                break


def soak_training(options: argparse.Namespace) -> None:
    """Training writes its own recording, and is stopped as a scheduler would stop it."""
    model_dir = options.out / "train"

    def stop_in_time() -> None:
        while not ((model_dir / FILE_NAME).exists() and load_recording(model_dir / FILE_NAME).readings):
            time.sleep(5)
        time.sleep(60 * options.minutes)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=stop_in_time, daemon=True).start()
    steps = 10**7
    length = {"max_steps": steps, "evaluations": steps // STEPS_BETWEEN_EVALUATIONS}
    with contextlib.suppress(SystemExit):
        train(options.out / "data", model_dir, init="none", batch_size=2, augmentation={"sizes": [64]}, **length)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; left out, all")
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the data, recordings and pages")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--model", help="for evaluate and detect; left out, the bundled one")
    parser.add_argument("--worker", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        soak_training(options) if options.worker == "train" else soak_loop(options.worker, options)
        return 0
    cases = options.cases or CASES
    if unfit := [case for case in cases if case not in CASES or (options.out / case).exists()]:
        parser.error(f"{', '.join(unfit)}: no such case, or {options.out} holds an earlier run of it")
    if not is_current(SCENES, options.out / "data"):
        generate(SCENES, options.out / "data")
    workers = {case: subprocess.Popen([sys.executable, *sys.argv, "--worker", case]) for case in cases}
    verdicts = []
    for case, worker in workers.items():
        report = None if worker.wait() else tfpipe.memory.write_report(options.out / case)
        print(report or f"{case} failed with exit code {worker.returncode}", flush=True)
        verdicts.append(report and report.verdict)
    return int(any(verdict != "steady" for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
