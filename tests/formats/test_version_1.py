"""Files in format version 1, which every later release must open. Never write them anew."""

import shutil
from pathlib import Path

import pytest

import tfpipe
from tfpipe.networks.east import build_east
from tfpipe.tasks import training
from tfpipe.tasks.east.task import EastTask

STORED = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("name", ["scenes", "rows", "mixed"])
def test_the_data_sets_are_sound(cli, name):
    assert cli("verify", STORED / name).exit_code == 0


def test_values_come_back():
    records = [record | {"grid": record["grid"].tolist()} for record in tfpipe.Records(STORED / "mixed")]
    assert records == [{"third": n / 3, "name": "é" * n, "grid": [[n, n]] * n, "odd": n == 1} for n in range(3)]


def test_stored_maps_still_describe_their_boxes():
    ((_, maps),) = tfpipe.east_dataset(STORED / "scenes/train", 2, augment=False)
    assert [len(tfpipe.decode_maps(maps["score"][row], maps["geometry"][row]).quads) for row in (0, 1)] == [2, 3]


def test_the_checkpoint_scores_as_it_did_and_trains_on(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert tfpipe.train(STORED / "rows", run)["best"]["loss"] == pytest.approx(2.117059, abs=1e-4)
    result = tfpipe.train(STORED / "rows", run, max_steps=5)
    assert (result["resumed_from"], result["steps"]) == (3, 5)


def test_a_whole_run_resumes_with_its_best_export_curves_and_journal(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    export = run / "export/best/1700000000"
    export.mkdir(parents=True)
    (export / "evaluation.json").write_text('{"accuracy": 1.0, "loss": 0.0, "global_step": 2}')
    (run / "curves.png").write_bytes(b"drawn at step 3")
    (run / "metrics.jsonl").write_text('{"loss": 2.5, "kind": "train", "step": 3, "time": 1700000000.0}\n')
    assert tfpipe.train(STORED / "rows", run, max_steps=5)["export"] == export
    assert (run / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (run / "metrics.jsonl").read_text().startswith('{"loss": 2.5')


def test_a_detectors_saved_recipe_keeps_its_values_though_settings_have_come_and_gone():
    recipe = training._saved_recipe(EastTask, STORED / "east_recipe.toml")
    assert (recipe.max_steps, recipe.optimizer.learning_rate, recipe.step.freeze_batch_norm) == (40, 1.5e-3, False)


def test_east_keeps_the_order_that_checkpoints_and_the_names_that_model_files_rely_on():
    weights = [f"{weight.path} {'x'.join(map(str, weight.shape))}" for weight in build_east().weights]
    assert weights == (STORED / "east_weights.txt").read_text().splitlines()
