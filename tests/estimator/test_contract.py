import functools
import shutil

import numpy as np
import pytest

from tests.estimator import toys
from tfpipe.errors import InputError
from tfpipe.estimator import (
    Estimator,
    EvalSpec,
    Hook,
    OptimizerSettings,
    RunConfig,
    Schedule,
    StepSettings,
    TrainSpec,
    train_and_evaluate,
)
from tfpipe.frameworks import keras, tf


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = RunConfig(tmp_path_factory.mktemp("trained"), save_checkpoints_steps=10)
    return Estimator(toys.linear, config=config, params={"size": 3}).train(toys.endless, steps=40)


def test_steps_add_and_max_steps_is_absolute(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    assert estimator.latest_checkpoint() is None
    assert estimator.train(toys.endless, steps=10).train(toys.endless, steps=10).global_step == 20
    assert estimator.train(toys.endless, max_steps=25).train(toys.endless, max_steps=25).global_step == 25
    assert estimator.latest_checkpoint() == str(tmp_path / "checkpoints/step-00000025.safetensors")
    with pytest.raises(InputError, match="both steps and max_steps"):
        estimator.train(toys.endless, steps=1, max_steps=30)


def test_each_call_over_a_finite_input_makes_a_new_pass(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    assert estimator.train(toys.held_out).train(toys.held_out).global_step == 4
    assert estimator.train(toys.held_out, steps=2).train(toys.held_out, steps=2).global_step == 8


def test_evaluation_reads_the_whole_input_unless_told_otherwise(trained):
    options = {"metric_fn": lambda predictions, labels: {"rows": len(labels)}}
    metrics = trained.evaluate(lambda: [toys.rows(0, 1)] * 150, **options)
    assert metrics.keys() == {"loss", "mae", "rows", "global_step"}
    assert (metrics["rows"], metrics["global_step"]) == (150, 40)
    assert metrics["loss"] < 0.01
    assert trained.evaluate(toys.endless, steps=3, **options)["rows"] == 12


def test_an_older_checkpoint_is_evaluated_under_its_name(trained):
    older = trained.model_dir / "checkpoints/step-00000020.safetensors"
    metrics = trained.evaluate(toys.held_out, checkpoint_path=older, name="older")
    assert metrics["loss"] > trained.evaluate(toys.held_out)["loss"]
    assert [line["step"] for line in toys.logged_metrics(trained.model_dir, "eval_older")] == [20]


def test_predictions_come_singly_or_in_batches(trained):
    single = list(trained.predict(toys.held_out))
    np.testing.assert_allclose(single, toys.rows(1000, 7)[1], atol=0.1)
    batches = trained.predict(lambda params: [toys.rows(0, params["size"])[0]], yield_single_examples=False)
    assert [batch.shape for batch in batches] == [(3, 1)]


def test_a_paused_prediction_keeps_its_own_weights(trained):
    older = trained.model_dir / "checkpoints/step-00000020.safetensors"
    expected = list(trained.predict(toys.held_out))
    pairs = zip(trained.predict(toys.held_out), trained.predict(toys.held_out, older), strict=True)
    np.testing.assert_array_equal([newest for newest, _ in pairs], expected)


def test_a_saved_model_lands_in_a_timestamped_folder(trained, tmp_path):
    folders = [trained.export_saved_model(tmp_path) for _ in range(2)]
    assert sorted(map(str, tmp_path.iterdir())) == folders
    loaded = tf.saved_model.load(folders[1])
    np.testing.assert_allclose(loaded.serve(toys.rows(1000, 7)[0]), list(trained.predict(toys.held_out)), rtol=1e-6)


def test_nothing_runs_on_random_weights(tmp_path):
    estimator = Estimator(toys.linear, tmp_path)
    for call in (estimator.evaluate, estimator.predict):
        with pytest.raises(InputError, match="no checkpoint"):
            call(toys.held_out)
    with pytest.raises(InputError, match="no checkpoint"):
        estimator.export_saved_model(tmp_path)


def test_empty_input_is_an_error(trained):
    for call in (trained.train, trained.evaluate, lambda input_fn: list(trained.predict(input_fn))):
        with pytest.raises(InputError, match="check its files"):
            call(lambda: iter(()))
    assert trained.global_step == 40


@pytest.mark.parametrize("form", ["folder", "checkpoint", "keras"])
def test_a_warm_start_takes_the_weights_and_not_the_step(trained, tmp_path, form):
    trained.load_model().save_weights(tmp_path / "start.weights.h5")
    sources = {"folder": trained.model_dir, "checkpoint": trained.latest_checkpoint()}
    source = sources.get(form, tmp_path / "start.weights.h5")
    estimator = Estimator(toys.linear, tmp_path / "run", params={"rate": 0.0}, warm_start_from=source)
    assert estimator.train(toys.endless, steps=1).global_step == 1
    toys.assert_close(toys.saved(tmp_path / "run", "weights"), toys.saved(trained.model_dir, "weights"))


def test_a_warm_start_gives_way_to_a_checkpoint(trained, tmp_path):
    with pytest.raises(InputError, match="absent"):
        Estimator(toys.linear, tmp_path, warm_start_from=tmp_path / "absent").train(toys.endless, steps=1)
    shutil.copytree(trained.model_dir, tmp_path / "copy")
    estimator = Estimator(toys.linear, tmp_path / "copy", warm_start_from=tmp_path / "absent")
    assert estimator.train(toys.endless, steps=1).global_step == 41


class Diary(Hook):
    def __init__(self):
        self.entries = []

    def begin(self, run):
        self.entries.append("begin")

    def after_step(self, run):
        self.entries.append(run.step)

    def after_evaluation(self, run, metrics):
        self.entries.append(f"evaluated {metrics['global_step']}")

    def end(self, run):
        self.entries.append("end")


def test_evaluations_come_at_fixed_steps_and_at_the_last(tmp_path):
    estimator, diary = Estimator(toys.linear, tmp_path), Diary()
    specs = TrainSpec(toys.endless, 3, [diary]), EvalSpec(toys.held_out, every_steps=2)
    result = train_and_evaluate(estimator, *specs)
    assert diary.entries == ["begin", 1, 2, "evaluated 2", 3, "evaluated 3", "end"]
    assert train_and_evaluate(estimator, *specs) == result
    assert len(toys.logged_metrics(tmp_path, "eval")) == 2


def test_throttling_leaves_evaluations_out_but_never_the_last(tmp_path):
    eval_spec = EvalSpec(toys.held_out, every_steps=1, throttle_secs=3600)
    train_and_evaluate(Estimator(toys.linear, tmp_path), TrainSpec(toys.endless, 5), eval_spec)
    assert [line["step"] for line in toys.logged_metrics(tmp_path, "eval")] == [1, 5]


def test_the_seed_decides_the_first_weights(tmp_path):
    for number, seed in enumerate((1, 1, 2)):
        Estimator(toys.linear, tmp_path / str(number), RunConfig(tf_random_seed=seed)).train(toys.endless, steps=1)
    kernels = [toys.saved(tmp_path / str(number))["weights/0"].tolist() for number in range(3)]
    assert kernels[0] == kernels[1] != kernels[2]


def uncompiled():
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda folder: Estimator(toys.linear({}), folder), "pass a function"),
        (lambda folder: Estimator(functools.cache(toys.stateful), folder).train(toys.endless), "layers anew"),
        (lambda folder: Estimator(uncompiled, folder).train(toys.endless), "compile"),
        (lambda folder: Estimator(toys.linear, folder).train(toys.held_out()), "lambda: data"),
        (lambda folder: Estimator(toys.linear, folder).train(lambda: toys.rows(0, 4)), "iterable of batches"),
        (lambda folder: Estimator(toys.linear, folder).train(lambda: [1.0, 2.0]), "batch the data"),
        (lambda folder: Estimator(toys.linear, folder).train(toys.endless, steps=0), "steps is 0"),
        (lambda folder: Estimator(toys.linear, folder, RunConfig(folder / "other")), "give one"),
        (lambda folder: Estimator(toys.linear, folder, toys.EVERYTHING).train(toys.endless), "needs max_steps"),
        (lambda folder: RunConfig(save_checkpoints_steps=1, save_checkpoints_secs=1), "choose one"),
        (lambda folder: EvalSpec(toys.held_out, name="../up"), "plain folder name"),
        (lambda folder: StepSettings(moving_average=1), "moving_average is 1"),
        (lambda folder: StepSettings(precision="half"), "one of auto, float32"),
        (lambda folder: OptimizerSettings(learning_rate=float("nan")), "above 0"),
        (lambda folder: Schedule(drop_shares=(1000, 2000)), "between 0 and 1"),
    ],
)
def test_a_mistake_is_named(tmp_path, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(tmp_path)
