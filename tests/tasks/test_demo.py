from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from tfpipe.tasks import demo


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


def iterate(cli, out, dataset, epochs):
    options = ("--dataset", dataset, "--count", 20, "--epochs", epochs, "--out", out, "--json")
    return cli("run", "--mode", "test_iterator", *options)


@pytest.mark.parametrize(
    ("dataset", "epochs", "outcome"), [("east", 6, (0, "steady")), ("numpy", 2, (3, "inconclusive"))]
)
@pytest.mark.usefixtures("few_objects")
def test_iterating_clears_the_readers_given_enough_epochs_and_draws_a_plot(cli, tmp_path, dataset, epochs, outcome):
    result = iterate(cli, tmp_path, dataset, epochs)
    assert (result.exit_code, result.json["verdict"]) == outcome
    assert len(result.json["epochs"]) == epochs
    assert PIL.Image.open(result.json["picture"]).format == "PNG"


@pytest.mark.usefixtures("few_objects")
def test_iterating_catches_a_reader_that_leaks(cli, tmp_path, monkeypatch):
    kept = []

    def leaking(path, shuffle):
        for _ in range(4):
            kept.append(np.ones(1 << 18))
            yield kept[-1]

    monkeypatch.setitem(demo._DEMOS, "numpy", demo._DEMOS["numpy"]._replace(reader=leaking))
    result = iterate(cli, tmp_path, "numpy", 6)
    assert (result.exit_code, result.json["verdict"]) == (1, "leak")
