"""`tfpipe train` in this process."""

import functools
import shutil
import tomllib

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfpipe
from tests.estimator import toys
from tests.estimator.toys import files_in
from tfpipe.east.augment import Augmentation
from tfpipe.estimator.checkpoints import load_latest
from tfpipe.inference.model_file import find_model
from tfpipe.inference.onnx_graph import read_weights
from tfpipe.networks.east import build_east
from tfpipe.records import Records
from tfpipe.tasks import training
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.east.task import EastTask
from tfpipe.tasks.generate import DataRequest, generate
from tfpipe.tasks.registry import TASKS

TINY_EAST = ("--init", "none", "--size", 64, "--max-steps", 2)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows") / "data"
    generate(DataRequest(dataset="numpy", count=500), folder)
    return folder


def write_photos(folder, count, label="8,20,56,20,56,44,8,44,word"):
    folder.mkdir(exist_ok=True)
    for number in range(count):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(64, 64, 3), dtype=np.uint8)).save(
            folder / f"{number}.jpg"
        )
        (folder / f"{number}.txt").write_text(label)
    return folder


def write_recipe(folder, text):
    (folder / "mine.toml").write_text(text)
    return "--recipe", folder / "mine.toml"


def test_the_same_command_twice_says_that_it_is_done_and_more_steps_resume(cli, rows, tmp_path):
    command = ("train", rows, "--model-dir", tmp_path, "--batch-size", 40)
    assert "trained to step 20" in cli(*command, "--epochs", 2).stdout
    before = files_in(tmp_path / "checkpoints") | files_in(tmp_path / "export")
    assert "already done at step 20" in cli(*command, "--epochs", 2).stdout
    assert files_in(tmp_path / "checkpoints") | files_in(tmp_path / "export") == before
    longer = cli(*command, "--max-steps", 22, "--json")
    assert (longer.json["resumed_from"], longer.json["steps"]) == (20, 22)
    assert "max_steps 20 -> 22" in longer.stderr


def test_minutes_are_fixed_as_steps_and_the_saved_recipe_repeats_the_run(cli, rows, tmp_path, monkeypatch):
    monkeypatch.setattr("tfpipe.estimator.training.time_budget._TIMED_SHARE", 0)
    monkeypatch.setattr("tfpipe.estimator.training.time_budget.statistics.fmean", lambda durations: 600)
    first = ("train", rows, "--model-dir", tmp_path / "first", "--minutes", 100, "--json")
    assert cli(*first).json["steps"] == 9
    assert tomllib.loads((tmp_path / "first/recipe.toml").read_text())["max_steps"] == 9
    monkeypatch.undo()
    assert cli(*first).json["steps"] == 9
    cli("train", rows, "--model-dir", tmp_path / "second", "--recipe", tmp_path / "first/recipe.toml")
    toys.assert_close(toys.saved(tmp_path / "second"), toys.saved(tmp_path / "first"))


def test_four_accumulated_batches_of_two_equal_a_batch_of_eight(cli, rows, tmp_path):
    for size in (2, 8):
        recipe = write_recipe(tmp_path, f"batch_size = {size}\nmax_steps = 5\nstep.accumulate = {8 // size}")
        assert cli("train", rows, "--model-dir", tmp_path / str(size), *recipe).exit_code == 0
    toys.assert_close(toys.saved(tmp_path / "2"), toys.saved(tmp_path / "8"), 1e-4)


def test_patience_stops_a_run_that_does_not_improve(cli, rows, tmp_path):
    recipe = write_recipe(tmp_path, "max_steps = 40\nevaluations = 20\npatience = 2\noptimizer.learning_rate = 1e-12")
    assert cli("train", rows, "--model-dir", tmp_path / "run", *recipe, "--json").json["steps"] == 6


def test_another_data_set_or_network_is_refused_with_both_sides(cli, rows, tmp_path):
    options = ("--model-dir", tmp_path / "run", "--max-steps", 1)
    cli("train", rows, *options)
    before = files_in(tmp_path / "run")
    other_data = cli("train", rows / "test", "--val", rows / "val", *options)
    other_network = cli("train", rows, *options, *write_recipe(tmp_path, "hidden_units = [8]"))
    assert (other_data.exit_code, other_network.exit_code) == (2, 2)
    assert all(side in other_data.stderr for side in ('"400 records', '"50 records'))
    assert all(side in other_network.stderr for side in ("[128, 64]", "[8]"))
    assert files_in(tmp_path / "run") == before


