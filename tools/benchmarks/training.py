"""The Estimator beside Keras `fit` on the usual tf.data recipe, and its memory over rounds of train and evaluate.

    python tools/benchmarks/training.py speed SHARDS [--batch-size N] [--steps N]
    python tools/benchmarks/training.py rounds SHARDS [--batch-size N] [--steps N]

SHARDS is one split from `tfpipe gen-data`: `numpy` rows, or EAST crops (`--crops`). Both sides train the same network
with the same optimizer, clipping and averaging on the same records, each in a new process. `fit` keeps the defaults
of Keras and TensorFlow; "fit, tuned" is also given oneDNN and the Estimator's precision. Start-up is not timed.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from tfpipe.records import Records
from tfpipe.tasks.recipe import with_settings
from tfpipe.tasks.training import default_recipe, task_type

_SIDES = ("tfpipe", "fit", "fit, tuned")
_ROUNDS = 20


def make_task(shards: Path, batch_size: int | None) -> tuple[Any, Any]:
    records = Records(shards)
    name = records.metadata["task"]
    recipe = default_recipe(name)
    recipe = with_settings(recipe, {"batch_size": batch_size or recipe.batch_size})
    return task_type(name)(recipe, {records: 1.0}, records[: 2 * recipe.batch_size]), recipe


def usual_input(shards: Path, batch_size: int) -> Any:
    """As the tf.data guide has it: interleave the files, shuffle, parse one by one, batch, prefetch."""
    from tfpipe.frameworks import tf

    def parse_row(payload: Any) -> Any:
        features = {"features": tf.io.FixedLenFeature([250], tf.float32), "label": tf.io.FixedLenFeature([], tf.int64)}
        row = tf.io.parse_single_example(payload, features)
        return row["features"], row["label"]

    def parse_crop(payload: Any) -> Any:
        from tfpipe.pipeline.tensors import parse
        from tfpipe.tasks.east.dataset import images_and_maps
        from tfpipe.tasks.east.tf_decoding import stored_batch
        from tfpipe.tasks.east.transforms import MAP_FEATURES

        one = parse(payload[None], {name: records.features[name] for name in MAP_FEATURES})
        return tf.nest.map_structure(lambda part: part[0], images_and_maps(stored_batch(one, "RBOX")))

    records, auto = Records(shards), tf.data.AUTOTUNE
    is_east = records.metadata["task"] == "east"
    files = tf.data.Dataset.list_files(str(shards / "*.tfrecords"))
    payloads = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=auto).shuffle(1000).repeat()
    return payloads.map(parse_crop if is_east else parse_row, auto).batch(batch_size, True).prefetch(auto)


def time_fit(shards: Path, batch_size: int | None, steps: int, tuned: bool) -> dict[str, float]:
    from tfpipe.estimator import hardware
    from tfpipe.frameworks import keras

    task, recipe = make_task(shards, batch_size)
    if tuned and Records(shards).metadata["task"] == "east":
        keras.config.set_dtype_policy(hardware.mixed_precision() or "float32")
    model = task.model_fn()
    model.optimizer.global_clipnorm = recipe.step.clip_norm or None
    model.optimizer.use_ema = bool(recipe.step.moving_average)
    # One short epoch to warm up, timed by the epoch: a callback on each batch would slow `fit` down.
    data, ends = usual_input(shards, recipe.batch_size), []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(data, epochs=3, steps_per_epoch=steps // 2, callbacks=[clock], verbose=0, shuffle=False)
    return {"rows_a_second": steps // 2 * 2 * recipe.batch_size / (ends[-1] - ends[0])}


def time_estimator(shards: Path, batch_size: int | None, steps: int) -> dict[str, float]:
    from tfpipe.estimator import Estimator, Hook, Run, RunConfig

    task, recipe = make_task(shards, batch_size)
    third, ends = steps // 2, []

    class Clock(Hook):
        def after_step(self, run: Run) -> None:
            if run.step % third == 0:
                ends.append(time.perf_counter())

    with tempfile.TemporaryDirectory() as folder:
        config = RunConfig(folder, log_step_count_steps=third, step=recipe.step, schedule=recipe.schedule)
        Estimator(task.model_fn, config=config).train(task.train_input, [Clock()], max_steps=3 * third)
        lines = Path(folder, "metrics.jsonl").read_text().splitlines()[1:]
    wait = statistics.fmean(json.loads(line)["input_wait"] for line in lines)
    return {"rows_a_second": 2 * third * recipe.batch_size / (ends[-1] - ends[0]), "input_wait": wait}


def measure_rounds(shards: Path, batch_size: int | None, steps: int) -> None:
    from tfpipe.estimator import Estimator, RunConfig

    task, recipe = make_task(shards, batch_size)
    with tempfile.TemporaryDirectory() as folder:
        estimator = Estimator(task.model_fn, folder, RunConfig(step=recipe.step))
        for number in range(1, _ROUNDS + 1):
            estimator.train(task.train_input, steps=steps)
            estimator.evaluate(task.eval_input, metric_fn=task.count, summarize_fn=task.summarize)
            print(f"round {number}: RSS {psutil.Process().memory_info().rss >> 20} MiB", flush=True)


def compare(repeats: int) -> None:
    results: dict[str, list[dict[str, float]]] = {side: [] for side in _SIDES}
    for _, side in itertools.product(range(repeats), _SIDES):
        # An empty value leaves the choice to TensorFlow.
        environment = os.environ | ({"TF_ENABLE_ONEDNN_OPTS": ""} if side == "fit" else {})
        output = subprocess.check_output([sys.executable, *sys.argv, "--side", side], env=environment)
        results[side].append(json.loads(output))
    ours = statistics.median(result["rows_a_second"] for result in results["tfpipe"])
    for side, runs in results.items():
        median = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        note = (
            f"input wait {median['input_wait']:.1%}" if side == "tfpipe" else f"{ours / median['rows_a_second']:.2f}x"
        )
        print(f"{side:12}{median['rows_a_second']:12,.1f} rows/s   {note}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=("speed", "rounds"))
    parser.add_argument("shards", type=Path)
    parser.add_argument("--batch-size", type=int, help="left out: the default recipe's")
    parser.add_argument("--steps", type=int, default=1000, help="timed, or in each round")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--side", choices=_SIDES, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.what == "rounds":
        measure_rounds(given.shards, given.batch_size, given.steps)
    elif given.side is None:
        compare(given.repeats)
    elif given.side == "tfpipe":
        print(json.dumps(time_estimator(given.shards, given.batch_size, given.steps)))
    else:
        print(json.dumps(time_fit(given.shards, given.batch_size, given.steps, given.side != "fit")))


if __name__ == "__main__":
    main()
