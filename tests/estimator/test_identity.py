"""Weights belong to a layer, a position to an input and an export to a run, wherever each happens to stand."""

import itertools
import shutil

import numpy as np
import pytest

import tfpipe
from tests.estimator import toys
from tfpipe.errors import InputError
from tfpipe.estimator import BestExporter, Estimator, EvalSpec, RunConfig, StepSettings, TrainSpec, train_and_evaluate
from tfpipe.frameworks import keras, tf

layers = keras.layers


def dense(seed, **options):
    return layers.Dense(3, "tanh", kernel_initializer=keras.initializers.HeNormal(seed), **options)


class Named(keras.Model):
    def __init__(self, order, names=("first", "second")):
        super().__init__()
        self.first_name, self.second_name = names
        self.parts = [dense(at, name=names[at]) for at in order]

    def call(self, x):
        return self.get_layer(self.second_name)(self.get_layer(self.first_name)(x))[:, :1]


class Attributes(keras.Model):
    def __init__(self, order):
        super().__init__()
        for at in order:
            setattr(self, f"layer{at}", dense(at))
            setattr(self, f"dropout{at}", layers.Dropout(0.3, seed=at))

    def call(self, x):
        return self.layer1(self.dropout1(self.layer0(self.dropout0(x))))[:, :1]


def graph(order):
    made, x = {at: dense(at) for at in order}, keras.Input((3,))
    return keras.Model(x, made[1](made[0](x))[:, :1])


def named_like_unnamed(order):
    return Named(order, ("dense_1", "dense_2"))


def estimator_of(make, order, model_dir, **options):
    def model_fn():
        model = make(order)
        model.compile(keras.optimizers.Adam(0.05), "mse")
        return model

    return Estimator(model_fn, model_dir, RunConfig(step=StepSettings(moving_average=0.8)), **options)


def predictions(estimator):
    return np.array(list(estimator.predict(toys.held_out)))


@pytest.mark.parametrize("make", [Named, named_like_unnamed, Attributes, graph])
def test_layers_made_in_another_order_get_their_own_weights_averages_and_slots(tmp_path, make):
    same = estimator_of(make, (0, 1), tmp_path / "same").train(toys.endless, steps=3)
    other = estimator_of(make, (1, 0), shutil.copytree(tmp_path / "same", tmp_path / "other"))
    np.testing.assert_array_equal(predictions(other), predictions(same))
    same, other = (each.train(toys.endless, steps=3) for each in (same, other))
    np.testing.assert_allclose(predictions(other), predictions(same), atol=1e-6)


def test_a_layer_that_the_checkpoint_does_not_name_is_refused(tmp_path):
    estimator_of(Named, (0, 1), tmp_path).train(toys.endless, steps=1)
    renamed = estimator_of(lambda order: Named(order, ("first", "other")), (0, 1), tmp_path)
    with pytest.raises(InputError, match=r"other/kernel\) is missing there"):
        predictions(renamed)


def test_layers_named_by_a_counter_are_still_restored(tmp_path):
    counter = itertools.count()

    def make(order):
        return Named(order, [f"block{next(counter)}" for _ in order])

    trained = estimator_of(make, (0, 1), tmp_path).train(toys.endless, steps=2)
    np.testing.assert_array_equal(predictions(estimator_of(make, (0, 1), tmp_path)), predictions(trained))


def numbered(first, count=12):
    return [toys.rows(4 * number, 4) for number in range(first, first + count)]


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return Estimator(toys.linear, tmp_path_factory.mktemp("linear"))


def steps_taken(estimator, input_fn):
    before = estimator.global_step
    return estimator.train(input_fn).global_step - before