def test_the_best_model_of_a_run_whose_checkpoints_are_gone_is_kept_and_not_reported_as_a_new_one(cli, rows, tmp_path):
    options = ("--model-dir", tmp_path / "run", "--max-steps", 1)
    cli("train", rows, *options)
    (tmp_path / "run/checkpoints").rename(tmp_path / "moved")
    before = files_in(tmp_path / "run")
    result = cli("train", rows / "val", *options)
    assert result.exit_code == 2
    assert "checkpoints are gone" in result.stderr
    assert files_in(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("name", "text"),
    [("recipe.toml", "batch_size = 8\n"), ("curves.png", "mine"), ("metrics.jsonl", '{"kind": "train", "step": 7}\n')],
)
def test_the_users_file_in_the_model_folder_is_kept_and_named_before_any_training(cli, rows, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    result = cli("train", rows, "--model-dir", tmp_path, "--max-steps", 1)
    assert (tmp_path / name).read_text() == text
    assert result.exit_code == 2
    assert name in result.stderr
    assert not (tmp_path / "checkpoints").exists()


def test_an_edited_recipe_is_followed_and_its_comments_are_never_lost(cli, rows, tmp_path):
    cli("train", rows, "--model-dir", tmp_path, "--max-steps", 1)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text(edited := recipe.read_text().replace("max_steps = 1", "max_steps = 2  # one was too few"))
    assert "trained to step 2" in cli("train", rows, "--model-dir", tmp_path).stdout
    assert "recipe.toml" in cli("train", rows, "--model-dir", tmp_path, "--max-steps", 3).stderr
    assert recipe.read_text() == edited


def test_nothing_is_written_through_a_link_or_at_a_url(cli, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("run", "elsewhere"):
        (tmp_path / folder).mkdir()
    (tmp_path / "run/checkpoints").symlink_to(tmp_path / "elsewhere")
    assert "leads out of" in cli("train", rows, "--model-dir", "run", "--max-steps", 1).stderr
    assert "URL" in cli("train", rows, "--model-dir", "ftp://host/run", "--max-steps", 1).stderr
    assert sorted(path.name for path in [*tmp_path.iterdir(), *tmp_path.glob("elsewhere/*")]) == ["elsewhere", "run"]


def test_a_run_of_the_other_task_is_refused(cli, rows, tmp_path):
    cli("train", rows, "--model-dir", tmp_path / "run", "--max-steps", 1)
    before = files_in(tmp_path / "run")
    result = cli("train", write_photos(tmp_path / "photos", 1), "--model-dir", tmp_path / "run", *TINY_EAST)
    assert result.exit_code == 2
    assert '"numpy" in the checkpoint, "east" now' in result.stderr
    assert files_in(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[optimizer]\nlerning_rate = 0.1", "did you mean `learning_rate`"),
        ("[step]\nmoving_average = 99", "moving_average is 99"),
        ("batch_size = '8'", "a whole number"),
        ("epochs = 1\nminutes = 1", "choose one"),
        ("batch_size: 8", "line 1"),
    ],
)
def test_a_wrong_recipe_is_refused_and_leaves_no_folder(cli, rows, tmp_path, text, message):
    result = cli("train", rows, "--model-dir", tmp_path / "run", *write_recipe(tmp_path, text))
    assert result.exit_code == 2
    assert "mine.toml" in result.stderr
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


def test_a_task_is_added_by_a_line_of_the_registry(cli, rows, tmp_path, monkeypatch):
    tfpipe.write(Records(rows / "train"), tmp_path / "data", metadata={"task": "mine"})
    command = ("train", tmp_path / "data", "--model-dir", tmp_path / "run", "--max-steps", 1, "--json")
    assert "the task 'mine', and the tasks are east, numpy" in cli(*command).stderr
    monkeypatch.setitem(TASKS, "mine", TASKS["numpy"])
    assert cli(*command).json["task"] == "mine"


def test_an_empty_folder_is_refused_with_what_was_looked_for(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    result = cli("train", tmp_path / "empty", "--model-dir", tmp_path / "run")
    assert result.exit_code == 2
    assert "jpg" in result.stderr
    assert not (tmp_path / "run").exists()


def test_photos_with_only_illegible_boxes_are_refused_with_the_counts(cli, tmp_path):
    photos = write_photos(tmp_path / "photos", 2, "8,20,56,20,56,44,8,44,###")
    result = cli("train", photos, "--model-dir", tmp_path / "run", *TINY_EAST)
    assert result.exit_code == 2
    assert "2 flagged illegible" in result.stderr


@pytest.mark.usefixtures("small_east")
@pytest.mark.parametrize(("count", "batch_size"), [(3, 14), (1, 1)])
def test_fewer_photos_than_a_batch_train(cli, tmp_path, count, batch_size):
    photos, run = write_photos(tmp_path / "photos", count), tmp_path / "run"
    command = ("--model-dir", run, "--batch-size", batch_size, *TINY_EAST, "--json")
    result = cli("train", photos, *command).json
    assert (result["steps"], load_latest(run).state.skipped_steps) == (2, 0)
    assert np.isfinite(result["best"]["loss"])
    assert EventAccumulator(str(run / "tensorboard/eval")).Reload().Images("detections/0")

    shards = files_in(run / "shards")
    changed = cli("train", write_photos(photos, count + 1), *command)
    assert changed.exit_code == 2
    assert f"{count} images from {photos}" in changed.stderr
    assert files_in(run / "shards") == shards
    shutil.rmtree(run)


@pytest.fixture
def fine_tune(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tfpipe.tasks.task.write_saved_model", lambda model, folder: None)
    generate(DataRequest(count=10, scene_size=128), tmp_path / "data")
    tiny = ("--size", 64, "--batch-size", 2, "--max-steps", 2)
    return functools.partial(cli, "train", tmp_path / "data", "--model-dir", tmp_path / "run", *tiny)


def test_a_fine_tune_that_makes_the_model_worse_hands_over_the_start_and_says_so(fine_tune, tmp_path):
    result = fine_tune("--learning-rate", 0.05)
    assert result.stderr.startswith("reading ")
    for part in ("before, on validation", "the starting weights are kept", "next: tfpipe detect"):
        assert part in result.stdout
    again = fine_tune("--json").json
    assert again["best"] == again["start"]
    assert again["best"]["hmean"] > load_latest(tmp_path / "run").state.evaluations[-1]["hmean"]
    kept, bundled = (read_weights(find_model(model, "float"))[1] for model in (tmp_path / "run", None))
    np.testing.assert_array_equal(kept["conv1/kernel"], bundled["conv1/kernel"])
    assert not tomllib.loads((tmp_path / "run/recipe.toml").read_text())["step"]["freeze_batch_norm"]
    assert 'init: "bundled" in the checkpoint, "none" now' in fine_tune("--init", "none").stderr


def test_a_fine_tune_by_default_keeps_the_statistics_and_moves_the_weights_little(fine_tune, tmp_path):
    assert fine_tune().exit_code == 0
    bundled = read_weights(find_model(None, "float"))[1]
    trained = toys.saved(tmp_path / "run")
    moved = {
        weight.path: np.abs(trained[f"weights/{at}"] - bundled[weight.path]).max()
        for at, weight in enumerate(build_east().weights)
    }
    assert {distance for name, distance in moved.items() if "moving" in name} == {0}
    assert 0 < max(moved.values()) < 5e-4


@pytest.mark.parametrize(("side", "setting", "caches"), [(64, None, False), (700, None, True), (700, False, False)])
def test_photos_are_cached_by_default_only_where_their_files_are_large(tmp_path, side, setting, caches):
    photos = write_photos(tmp_path / "photos", 1)
    (photos / "0.jpg").unlink()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)).save(photos / "0.png")
    generate(DataRequest(photos), tmp_path / "shards")
    records = Records(tmp_path / "shards")
    assert EastTask(EastRecipe(cache_images=setting), {records: 1}, records).fills_a_cache == caches


def test_evaluations_are_as_many_as_take_a_tenth_of_the_run_unless_the_recipe_names_a_number(tmp_path):
    generate(DataRequest(write_photos(tmp_path / "photos", 40)), tmp_path / "shards")
    records = Records(tmp_path / "shards")

    def evaluations(steps, photos=40, side=64, replicas=1, **settings):
        recipe = EastRecipe(batch_size=2, augmentation=Augmentation(sizes=(side,)), **settings)
        return training._evaluations(EastTask(recipe, {records: 1}, records[:photos]), recipe, replicas, steps)

    assert [evaluations(steps) for steps in (1, 150, 250, 350, 550, 10_000)] == [1, 1, 2, 3, 5, 5]
    assert evaluations(250, photos=20) == evaluations(250, side=128) == evaluations(250, replicas=2) == 5
    assert evaluations(30, photos=1) == 2
    assert evaluations(150, evaluations=7) == 7
