"""An Estimator's RSS over rounds of `train` and `evaluate`: python -m tools.estimator_rounds SHARDS"""

import argparse
import tempfile
from pathlib import Path

import psutil

from tfpipe.estimator import Estimator, RunConfig
from tools.benchmarks.training import make_task

_ROUNDS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shards", type=Path, help="one split from `tfpipe gen-data`")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100, help="in each round")
    arguments = parser.parse_args()
    task, recipe = make_task(arguments.shards, arguments.batch_size)
    with tempfile.TemporaryDirectory() as folder:
        estimator = Estimator(task.model_fn, folder, RunConfig(step=recipe.step))
        for number in range(1, _ROUNDS + 1):
            estimator.train(task.train_input, steps=arguments.steps)
            counters = {"metric_fn": task.count, "count_fn": task.validate, "summarize_fn": task.summarize}
            estimator.evaluate(task.eval_input, **counters)
            print(f"round {number}: RSS {psutil.Process().memory_info().rss >> 20} MiB", flush=True)


if __name__ == "__main__":
    main()
