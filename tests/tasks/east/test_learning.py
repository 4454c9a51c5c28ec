"""A small EAST, trained from random weights to find dark bars."""

import json
import shutil
import tomllib

import numpy as np
import pytest

import tfpipe
from tests.tasks.bars import RECIPE, STEPS, draw_bars
from tfpipe.east.maps import blank_maps
from tfpipe.estimator.checkpoints import list_checkpoints, load_checkpoint
from tfpipe.inference.onnx_graph import read_weights
from tfpipe.sources.images import read_image
from tfpipe.tasks.east.initial_weights import completed
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.east.task import EastTask

pytestmark = pytest.mark.usefixtures("small_east_for_the_module")


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    draw_bars(folder)
    return folder


@pytest.fixture(scope="module")
def trained(bars):
    return tfpipe.train(bars / "train", bars / "run", val=bars / "val", **RECIPE)


def test_it_learns_to_find_bars_that_it_has_not_seen(trained):
    assert trained["best"]["hmean"] > 0.7


def test_the_export_at_its_threshold_of_a_half_scores_what_training_reported(trained, bars):
    assert trained["best"]["box_threshold"] > 0.55
    assert tfpipe.Detector(bars / "run").decoding.box_threshold == 0.5
    scores = tfpipe.evaluate(bars / "val", bars / "run").to_dict()
    for name in ("precision", "recall", "hmean"):
        assert scores[name] == pytest.approx(trained["best"][name])


def test_frozen_layers_stay_as_they_are_and_the_others_move(trained, bars):
    halfway, last = map(load_checkpoint, list_checkpoints(bars / "run")[-2:])
    assert (halfway.state.step, last.state.step) == (STEPS // 2, STEPS)
    keys = {name: f"weights/{position}" for position, name in enumerate(last.names["weights"])}
    unmoved = [name for name, key in keys.items() if np.array_equal(halfway.arrays[key], last.arrays[key])]
    assert unmoved == ["conv1/kernel"]


def test_a_half_width_model_is_pruned_from_it_and_has_it_as_its_teacher(trained, bars, tmp_path):
    recipe = RECIPE | {"init": str(bars / "run"), "backbone": "resnet18-half", "evaluations": 1, "frozen": []}
    result = tfpipe.train(bars / "train", tmp_path / "run", val=bars / "val", **recipe)
    assert result["best"]["hmean"] > 0.7
    assert tomllib.loads((tmp_path / "run/recipe.toml").read_text())["teacher"] == str(bars / "run")
    description, weights = read_weights(result["export"] / "model.onnx")
    assert (description.backbone, weights["conv2/kernel"].shape) == ("resnet18-half", (3, 3, 8, 8))
    assert len(load_checkpoint(list_checkpoints(tmp_path / "run")[-1]).names["weights"]) == len(weights)
    fine_tune = completed(EastRecipe(init=str(tmp_path / "run")), "RBOX")
    assert (fine_tune.backbone, fine_tune.teacher) == ("resnet18-half", None)


@pytest.mark.parametrize("is_taught", [True, False])
def test_only_a_teacher_gives_a_loss_where_the_labels_are_all_masked(trained, bars, is_taught):
    records = tfpipe.Records(bars / "run/shards/val")
    recipe = EastRecipe(init="none", teacher=str(bars / "run") if is_taught else None)
    model = EastTask(recipe, {records: 1}, records).model_fn()
    images = np.stack([read_image(bars / f"val/{number}.png") for number in range(2)])
    maps = blank_maps((64, 64), "RBOX", (2,))._asdict() | {"mask": np.zeros((2, 16, 16), np.float32)}
    loss = float(model.compute_loss(images, maps, model(images)))
    assert loss > 1 if is_taught else loss == 0


def test_a_frozen_name_that_no_layer_has_is_refused(bars, tmp_path):
    with pytest.raises(tfpipe.InputError, match="`frozen` names 'stem'"):
        tfpipe.train(bars / "train", tmp_path, init="none", max_steps=1, frozen=["stem"])


def test_a_best_model_from_the_first_release_is_scored_again_before_it_is_compared(trained, bars, tmp_path):
    run = shutil.copytree(bars / "run", tmp_path / "run", symlinks=True)
    export = run / trained["export"].relative_to(bars / "run")
    as_released = {"precision": -1.0, "recall": -1.0, "hmean": -1.0, "loss": 3.0, "global_step": STEPS}
    (export / "evaluation.json").write_text(json.dumps(as_released))
    ruinous = {"optimizer": {"learning_rate": 1.0}, "schedule": {"kind": "constant"}, "step": {"moving_average": 0}}
    result = tfpipe.train(run / "shards/data-1", run, val=run / "shards/val", max_steps=STEPS + 2, **ruinous)
    assert result["export"] == export
    assert result["best"]["hmean"] == pytest.approx(trained["best"]["hmean"])
