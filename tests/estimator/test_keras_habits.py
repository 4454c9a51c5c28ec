"""Callbacks, training metrics, class weights and transfer learning, held against what Keras itself does."""

import csv
import logging
import shutil

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.estimator import toys
from tfpipe.errors import InputError
from tfpipe.estimator import (
    Estimator,
    EvalSpec,
    FinalExporter,
    Hook,
    RunConfig,
    Schedule,
    StepSettings,
    TrainSpec,
    WarmStartSettings,
    metrics_log,
    train_and_evaluate,
)
from tfpipe.estimator.checkpoints import load_latest
from tfpipe.estimator.inputs import weighed_by_class
from tfpipe.estimator.training.warm_start import warm_start
from tfpipe.frameworks import keras, tf

callbacks, layers = keras.callbacks, keras.layers

CLASS_WEIGHT = {0: 0.5, 1: 3.0}


def dense(units, seed, **options):
    return layers.Dense(units, kernel_initializer=keras.initializers.HeNormal(seed), **options)


def classifier():
    model = keras.Sequential([keras.Input((3,)), dense(1, 1, activation="sigmoid")])
    model.compile(keras.optimizers.SGD(0.5), "binary_crossentropy", metrics=["accuracy", keras.metrics.AUC(name="auc")])
    return model


def signs(start, count, flipped=False):
    x, y = toys.rows(start, count)
    return x, ((y > 0) != flipped).astype(np.float32)


def epochs_of_three(start_batch=0):
    return (signs(4 * (number % 3), 4) for number in range(start_batch, 60))


def contrary():
    """The better a model fits the training rows, the worse it does here. So the first epoch is the best."""
    return [signs(0, 12, flipped=True)]


def the_usual(folder):
    return [
        callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        callbacks.ReduceLROnPlateau(factor=0.5, patience=2),
        callbacks.EarlyStopping(patience=3, restore_best_weights=True),
        callbacks.ModelCheckpoint(folder / "best.keras", save_best_only=True),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.TensorBoard(folder / "board", write_graph=False),
    ]


def train_with_the_usual(estimator, *more):
    hooks = [*the_usual(estimator.model_dir), *more]
    eval_spec = EvalSpec(contrary, every_steps=3, exporters=FinalExporter(export_fn=toys.write_weights))
    return train_and_evaluate(estimator, TrainSpec(epochs_of_three, 60, hooks, class_weight=CLASS_WEIGHT), eval_spec)


def logged(folder):
    with (folder / "log.csv").open() as file:
        return [{name: float(value) for name, value in row.items()} for row in csv.DictReader(file)]


def best_kernel(folder):
    return keras.saving.load_model(folder / "best.keras", compile=False).get_weights()[0]


@pytest.fixture(scope="module")
def by_fit(tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("fit"), classifier()
    options = {"batch_size": 4, "epochs": 20, "shuffle": False, "verbose": 0, "class_weight": CLASS_WEIGHT}
    model.fit(*signs(0, 12), validation_data=contrary()[0], callbacks=the_usual(folder), **options)
    return folder, model


@pytest.fixture(scope="module")
def by_estimator(tmp_path_factory):
    estimator = Estimator(classifier, tmp_path_factory.mktemp("estimator"), RunConfig(log_step_count_steps=3))
    return estimator, *train_with_the_usual(estimator)


def test_callbacks_class_weights_and_training_metrics_give_the_epochs_of_fit(by_fit, by_estimator):
    expected = logged(by_fit[0])
    assert [row["learning_rate"] for row in expected] == pytest.approx([0.45, 0.405, 0.3645, 0.164025])
    assert expected[0].keys() >= {"loss", "accuracy", "auc", "val_loss", "val_accuracy", "val_auc"}
    assert logged(by_estimator[0].model_dir) == [pytest.approx(row, rel=1e-5) for row in expected]


def test_the_best_weights_are_saved_restored_evaluated_and_exported(by_fit, by_estimator):
    (folder, model), (estimator, metrics, (export,)) = by_fit, by_estimator
    kernels = (
        best_kernel(estimator.model_dir),
        toys.saved(estimator.model_dir)["weights/0"],
        np.load(export / "weights.npz")["arr_0"],
    )
    for kernel in kernels:
        np.testing.assert_allclose(kernel, model.get_weights()[0], rtol=1e-5)
    assert (metrics["global_step"], metrics["loss"]) == (12, pytest.approx(logged(folder)[0]["val_loss"]))


def test_the_tensorboard_callback_writes_each_epoch(by_estimator):
    folder = by_estimator[0].model_dir
    events = EventAccumulator(str(folder / "board/validation")).Reload().Tensors("epoch_loss")
    written = [(event.step, tf.make_ndarray(event.tensor_proto).item()) for event in events]
    assert written == [(row["epoch"], pytest.approx(row["val_loss"])) for row in logged(folder)]


def test_the_log_and_the_curves_have_training_metrics_beside_validations(by_fit, by_estimator, monkeypatch):
    folder = by_estimator[0].model_dir
    lines = toys.logged_metrics(folder, "train")
    assert [line["auc"] for line in lines] == pytest.approx([row["auc"] for row in logged(by_fit[0])])
    figures = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, *_, **__: figures.append(figure))
    metrics_log.draw_curves(metrics_log.MetricsLog(folder).read(), folder)
    curves = {axes.get_title(): {line.get_label() for line in axes.lines} for axes in figures[0].axes}
    assert curves["accuracy"] == curves["auc"] == curves["loss"] == {"train", "eval"}


