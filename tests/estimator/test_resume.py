import dataclasses
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

from tests.estimator import jobs, toys
from tfpipe.errors import InputError
from tfpipe.estimator import Estimator, EvalSpec, RunConfig, TrainSpec, checkpoints, lock_model_dir, train_and_evaluate
from tfpipe.estimator.checkpoints import list_checkpoints, load_latest
from tfpipe.frameworks import keras, tf


def assert_same_run(model_dir, unbroken):
    toys.assert_close(toys.saved(model_dir), toys.saved(unbroken))
    assert load_latest(model_dir).state == load_latest(unbroken).state


@pytest.fixture
def copy(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


def test_a_killed_run_ends_bit_identical_and_logs_each_step_once(unbroken, tmp_path):
    toys.finish(toys.ForkedJob("everything", tmp_path, "SIGKILL", 11), -signal.SIGKILL)
    assert load_latest(tmp_path).state.step == 8
    jobs.everything(tmp_path)
    assert_same_run(tmp_path, unbroken)
    for kind in ("train", "eval"):
        lines = [
            [(line["step"], line["loss"]) for line in toys.logged_metrics(run, kind)] for run in (tmp_path, unbroken)
        ]
        assert lines[0] == lines[1]


def test_ctrl_c_and_sigterm_save_and_leave(unbroken, tmp_path):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(KeyboardInterrupt):
        jobs.everything(tmp_path, "SIGINT", 3)
    assert load_latest(tmp_path).state.step == 3
    # This one falls just before an evaluation, which is called off and then made up for.
    with pytest.raises(SystemExit, match="143"):
        jobs.everything(tmp_path, "SIGTERM", 6)
    assert (load_latest(tmp_path).state.step, load_latest(tmp_path).state.evaluations) == (6, [])
    jobs.everything(tmp_path)
    assert_same_run(tmp_path, unbroken)
    assert signal.getsignal(signal.SIGTERM) == handler


class UnseededNoise(keras.layers.Layer):
    def call(self, inputs):
        return inputs + keras.random.normal(keras.ops.shape(inputs))

    def compute_output_shape(self, shape):
        return shape


def noisy():
    model = keras.Sequential([keras.Input((3,)), UnseededNoise(), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def shuffled():
    return tf.data.Dataset.from_tensor_slices(toys.rows(0, 10)).shuffle(10).batch(4).repeat()


def test_a_plain_shuffled_data_set_resumes_exactly_after_an_error(tmp_path):
    Estimator(noisy, tmp_path / "whole").train(shuffled, max_steps=8)
    with pytest.raises(toys.CrashError):
        Estimator(noisy, tmp_path / "broken").train(shuffled, [toys.AtStep(4)], max_steps=8)
    assert load_latest(tmp_path / "broken").state.step == 4
    Estimator(noisy, tmp_path / "broken").train(shuffled, max_steps=8)
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_run_stopped_on_its_last_batch_does_not_start_another_pass(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    with pytest.raises(toys.CrashError):
        estimator.train(toys.held_out, [toys.AtStep(2)])
    assert estimator.train(toys.held_out).global_step == 2


def test_the_input_is_closed_however_training_ends(tmp_path):
    closed = []

    def input_fn():
        try:
            yield from toys.endless()
        finally:
            closed.append(True)

    with pytest.raises(toys.CrashError) as still_holding_the_frames:
        Estimator(toys.linear, tmp_path).train(input_fn, [toys.AtStep(1)])
    assert closed
    assert still_holding_the_frames.traceback


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data.replace(b'position\\": 24', b'position\\": 25'),
    ],
    ids=["cut", "empty", "weight", "state"],
)
def test_a_damaged_checkpoint_falls_back_and_says_so(copy, caplog, damage):
    *_, before, newest = list_checkpoints(copy)
    newest.write_bytes(damage(newest.read_bytes()))
    assert Estimator(toys.stateful, copy).latest_checkpoint() == str(before)
    assert f"{newest} is damaged" in caplog.text


def test_training_goes_on_past_a_damaged_checkpoint_and_clears_a_half_written_one(copy, unbroken):
    for path in list_checkpoints(copy)[1:]:
        path.write_bytes(b"damaged")
    half_written = copy / "checkpoints/.step-00000013.0a1b2c3d.partial.safetensors"
    half_written.write_bytes(b"half")
    jobs.everything(copy)
    assert_same_run(copy, unbroken)
    assert not half_written.exists()


def test_a_run_whose_checkpoints_are_all_damaged_is_not_started_over(copy):
    for path in list_checkpoints(copy):
        path.write_bytes(b"damaged")
    with pytest.raises(InputError, match="No sound one is left"):
        jobs.everything(copy)


def test_a_newer_format_is_refused_and_not_taken_for_damage(copy):
    safetensors.numpy.save_file({"a": np.zeros(1)}, list_checkpoints(copy)[-1], {"format_version": "3"})
    with pytest.raises(InputError, match="format version 3"):
        jobs.everything(copy)


def test_a_resume_reads_its_checkpoint_once(copy, monkeypatch):
    load, paths = checkpoints.load_checkpoint, []
    monkeypatch.setattr(checkpoints, "load_checkpoint", lambda path: paths.append(path) or load(path))
    Estimator(toys.stateful, copy, identity={"data": "a"}).train(toys.endless, max_steps=12)
    assert len(paths) == 1


def test_only_the_newest_checkpoints_are_kept(unbroken, tmp_path):
    assert [path.stem for path in list_checkpoints(unbroken)] == ["step-00000006", "step-00000008", "step-00000012"]
    config = RunConfig(save_checkpoints_secs=0, keep_checkpoint_max=None)
    Estimator(toys.linear, tmp_path, config).train(toys.endless, steps=5)
    assert len(list_checkpoints(tmp_path)) == 5


def test_another_identity_is_refused_with_both_sides(tmp_path):
    Estimator(toys.linear, tmp_path, identity={"data": "a", "sizes": (1, 2)}).train(toys.endless, steps=1)
    assert Estimator(toys.linear, tmp_path, identity={"data": "a", "sizes": (1, 2)}).global_step == 1
    with pytest.raises(InputError, match='data: "a" in the checkpoint, "b" now'):
        Estimator(toys.linear, tmp_path, identity={"data": "b", "sizes": (1, 2)})


def test_another_model_is_refused_and_changes_nothing(copy, unbroken):
    with pytest.raises(InputError, match=r"is \(3, 4\) there and \(3, 1\) here"):
        Estimator(toys.linear, copy).train(toys.endless, steps=1)
    assert_same_run(copy, unbroken)


def test_averaging_can_be_turned_off_and_on_again(copy):
    plain = dataclasses.replace(toys.EVERYTHING.step, moving_average=0)
    Estimator(toys.stateful, copy, RunConfig(step=plain)).train(toys.endless, steps=1)
    assert not toys.saved(copy, "average")
    train_and_evaluate(
        Estimator(toys.stateful, copy, toys.EVERYTHING), TrainSpec(toys.endless, 14), EvalSpec(toys.held_out)
    )
    np.testing.assert_allclose(toys.saved(copy)["average/0"], toys.saved(copy)["weights/0"], atol=0.01)


def test_a_second_job_on_the_folder_is_refused(copy, unbroken):
    with lock_model_dir(copy), lock_model_dir(copy), ThreadPoolExecutor(1) as other:
        assert "another job" in str(other.submit(jobs.everything, copy).exception())
    jobs.everything(copy)
    assert_same_run(copy, unbroken)
