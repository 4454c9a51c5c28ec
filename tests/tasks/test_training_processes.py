"""`tfpipe train` in processes of its own: killed, doubled, on JAX, on two workers and through the data service."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomli_w

from tests.estimator import toys
from tests.tasks import bars
from tfpipe.estimator import lock_model_dir
from tfpipe.estimator.checkpoints import load_latest
from tfpipe.tasks.generate import DataRequest, generate

SMALL_AND_WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = None
from tests.tasks.bars import small_backbone
from tfpipe.cli.app import main
from tfpipe.networks.backbones import resnet
resnet.resnet = small_backbone
main()
"""
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows") / "data"
    generate(DataRequest(dataset="numpy", count=510), folder)
    return folder


def start_training(*arguments, **environment):
    door = ["-c", SMALL_AND_WITHOUT_TENSORFLOW] if "KERAS_BACKEND" in environment else ["-m", "tfpipe"]
    command = [sys.executable, *door, "train", *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=os.environ | environment, stderr=subprocess.PIPE, text=True)


def test_killed_inside_a_checkpoint_and_between_two_it_ends_bit_identical(rows, tmp_path):
    (tmp_path / "recipe.toml").write_text("max_steps = 300\nevaluations = 1\ncheckpoint_secs = 0.005\nbatch_size = 8")
    tool = ROOT / "tools/kill_and_resume.py"
    options = ["--kills", "2", "--max-delay", "0.02", "--", "--recipe", tmp_path / "recipe.toml"]
    report = json.loads(subprocess.check_output([sys.executable, tool, rows, "--out", tmp_path / "runs", *options]))
    assert report["differences"] == []
    assert 0 < report["resumed_from"][0] < report["resumed_from"][1] < 300


def test_a_second_job_on_the_folder_is_refused(rows, tmp_path):
    with lock_model_dir(tmp_path):
        assert "another job is training here" in toys.finish(start_training(rows, "--model-dir", tmp_path), 2)


def test_two_workers_share_the_epochs_and_the_evaluation_and_only_the_chief_speaks(cli, rows, tmp_path):
    arguments = (rows, "--model-dir", tmp_path, "--batch-size", 17, "--epochs", 2)
    chief, other = toys.finish_all([start_training(*arguments, TF_CONFIG=each) for each in toys.two_worker_configs()])
    assert "evaluation at step 24" in chief
    assert other == ""
    shared = toys.logged_metrics(tmp_path, "eval")[-1]
    cli("train", rows, "--model-dir", tmp_path)
    alone = load_latest(tmp_path).state.evaluations[-1]
    assert (alone["accuracy"], alone["loss"]) == pytest.approx((shared["accuracy"], shared["loss"]), rel=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can confine the service to loopback")
def test_training_reads_through_the_data_service(cli, rows, tmp_path):
    command = [sys.executable, "-m", "tfpipe", "data-service", "--port", "0", "--workers", "1", "--json"]
    arguments = ("train", rows, "--model-dir", tmp_path, "--json", "--data-service")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as service:
        try:
            address = json.loads(service.stdout.readline())["address"]
            assert cli(*arguments, address, "--max-steps", 2).json["steps"] == 2
        finally:
            service.kill()
    assert cli(*arguments, address, "--max-steps", 3).exit_code == 2


@pytest.mark.usefixtures("small_east")
def test_east_trains_on_jax_without_tensorflow_and_tensorflow_agrees(cli, tmp_path):
    bars.draw_bars(tmp_path)
    (tmp_path / "recipe.toml").write_text(tomli_w.dumps(bars.RECIPE))
    data = (tmp_path / "train", "--val", tmp_path / "val")
    arguments = (*data, "--model-dir", tmp_path / "run", "--recipe", tmp_path / "recipe.toml")
    toys.finish(start_training(*arguments, KERAS_BACKEND="jax"))
    assert (tmp_path / "run/export/best/current/model.onnx").exists()
    on_jax = toys.logged_metrics(tmp_path / "run", "eval")[-1]["loss"]
    assert on_jax < 0.3
    assert "already done" in cli("train", *arguments).stdout
    assert load_latest(tmp_path / "run").state.evaluations[-1]["loss"] == pytest.approx(on_jax, rel=1e-4)