class CrashAtTheEnd(callbacks.Callback):
    def on_train_end(self, logs=None):
        toys.crash()


def test_keras_own_callbacks_resume_exactly_from_inside_an_epoch_and_after_the_stop(by_estimator, tmp_path):
    estimator, unbroken = Estimator(classifier, tmp_path), by_estimator[0].model_dir
    for step in (4, 6, 10):
        with pytest.raises(toys.CrashError):
            train_with_the_usual(estimator, toys.AtStep(step))
    with pytest.raises(toys.CrashError):
        train_with_the_usual(estimator, CrashAtTheEnd())
    for _ in range(2):
        assert train_with_the_usual(estimator)[0] == by_estimator[1]
        toys.assert_close(toys.saved(tmp_path), toys.saved(unbroken))
        assert logged(tmp_path) == logged(unbroken)
    np.testing.assert_array_equal(best_kernel(tmp_path), best_kernel(unbroken))


def test_a_callback_keeps_the_averaged_weights_that_were_scored_and_leaves_training_alone(unbroken, tmp_path):
    estimator = Estimator(toys.stateful, tmp_path, toys.EVERYTHING)
    keeper = callbacks.ModelCheckpoint(tmp_path / "{epoch}.weights.h5", save_weights_only=True)
    train_and_evaluate(estimator, TrainSpec(toys.endless, 12), EvalSpec(toys.held_out, every_steps=6, hooks=[keeper]))
    model = toys.stateful()
    model.optimizer.build(model.trainable_weights)
    model.load_weights(tmp_path / "2.weights.h5")
    np.testing.assert_array_equal(model.get_weights()[0], toys.saved(unbroken)["average/0"])
    toys.assert_close(toys.saved(tmp_path, "weights"), toys.saved(unbroken, "weights"))


def test_without_evaluations_a_call_is_one_epoch_and_a_bad_batch_is_heard_of(tmp_path):
    history, batches = callbacks.History(), []
    each_batch = callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batches.append((batch, logs["mae"])))
    good, bad = toys.rows(0, 4), (np.full((4, 3), np.nan), np.ones((4, 1)))
    hooks = [history, each_batch, callbacks.TerminateOnNaN()]
    assert Estimator(toys.linear, tmp_path).train(lambda: [good, good, bad, good], hooks).global_step == 3
    assert [batch for batch, _ in batches] == [0, 1, 2]
    assert batches[0][1] > batches[1][1] == batches[2][1]
    assert (history.epoch, history.history["mae"]) == ([0], [batches[2][1]])


def two_outputs():
    x = keras.Input((3,))
    model = keras.Model(x, {"first": dense(1, 1)(x), "second": dense(1, 2)(x)})
    model.compile(keras.optimizers.SGD(0.0), {"first": "mse", "second": "mae"}, loss_weights={"first": 1, "second": 2})
    return model


