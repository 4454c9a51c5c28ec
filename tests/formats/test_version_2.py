"""A checkpoint in format version 2, which every later release must open. Never write it anew."""

import shutil
from pathlib import Path

import pytest

import tfpipe
from tfpipe.estimator.checkpoints import load_latest

STORED = Path(__file__).parent / "version_2"
ROWS = Path(__file__).parent / "version_1/rows"


def test_the_checkpoint_scores_as_it_did_and_trains_on_under_the_same_names(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    assert tfpipe.train(ROWS, run)["best"]["loss"] == pytest.approx(2.117059, abs=1e-4)
    result = tfpipe.train(ROWS, run, max_steps=5)
    assert (result["resumed_from"], result["steps"]) == (3, 5)
    assert load_latest(run).names == load_latest(STORED / "run").names
