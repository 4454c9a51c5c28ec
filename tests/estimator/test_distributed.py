import json
import signal

import numpy as np
import pytest

import tfpipe
from tests.estimator import jobs, toys
from tfpipe.errors import InputError
from tfpipe.estimator import Estimator, RunConfig, TrainingError, is_chief

DATA_SETS = {"one_shard": (7, 1), "uneven_shards": (10, 3), "fewer_than_workers": (1, 1)}


def start_workers(name, *arguments):
    return [toys.ForkedJob(name, *arguments, TF_CONFIG=config) for config in toys.two_worker_configs()]


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    for name, (count, shards) in DATA_SETS.items():
        tfpipe.write(dict(zip("xy", toys.rows(0, count), strict=True)), folder / "data" / name, shards=shards)
    toys.finish_all(start_workers("two_workers", folder))
    return folder


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    for loss in ("keras", "own"):
        jobs.train_on_eight_a_step(folder, loss)
    return folder


def assert_same_figures(*runs):
    """In the run's own log, and in the one row that a `CSVLogger` wrote."""
    lines = [toys.logged_metrics(run, "train")[0] for run in runs]
    for name in ("loss", "rmse", "learning_rate"):
        assert lines[0][name] == pytest.approx(lines[1][name])
    np.testing.assert_allclose(
        *(np.loadtxt(run / "log.csv", delimiter=",", skiprows=1, usecols=range(4)) for run in runs), 1e-5
    )


@pytest.mark.parametrize("loss", ["keras", "own"])
def test_two_workers_match_one_on_the_same_records(two, one, loss):
    toys.assert_close(toys.saved(two / loss), toys.saved(one / loss), 1e-5)
    assert_same_figures(two / loss, one / loss)


@pytest.fixture(scope="module")
def two_devices(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_devices")
    toys.finish(toys.ForkedJob("two_devices", folder))
    return folder


def test_two_devices_match_one_on_the_same_records(one, two_devices):
    for loss in ("keras", "own"):
        toys.assert_close(toys.saved(two_devices / loss), toys.saved(one / loss), 1e-5)
        assert_same_figures(two_devices / loss, one / loss)


@pytest.mark.parametrize("scaled", ["losses", "gradients"])
def test_a_keras_that_would_scale_by_the_replicas_is_refused_before_a_step(two_devices, scaled):
    assert f"{scaled} over replicas" in json.loads((two_devices / "refusals.json").read_text())[scaled]
    assert not (two_devices / scaled / "keras/checkpoints").exists()


@pytest.mark.parametrize("run", ["keras", "own", "uneven"])
def test_workers_hold_identical_weights_and_statistics(two, run):
    toys.assert_close(*(dict(np.load(two / run / f"worker-{index}.npz")) for index in range(2)))


def test_all_workers_stop_where_the_shortest_input_ends(two):
    assert Estimator(toys.stateful, two / "uneven").global_step == 3


def test_only_the_chief_writes(two):
    assert [line["step"] for line in toys.logged_metrics(two / "unbroken", "train")] == [2, 4, 6, 8, 10, 12]
    assert len(list((two / "unbroken/tensorboard/train").iterdir())) == 1


def test_shared_evaluation_equals_one_workers_and_counts_each_record_once(two):
    estimator = Estimator(toys.linear, two / "linear")
    alone = {name: jobs.evaluate_shards(estimator, two / "data" / name) for name in DATA_SETS}
    assert [metrics["rows"] for metrics in alone.values()] == [7, 10, 1]
    alone["list"] = estimator.evaluate(lambda: [toys.rows(0, 3)])
    for index in range(2):
        shared = json.loads((two / f"evaluations-{index}.json").read_text())
        assert shared == {name: pytest.approx(metrics, rel=1e-5) for name, metrics in alone.items()}


def test_a_killed_then_a_stalled_worker_end_the_job_and_restarts_end_as_an_unbroken_run(two, tmp_path):
    chief, other = start_workers("everything", tmp_path, "SIGKILL", 5)
    toys.finish_all([other], -signal.SIGKILL)
    assert "lost another worker" in toys.finish(chief, 1)

    chief, other = start_workers("everything", tmp_path, "SIGSTOP", 9, 12)
    try:
        assert "did not answer in 12 s" in toys.finish(chief, 1)
    finally:
        other.kill()
        other.communicate()
    assert Estimator(toys.stateful, tmp_path).global_step == 9

    toys.finish_all(start_workers("everything", tmp_path))
    toys.assert_close(toys.saved(tmp_path), toys.saved(two / "unbroken"))


def test_sigterm_to_one_worker_saves_and_ends_all(tmp_path):
    toys.finish_all(start_workers("everything", tmp_path, "SIGTERM", 3), 128 + signal.SIGTERM)
    assert Estimator(toys.stateful, tmp_path).global_step == 3


@pytest.mark.parametrize(("own", "message"), [(0, "for 127.0.0.1"), (1, "for the chief")])
def test_a_worker_that_never_starts_ends_the_job(tmp_path, monkeypatch, own, message):
    monkeypatch.setenv("TF_CONFIG", toys.two_worker_configs()[own])
    with pytest.raises(TrainingError, match=f"waited 0.3 s {message}"):
        Estimator(toys.linear, tmp_path, RunConfig(worker_timeout_secs=0.3))


def test_a_chief_task_comes_before_the_workers(monkeypatch):
    cluster = {"worker": ["127.0.0.1:2"], "chief": ["127.0.0.1:1"]}
    for role in cluster:
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}}))
        assert is_chief() == (role == "chief")


@pytest.mark.parametrize(
    "config",
    [
        "{'cluster'",
        '{"cluster": {"worker": ["127.0.0.1:1"]}}',
        '{"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 1}}',
        '{"cluster": {"worker": ["127.0.0.1:1"], "ps": ["127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}',
    ],
)
def test_a_wrong_tf_config_is_named(monkeypatch, config):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(InputError, match="TF_CONFIG"):
        is_chief()