def test_each_outputs_training_loss_is_its_mean_over_rows(tmp_path):
    batches = [(x, {"first": y, "second": y}) for x, y in (toys.rows(0, 5), toys.rows(5, 2), toys.rows(7, 1))]
    estimator = Estimator(two_outputs, tmp_path, RunConfig(step=StepSettings(accumulate=3))).train(lambda: batches)
    (line,), (x, y) = toys.logged_metrics(tmp_path, "train"), toys.rows(0, 8)
    outputs = estimator.load_model()(x)
    assert line["first_loss"] == pytest.approx(np.square(outputs["first"] - y).mean())
    assert line["second_loss"] == pytest.approx(np.abs(outputs["second"] - y).mean())


class Labels(keras.Metric):
    """Combines each batch's highest label with those before it."""

    def __init__(self, name, combine):
        super().__init__(name=name)
        self._combine, self._value = combine, self.add_variable((), "zeros", name="value")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self._value.assign(self._combine(self._value, keras.ops.max(y_true)))

    def result(self):
        return self._value.value


def test_a_metric_that_is_no_sum_is_left_out_of_training_rather_than_added_up(tmp_path, caplog):
    def model_fn():
        model = classifier()
        model.compile("sgd", "mse", metrics=[Labels("total", keras.ops.add), Labels("highest", keras.ops.maximum)])
        return model

    batches = [(np.ones((2, 3)), np.full((2, 1), label)) for label in (1.0, 3.0, 2.0)]
    assert Estimator(model_fn, tmp_path).train(lambda: batches).evaluate(lambda: batches)["highest"] == 3
    (line,) = toys.logged_metrics(tmp_path, "train")
    assert (line["total"], line["highest"]) == (6, None)
    assert "highest/value is no sum" in caplog.text


@pytest.mark.parametrize(
    ("labels", "sample_weight", "expected"),
    [
        ([0, 1, 2], None, [0.5, 3, 1]),
        ([[0.0], [1.0]], [[2], [0]], [1, 0]),
        ([[0, 0, 1], [0.1, 0.8, 0.1]], None, [1, 3]),
        ([[[0], [1]], [[1], [1]]], [1, 2], [[0.5, 3], [6, 6]]),
    ],
    ids=["numbers", "a column with weights", "one-hot", "each pixel"],
)
def test_class_weights_follow_the_labels(labels, sample_weight, expected):
    weights = weighed_by_class((None, np.array(labels), sample_weight and np.array(sample_weight)), CLASS_WEIGHT)[2]
    assert weights.tolist() == expected


@pytest.mark.parametrize(("labels", "message"), [([[0, 2], [3, 1]], "last axis of 1"), (None, "one array of labels")])
def test_labels_that_class_weights_would_misread_are_refused(labels, message):
    with pytest.raises(InputError, match=message):
        weighed_by_class((None, labels and np.array(labels), None), CLASS_WEIGHT)


class Steering(Hook):
    def after_step(self, run):
        run.write_scalar("bias", run.model.get_weights()[1][0])
        if run.step == 2:
            assert run.optimizer.iterations.numpy() == 2
            run.learning_rate /= 4
            run.request_checkpoint()


def test_a_hook_reaches_the_model_and_the_rate_writes_a_scalar_and_asks_for_a_checkpoint(tmp_path):
    config = RunConfig(log_step_count_steps=1, schedule=Schedule("steps", 0, drop_shares=(0.5,), drop_factor=0.5))
    with pytest.raises(toys.CrashError):
        Estimator(toys.linear, tmp_path, config).train(toys.endless, [Steering(), toys.AtStep(3)], max_steps=8)
    load_latest(tmp_path).path.unlink()
    assert load_latest(tmp_path).state.step == 2
    Estimator(toys.linear, tmp_path, config).train(toys.endless, [Steering()], max_steps=8)
    biases = EventAccumulator(str(tmp_path / "tensorboard/train")).Reload().Scalars("bias")
    assert [event.step for event in biases] == list(range(1, 9))
    assert biases[-1].value == toys.saved(tmp_path)["weights/1"]
    # A rate that model_fn declares anew takes the place of the hook's.
    Estimator(toys.linear, tmp_path, config, {"rate": 0.2}).train(toys.endless, max_steps=9)
    rates = [line["learning_rate"] for line in toys.logged_metrics(tmp_path, "train")]
    assert rates == pytest.approx([0.1] * 2 + [0.025] * 2 + [0.0125] * 4 + [0.1])