FORMS = {
    "list": lambda batches: lambda: batches,
    "generator": lambda batches: lambda: (batch for batch in batches),
    "seeking": lambda batches: lambda start_batch: iter(batches[start_batch:]),
    "tf.data": lambda batches: (
        lambda: tf.data.Dataset.from_tensor_slices(tuple(map(np.stack, zip(*batches, strict=True))))
    ),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_another_input_is_read_whole_and_the_same_one_goes_on(linear, form):
    assert steps_taken(linear.train(form(numbered(0)), steps=8), form(numbered(100))) == 12
    assert steps_taken(linear.train(form(numbered(0)), steps=8), form(numbered(0))) == 4


def test_a_reader_goes_on_in_its_own_records_and_starts_others_from_the_beginning(linear, tmp_path):
    def reader(name):
        return lambda start_batch: tfpipe.read(tmp_path / name, 4, shuffle=True, start_batch=start_batch).map(
            lambda batch: (batch["x"] + tf.random.normal(()), batch["y"])
        )

    for name, first in (("a", 0), ("b", 100)):
        tfpipe.write(dict(zip("xy", toys.rows(first, 48), strict=True)), tmp_path / name)
    assert steps_taken(linear.train(reader("a"), steps=8), reader("a")) == 4
    assert steps_taken(linear.train(reader("a"), steps=8), reader("b")) == 12


def test_an_input_that_can_be_read_only_once_loses_no_batch_to_the_comparison(linear):
    once = iter(numbered(100))
    assert steps_taken(linear.train(lambda: numbered(0), steps=8), lambda: once) == 12


def test_a_longer_input_with_the_same_beginning_is_another(linear):
    assert steps_taken(linear.train(lambda: numbered(0), steps=8), lambda: numbered(0, 13)) == 13


def test_another_input_after_a_crash_is_read_whole(linear):
    with pytest.raises(toys.CrashError):
        linear.train(lambda: numbered(0), [toys.AtStep(linear.global_step + 8)])
    assert steps_taken(linear, lambda: numbered(100)) == 12


def noisy(first):
    noise = np.random.default_rng(first)
    return lambda start_batch: ((x + noise.normal(size=x.shape), y) for x, y in numbered(first)[start_batch:])


def test_random_augmentation_does_not_make_an_input_another(linear):
    same = noisy(0)
    assert steps_taken(linear.train(same, steps=8), same) == 4
    assert steps_taken(linear.train(same, steps=8), noisy(100)) == 12


def test_an_input_id_decides_where_it_is_given(linear):
    for second_id, steps in (("a", 4), ("b", 12)):
        before = linear.train(lambda: numbered(0), steps=8, input_id="a").global_step
        assert linear.train(lambda: numbered(100), input_id=second_id).global_step - before == steps


def train_and_export(model_dir, scores, hooks=None, **options):
    exporter = BestExporter(metric="score", mode="max", export_fn=toys.write_weights)
    eval_spec = EvalSpec(toys.held_out, every_steps=1, exporters=exporter, **toys.scripted(*scores))
    estimator = Estimator(toys.linear, model_dir, **options)
    train_and_evaluate(estimator, TrainSpec(toys.endless, 2, hooks), eval_spec)


def test_an_export_is_never_taken_for_another_runs(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_and_export(first, [8, 9])
    train_and_export(second, [1, 2])
    shutil.rmtree(first / "checkpoints")
    before = toys.files_in(first)
    with pytest.raises(InputError, match="an earlier run whose checkpoints are gone"):
        train_and_export(first, [1, 2])
    assert toys.files_in(first) == before
    shutil.copytree(second / "checkpoints", first / "checkpoints")
    with pytest.raises(InputError, match="another run"):
        train_and_export(first, [2])


def test_a_warm_start_that_no_step_beats_is_the_best_export_even_after_a_crash(tmp_path):
    start = Estimator(toys.linear, tmp_path / "start").train(toys.endless, steps=1)
    with pytest.raises(toys.CrashError):
        train_and_export(tmp_path / "run", [5], [toys.AtStep(1)], warm_start_from=start.model_dir)
    train_and_export(tmp_path / "run", [3, 4], warm_start_from=start.model_dir)
    assert [(line["step"], line["score"]) for line in toys.logged_metrics(tmp_path / "run", "eval")] == [
        (0, 5),
        (1, 3),
        (2, 4),
    ]
    exported = np.load(tmp_path / "run/export/best/current/weights.npz")["arr_0"]
    np.testing.assert_array_equal(exported, toys.saved(start.model_dir)["weights/0"])


@pytest.mark.parametrize("name", ["model.int8.onnx", "weights.npz"])
def test_a_file_saved_in_an_export_outlives_the_next_export_and_stays_with_its_own_weights(tmp_path, name):
    best = tmp_path / "export/best"
    train_and_export(tmp_path, [1, 2], [toys.AtStep(2, lambda: (best / "current" / name).write_text("mine"))])
    older, newer = sorted(best.glob("[0-9]*"))
    assert (older / name).read_text() == "mine"
    assert b"mine" not in toys.files_in(newer).values()
    assert (best / "current").resolve() == newer


def test_current_follows_the_best_in_a_copy_that_made_a_folder_of_the_link(tmp_path):
    with pytest.raises(toys.CrashError):
        train_and_export(tmp_path / "run", [1], [toys.AtStep(2)])
    train_and_export(shutil.copytree(tmp_path / "run", tmp_path / "copy"), [2])
    assert '"score": 2' in (tmp_path / "copy/export/best/current/evaluation.json").read_text()


def test_a_url_never_becomes_a_local_folder(linear, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="URL"):
        linear.train(toys.held_out).export_saved_model("ftp://host/export")
    assert not list(tmp_path.iterdir())
