"""Kills `tfpipe train` again and again, and checks that it ends bit-identical to an unbroken run.

    python tools/kill_and_resume.py DATA --out FOLDER --kills 20 -- --max-steps 200 --recipe recipe.toml

Every other kill falls inside a checkpoint's write, the rest at a random moment after a start has begun to train.
A recipe with a small `checkpoint_secs` lets each start get somewhere before it dies. Exits 1 on a difference.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

from tfpipe.estimator.checkpoints import load_latest
from tfpipe.estimator.exporters import exported_evaluation, latest_export
from tfpipe.inference.model_file import BEST_EXPORT

_POLL_SECS = 0.0005


def start(data: Path, model_dir: Path, options: list[str]) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "tfpipe", "train", str(data), "--model-dir", str(model_dir), *options]
    with model_dir.with_suffix(".log").open("a") as log:
        return subprocess.Popen(command, stdout=log, stderr=log)


def run_to_the_end(data: Path, model_dir: Path, options: list[str]) -> None:
    if start(data, model_dir, options).wait():
        sys.exit(f"training failed:\n{model_dir.with_suffix('.log').read_text()}")


def half_written(model_dir: Path) -> set[Path]:
    return set(model_dir.glob("checkpoints/.*.partial*"))


def kill_once(job: subprocess.Popen[bytes], model_dir: Path, in_write: bool, delay_secs: float) -> bool:
    """Lets it write one whole checkpoint first. -> whether it died with one half written."""
    leftovers, whole = half_written(model_dir), set(model_dir.glob("checkpoints/step-*"))
    while job.poll() is None and set(model_dir.glob("checkpoints/step-*")) <= whole:
        time.sleep(_POLL_SECS * 10)
    if not in_write:
        time.sleep(delay_secs)
    while in_write and job.poll() is None and not half_written(model_dir) - leftovers:
        time.sleep(_POLL_SECS)
    job.kill()
    if job.wait() != -signal.SIGKILL:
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
    parser.add_argument("--max-delay", type=float, default=0.5, help="seconds from a start's first checkpoint")
    parser.add_argument("--seed", type=int, default=0)
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    arguments.out.mkdir(parents=True)
    killed, unbroken, rng = arguments.out / "killed", arguments.out / "unbroken", random.Random(arguments.seed)

    run_to_the_end(arguments.data, unbroken, options)
    inside_writes, resumed_from = 0, []
    for number in range(arguments.kills):
        job = start(arguments.data, killed, options)
        try:
            inside_writes += kill_once(job, killed, number % 2 == 0, rng.uniform(0, arguments.max_delay))
        finally:
            job.kill()
        resumed_from.append(checkpoint.state.step if (checkpoint := load_latest(killed)) else 0)
    run_to_the_end(arguments.data, killed, options)

    found = differences(killed, unbroken)
    print(json.dumps({"resumed_from": resumed_from, "kills_inside_writes": inside_writes, "differences": found}))
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