def backbone():
    return keras.Sequential([keras.Input((3,)), dense(4, 1, use_bias=False), layers.BatchNormalization()], name="base")


def with_head(params):
    base = backbone()
    base.trainable = not params.get("frozen")
    head = dense(params.get("classes", 1), 2, name=params.get("head", "head"))
    model = keras.Sequential([keras.Input((3,)), base, head])
    model.compile(keras.optimizers.Adam(params.get("rate", 0.1)), "mse")
    return model


@pytest.fixture(scope="module")
def frozen_then_thawed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transfer")
    for frozen, rate, max_steps in ((True, 0.1, 3), (False, 0.01, 6)):
        Estimator(with_head, folder, params={"frozen": frozen, "rate": rate}).train(toys.endless, max_steps=max_steps)
    return folder


def test_training_frozen_and_then_unfrozen_in_one_folder_equals_compiling_again_in_keras(frozen_then_thawed):
    model = with_head({"frozen": True})
    for x, y in (toys.rows(start, 4) for start in (0, 4, 8)):
        model.train_on_batch(x, y)
    model.get_layer("base").trainable = True
    model.compile(keras.optimizers.Adam(0.01), "mse")
    for x, y in (toys.rows(start, 4) for start in (12, 16, 20)):
        model.train_on_batch(x, y)
    expected = {f"weights/{at}": weight for at, weight in enumerate(model.get_weights())}
    toys.assert_close(toys.saved(frozen_then_thawed, "weights"), expected, 1e-5)


def test_a_script_of_both_phases_can_be_run_again(frozen_then_thawed, tmp_path):
    folder = shutil.copytree(frozen_then_thawed, tmp_path / "copy")
    with pytest.raises(toys.CrashError):
        Estimator(with_head, folder).train(toys.endless, [toys.AtStep(7)])
    before = toys.saved(folder)
    Estimator(with_head, folder, params={"frozen": True}).train(toys.endless, [Steering()], max_steps=3)
    toys.assert_close(toys.saved(folder), before)
    assert not load_latest(folder).state.is_finished


def test_a_new_head_is_warm_started_by_name_and_is_said_to_be_left_out(frozen_then_thawed, tmp_path, caplog):
    params = {"frozen": True, "classes": 2, "head": "new"}
    Estimator(with_head, tmp_path, params=params, warm_start_from=frozen_then_thawed).train(toys.held_out)
    np.testing.assert_array_equal(toys.saved(tmp_path)["weights/0"], toys.saved(frozen_then_thawed)["weights/0"])
    assert "as model_fn made them: new (no match there)" in caplog.text
    assert f"no place for these layers of {frozen_then_thawed}: head" in caplog.text


@pytest.mark.parametrize("form", ["folder", "all.keras", "all.weights.h5"])
def test_a_head_of_another_shape_or_not_asked_for_is_left_whole(frozen_then_thawed, tmp_path, caplog, form):
    trained, source = Estimator(with_head, frozen_then_thawed).load_model(), frozen_then_thawed
    if form != "folder":
        (trained.save if form.endswith(".keras") else trained.save_weights)(source := tmp_path / form)
    for classes, chosen, reason in ((2, ".*", "(4, 1) there and (4, 2) here"), (1, "base/", "not asked for")):
        model = with_head({"classes": classes})
        expected = [*trained.get_weights()[:-2], *model.get_weights()[-2:]]
        warm_start(model, WarmStartSettings(source, chosen))
        np.testing.assert_equal(model.get_weights(), expected)
        assert caplog.records[-1].levelno == logging.WARNING
        # Keras does not tell the shape that its own files hold.
        said = "no match there" if classes == 2 and form != "folder" else reason
        assert caplog.messages[-1].endswith(f"as model_fn made them: head ({said})")


def test_a_backbone_is_found_inside_the_other_model_and_a_stranger_is_refused(frozen_then_thawed):
    base = backbone()
    warm_start(base, WarmStartSettings(frozen_then_thawed))
    np.testing.assert_array_equal(base.get_weights()[0], toys.saved(frozen_then_thawed)["weights/0"])
    with pytest.raises(InputError, match="none of its weights fit"):
        warm_start(toys.linear({}), WarmStartSettings(frozen_then_thawed))
