import numpy as np
import pytest

from tests.estimator import toys
from tfpipe.errors import InputError
from tfpipe.estimator import Estimator, RunConfig, Schedule
from tfpipe.frameworks import keras, tf


def two_heads():
    inputs = {"image": keras.Input((None, None, 1), dtype="uint8", name="image"), "row": keras.Input((3,), name="row")}
    brightness = keras.layers.GlobalAveragePooling2D()(keras.layers.Rescaling(1 / 255)(inputs["image"]))
    model = keras.Model(
        inputs, {"light": keras.layers.Dense(1)(brightness), "sum": keras.layers.Dense(1)(inputs["row"])}
    )
    model.compile("sgd", {"light": "mse", "sum": "mse"}, weighted_metrics={"sum": ["mae"]})
    return model


def nested(count, side=2, padding=0):
    x, y = toys.rows(0, count + padding)
    images = np.full((count + padding, side, side + 1, 1), 200, np.uint8)
    y[count:] = np.nan
    names = np.array([f"row {row}" for row in range(len(y))])
    labels = {"light": y, "sum": y, "name": names, "boxes": [np.zeros(row) for row in range(len(y))], "id": x}
    return {"image": images, "row": x}, labels, np.arange(len(y)) < count


@pytest.fixture(scope="module")
def headed(tmp_path_factory):
    return Estimator(two_heads, tmp_path_factory.mktemp("headed")).train(lambda: [nested(2)])


def test_padded_rows_count_nowhere_and_extra_labels_reach_only_the_metric(headed):
    def count(predictions, labels):
        assert len(predictions["sum"]) == len(labels["name"]) == len(labels["id"])
        return {"boxes": sum(map(len, labels["boxes"])), "each": np.array([1, len(labels["name"])])}

    options = {"metric_fn": count, "summarize_fn": lambda sums: {**sums, "mean": sums["boxes"] / sums["each"][1]}}
    padded = headed.evaluate(lambda: [nested(4), nested(3, padding=1), nested(0, padding=4)], **options)
    assert padded == headed.evaluate(lambda: [nested(4), nested(3)], **options)
    assert (padded["boxes"], padded["each"], padded["mean"]) == (9, [2, 7], 9 / 7)
    assert padded["light_loss"] + padded["sum_loss"] == pytest.approx(padded["loss"])


def test_the_loss_is_the_mean_over_rows_whatever_the_batches(tmp_path):
    estimator = Estimator(toys.linear, tmp_path).train(toys.endless, steps=1)
    errors = list(estimator.predict(toys.held_out)) - toys.rows(1000, 7)[1]
    expected = {"loss": np.square(errors).mean(), "mae": np.abs(errors).mean(), "global_step": 1}
    assert estimator.evaluate(toys.held_out) == pytest.approx(expected)


def test_single_examples_keep_the_outputs_names(headed):
    assert [sorted(example) for example in headed.predict(lambda: [nested(2)])] == [["light", "sum"]] * 2


class Subclassed(keras.Model):
    traces = 0

    def __init__(self):
        super().__init__()
        self.embedding, self.last = keras.layers.Embedding(5, 2), keras.layers.Dense(1)

    def call(self, tokens, training=False):
        Subclassed.traces += training
        return self.last(keras.ops.mean(self.embedding(tokens), axis=1))


def subclassed():
    model = Subclassed()
    model.compile("adam", "mse")
    return model


def test_a_subclassed_model_trains_on_ever_new_shapes_with_few_traces_and_exports(tmp_path):
    batches = [(np.ones((2 + number // 10, 1 + number), np.int32), np.ones(2 + number // 10)) for number in range(30)]
    Estimator(subclassed, tmp_path).train(lambda: batches)
    assert Subclassed.traces == 3
    later = Estimator(subclassed, tmp_path)
    loaded = tf.saved_model.load(later.export_saved_model(tmp_path / "export"))
    np.testing.assert_allclose(loaded.serve(batches[4][0]), list(later.predict(lambda: batches[4:5])), rtol=1e-6)


def test_text_goes_in_as_strings(tmp_path):
    def model_fn():
        words = keras.layers.TextVectorization(output_mode="multi_hot", vocabulary=["good", "bad"])
        model = keras.Sequential([keras.Input((), dtype="string"), words, keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.3), "mse")
        return model

    data = tf.data.Dataset.from_tensors((["good film", "bad film"], [1.0, 0.0]))
    estimator = Estimator(model_fn, tmp_path).train(data.repeat, steps=30)
    assert estimator.evaluate(lambda: data)["loss"] < 1e-3


def test_sparse_rows_train_as_dense_ones_do(tmp_path):
    def model_fn(params):
        model = keras.Sequential([keras.Input((3,), sparse=params["sparse"]), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    for sparse in (False, True):
        batches = [(tf.sparse.from_dense(x) if sparse else x, y) for x, y in toys.held_out()]
        Estimator(model_fn, tmp_path / str(sparse), params={"sparse": sparse}).train(lambda batches=batches: batches)
    toys.assert_close(toys.saved(tmp_path / "True"), toys.saved(tmp_path / "False"), 1e-6)


@pytest.mark.parametrize("options", [{"jit_compile": True}, {"run_eagerly": True}], ids=str)
def test_the_way_a_model_is_compiled_changes_no_result(tmp_path, options):
    def model_fn(params):
        model = toys.linear({})
        model.compile(keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)), "mse", **params)
        return model

    Estimator(model_fn, tmp_path / "plain").train(toys.held_out)
    Estimator(model_fn, tmp_path / "other", params=options).train(toys.held_out)
    toys.assert_close(toys.saved(tmp_path / "other"), toys.saved(tmp_path / "plain"), 1e-5)
    with pytest.raises(InputError, match="keep one"):
        Estimator(model_fn, tmp_path / "both", RunConfig(schedule=Schedule())).train(toys.endless, steps=1)


def test_a_model_with_its_own_train_step_is_refused_rather_than_trained_another_way(tmp_path):
    class Adversarial(keras.Sequential):
        def train_step(self, data):
            raise NotImplementedError

    def model_fn():
        model = Adversarial([keras.Input((3,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        return model

    with pytest.raises(InputError, match="compute_loss"):
        Estimator(model_fn, tmp_path).train(toys.held_out)
