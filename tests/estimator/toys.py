"""Tiny models and inputs, for the tests and the processes that they start."""

import itertools
import json
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tfpipe.estimator import Hook, RunConfig, Schedule, StepSettings
from tfpipe.estimator.checkpoints import load_latest
from tfpipe.frameworks import keras

EVERYTHING = RunConfig(
    save_checkpoints_steps=4,
    log_step_count_steps=2,
    step=StepSettings(accumulate=2, clip_norm=0.5, gradient_noise=0.01, moving_average=0.8),
    schedule=Schedule(warmup_share=0.2),
)


def linear(params):
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(params.get("rate", 0.1)), "mse", metrics=["mae"])
    return model


def stateful():
    """With every kind of state that a resume must bring back."""
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((3,)), layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.3), layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.05), "mse")
    return model


def rows(start, count):
    x = np.array([np.random.default_rng(row).normal(size=3) for row in range(start, start + count)], np.float32)
    return x, x @ np.array([[1], [-2], [3]], np.float32)


def endless(start_batch=0, shard=(0, 1)):
    return (rows(4 * (number * shard[1] + shard[0]), 4) for number in itertools.count(start_batch))


def held_out():
    return [rows(1000, 4), rows(1004, 3)]


def saved(model_dir, group=""):
    return {name: array for name, array in load_latest(Path(model_dir)).arrays.items() if name.startswith(group)}


def assert_close(arrays, expected, tolerance=0.0):
    assert expected
    assert arrays.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(arrays[name], array, rtol=tolerance, atol=tolerance, equal_nan=False, err_msg=name)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def logged_metrics(model_dir, kind):
    lines = map(json.loads, (Path(model_dir) / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def scripted(*scores):
    """EvalSpec options whose metric `score` takes these values in turn."""
    remaining = iter(scores)
    return {"summarize_fn": lambda counts: {"score": next(remaining)}}


def write_weights(model, folder):
    np.savez(folder / "weights.npz", *model.get_weights())


class CrashError(Exception):
    pass


def crash():
    raise CrashError


class AtStep(Hook):
    def __init__(self, step, action=crash):
        self._step, self._action = step, action

    def after_step(self, run):
        if run.step == self._step:
            self._action()


class Clock:
    """Moves only when a batch is read."""

    seconds = 0.0

    def monotonic(self):
        return self.seconds

    perf_counter = monotonic

    def ticking(self, batches, seconds):
        for batch in batches:
            self.seconds += seconds
            yield batch


class ForkedJob:
    """As `start_job`, but forked from a server that has imported TensorFlow, which spares each job those seconds."""

    def __init__(self, name, *arguments, **environment):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tests.estimator.jobs"])
        self._stderr = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        self._process = context.Process(target=_run_job, args=(name, arguments, environment, self._stderr.name))
        self._process.start()
        self.kill = self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout=None):
        self._process.join(timeout)
        with self._stderr:
            return None, self._stderr.read()


def _run_job(name, arguments, environment, stderr):
    from tests.estimator import jobs

    os.environ.update(environment)
    os.dup2(os.open(stderr, os.O_WRONLY), 2)
    getattr(jobs, name)(*arguments)


def start_job(name, *arguments, **environment):
    """Runs a function of `jobs.py` in a process of its own."""
    command = [sys.executable, "-m", "tests.estimator.jobs", name, *map(str, arguments)]
    return subprocess.Popen(
        command, cwd=Path(__file__).parents[2], env=os.environ | environment, stderr=subprocess.PIPE, text=True
    )


def finish(job, exit_code=0):
    """-> its stderr."""
    try:
        stderr = job.communicate(timeout=300)[1]
    finally:
        job.kill()
    assert job.returncode == exit_code, stderr
    return stderr


def finish_all(workers, exit_code=0):
    try:
        return [finish(worker, exit_code) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def two_worker_configs():
    """A TF_CONFIG for each, on free loopback ports."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(2)]
