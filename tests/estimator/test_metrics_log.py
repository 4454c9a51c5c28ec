import io
import logging

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.estimator import toys
from tfpipe._common import progress
from tfpipe.estimator import Estimator, EvalSpec, Hook, RunConfig, TrainSpec, train_and_evaluate
from tfpipe.estimator.checkpoints import list_checkpoints
from tfpipe.estimator.training import monitor


class Pictures(Hook):
    def after_evaluation(self, run, metrics):
        assert run.predict(np.zeros((2, 3))).shape == (2, 1)
        run.write_image("red", np.full((4, 6, 3), (255, 0, 0), np.uint8))


def test_tensorboard_reads_scalars_and_pictures_without_the_steps_taken_twice(tmp_path):
    estimator = Estimator(toys.linear, tmp_path, RunConfig(save_summary_steps=2, log_step_count_steps=2))
    specs = TrainSpec(toys.endless, 6, [Pictures()]), EvalSpec(toys.held_out, every_steps=3)
    train_and_evaluate(estimator, *specs)
    list_checkpoints(tmp_path)[-1].unlink()
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"loss": 0.')
    metrics, _ = train_and_evaluate(estimator, *specs)

    training, evaluation = (
        EventAccumulator(str(tmp_path / "tensorboard" / kind)).Reload() for kind in ("train", "eval")
    )
    losses = {line["step"]: pytest.approx(line["loss"]) for line in toys.logged_metrics(tmp_path, "train")}
    assert [(event.step, event.value) for event in training.Scalars("loss")] == [(n, losses[n]) for n in (2, 4, 6)]
    assert evaluation.Scalars("mae")[-1].value == pytest.approx(metrics["mae"])
    assert [event.step for event in evaluation.Images("red")] == [3, 6]
    picture = Image.open(io.BytesIO(evaluation.Images("red")[0].encoded_image_string))
    np.testing.assert_allclose(picture, np.full((4, 6, 3), (255, 0, 0)), atol=2)


def test_a_run_leaves_its_curves_and_memory_readings(unbroken):
    pixels = np.array(Image.open(unbroken / "curves.png").convert("RGB"))
    loss_panel = pixels[:, : pixels.shape[1] // 3].astype(int)
    # The training and the evaluation curve each cross much of the panel. A legend's sample spans 25 pixels.
    for colour in ((31, 119, 180), (255, 127, 14)):
        assert (np.abs(loss_panel - colour).max(axis=2) < 40).any(axis=0).sum() > 100
    assert (unbroken / "memory.jsonl").stat().st_size


def test_the_leak_watch_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "Watcher", toys.crash)
    assert Estimator(toys.linear, tmp_path, RunConfig(watch_memory=False)).train(toys.held_out).global_step == 2
    assert not (tmp_path / "memory.jsonl").exists()


def test_progress_lines_give_loss_speed_wait_memory_and_time_left(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(monitor, "_SECONDS_BETWEEN_NOTES", 0)
    with caplog.at_level(logging.INFO, "tfpipe"):
        Estimator(toys.linear, tmp_path).train(toys.endless, steps=3)
    line = next(message for message in caplog.messages if message.startswith("step 2/3"))
    for part in (" left", "loss ", "examples/s", "input wait", "RSS"):
        assert part in line
