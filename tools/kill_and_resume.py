"""Kills `tfpipe train` again and again, and checks that it ends bit-identical to an unbroken run.

    python tools/kill_and_resume.py DATA --out FOLDER --kills 20 -- --max-steps 200 --recipe recipe.toml

The kills are spread evenly over the run's steps. Each waits for a checkpoint at its step or beyond, so give the recipe
a small `checkpoint_secs`. Every other kill then falls inside the next checkpoint's write, and the rest at a random
moment. Exits 1 on a difference.
"""

import argparse
import json
import multiprocessing
import os
import random
import signal
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

from tfpipe.cli import app
from tfpipe.estimator.checkpoints import list_checkpoints, load_latest
from tfpipe.estimator.exporters import exported_evaluation, latest_export
from tfpipe.inference.model_file import BEST_EXPORT

_POLL_SECS = 0.0005
_SLOW_POLL_SECS = 0.02


def start(data: Path, model_dir: Path, options: list[str]) -> BaseProcess:
    """Forked from a server that has imported TensorFlow, which spares each start those seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfpipe.estimator.estimator", "tfpipe.tasks.training"])
    words = ["train", str(data), "--model-dir", str(model_dir), *options]
    job = context.Process(target=run_command, args=(words, model_dir.with_suffix(".log")))
    job.start()
    return job


def run_command(words: list[str], log: Path) -> None:
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    app.main(words)


def run_to_the_end(data: Path, model_dir: Path, options: list[str]) -> None:
    job = start(data, model_dir, options)
    job.join()
    if job.exitcode:
        sys.exit(f"training failed:\n{model_dir.with_suffix('.log').read_text()}")


def half_written(model_dir: Path) -> set[Path]:
    return set(model_dir.glob("checkpoints/.*.partial*"))


def saved_step(model_dir: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in list_checkpoints(model_dir)), default=0)


def kill_once(job: BaseProcess, model_dir: Path, step: int, in_write: bool, delay_secs: float) -> bool:
    """Lets it save `step` first, and one checkpoint at least. -> whether it died with one half written."""
    leftovers, step = half_written(model_dir), max(step, saved_step(model_dir) + 1)
    while job.is_alive() and saved_step(model_dir) < step:
        time.sleep(_SLOW_POLL_SECS)
    if not in_write:
        time.sleep(delay_secs)
    while in_write and job.is_alive() and not half_written(model_dir) - leftovers:
        time.sleep(_POLL_SECS)
    job.kill()
    job.join()
    if job.exitcode != -signal.SIGKILL:
        sys.exit(f"the run ended before all kills were made; give it more steps, or see {model_dir}.log")
    return bool(half_written(model_dir) - leftovers)


def differences(killed: Path, unbroken: Path) -> list[str]:
    ours, theirs = load_latest(killed), load_latest(unbroken)
    assert ours
    assert theirs
    found = [name for name, array in theirs.arrays.items() if ours.arrays[name].tobytes() != array.tobytes()]
    best = [exported_evaluation(export) for run in (killed, unbroken) if (export := latest_export(run, BEST_EXPORT))]
    return found + ["state"] * (ours.state != theirs.state) + ["best export"] * (best[0] != best[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="a new folder for the two runs")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--max-delay", type=float, default=0.5, help="seconds from the checkpoint to the kill")
    parser.add_argument("--seed", type=int, default=0)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    arguments.out.mkdir(parents=True)
    killed, unbroken, rng = arguments.out / "killed", arguments.out / "unbroken", random.Random(arguments.seed)

    run_to_the_end(arguments.data, unbroken, options)
    steps, inside_writes, resumed_from = saved_step(unbroken), 0, []
    for number in range(arguments.kills):
        step = steps * number // arguments.kills
        job = start(arguments.data, killed, options)
        try:
            inside_writes += kill_once(job, killed, step, number % 2 == 0, rng.uniform(0, arguments.max_delay))
        finally:
            job.kill()
        resumed_from.append(saved_step(killed))
    run_to_the_end(arguments.data, killed, options)

    found = differences(killed, unbroken)
    report = {"steps": steps, "resumed_from": resumed_from, "kills_inside_writes": inside_writes, "differences": found}
    print(json.dumps(report))
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
