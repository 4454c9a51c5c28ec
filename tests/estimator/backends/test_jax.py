import json

import pytest

from tests.estimator import jobs, toys
from tfpipe.estimator import Estimator
from tfpipe.estimator.checkpoints import load_latest


@pytest.fixture(scope="module")
def on_jax(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    Estimator(jobs.synchronised, folder / "start", params={"loss": "keras"}).train(toys.endless, steps=1)
    toys.finish(toys.start_job("on_jax", folder, KERAS_BACKEND="jax"))
    return folder


def test_resume_is_exact_without_tensorflow(on_jax):
    toys.assert_close(toys.saved(on_jax / "resumed"), toys.saved(on_jax / "unbroken"))


def test_the_step_equals_tensorflows(on_jax, tmp_path):
    jobs.train_past_a_bad_batch(tmp_path, on_jax / "start")
    assert load_latest(on_jax / "same").state.skipped_steps == 1
    for group in ("weights", "average", "optimizer"):
        toys.assert_close(toys.saved(on_jax / "same", group), toys.saved(tmp_path, group), 1e-5)
    lines = [toys.logged_metrics(run, "train")[0] for run in (on_jax / "same", tmp_path)]
    assert (lines[0]["rmse"], lines[0]["learning_rate"]) == pytest.approx((lines[1]["rmse"], 0.025))


def test_tensorflow_evaluates_and_trains_on_from_its_checkpoint(on_jax):
    estimator = Estimator(toys.linear, on_jax / "linear")
    assert estimator.evaluate(toys.held_out) == pytest.approx(json.loads((on_jax / "metrics.json").read_text()))
    assert estimator.train(toys.endless, steps=1).global_step == 4
