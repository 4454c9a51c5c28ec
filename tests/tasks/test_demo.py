from pathlib import Path

import PIL.Image
import pytest


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *address: pytest.fail(f"tried to connect to {address}"))


def test_the_east_chain_ends_with_a_score_pictures_and_an_export(cli, tmp_path):
    result = cli("run", "--out", tmp_path, "--count", 30, "--max-steps", 1, "--json").json
    assert result["test"]["hmean"] > 0.5
    assert PIL.Image.open(result["picture"]).size == (960, 640)
    assert PIL.Image.open(result["memory_plot"]).format == "PNG"
    assert {"saved_model.pb", "model.onnx"} <= {path.name for path in Path(result["export"]).iterdir()}


def test_the_numpy_chain_learns_and_a_second_run_reuses_everything(cli, tmp_path):
    command = ("run", "--dataset", "numpy", "--out", tmp_path, "--num-tfrecord-files")
    first, second = cli(*command, 2, "--json"), cli(*command, 2, "--json")
    assert first.json["test"]["accuracy"] > 0.8
    assert "reusing the data" in second.stderr
    assert second.json["export"] == first.json["export"]
    other = cli(*command, 1)
    assert other.exit_code == 2
    assert "--delete" in other.stderr


@pytest.mark.parametrize("dataset", ["east", "numpy"])
def test_iterating_reports_memory_with_a_plot(cli, tmp_path, dataset):
    options = ("--dataset", dataset, "--count", 20, "--epochs", 2, "--out", tmp_path, "--json")
    result = cli("run", "--mode", "test_iterator", *options)
    assert (result.exit_code, result.json["verdict"]) == (3, "inconclusive")
    assert len(result.json["epochs"]) == 2
    assert PIL.Image.open(result.json["picture"]).format == "PNG"
