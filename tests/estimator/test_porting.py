"""Driver code as it was written for `tf.estimator`."""

import functools

import numpy as np
import pytest

from tests.estimator import toys
from tfpipe import estimator as tf_estimator
from tfpipe.errors import InputError
from tfpipe.estimator import Estimator, EvalSpec, Hook, ModeKeys, RunConfig, TrainSpec, train_and_evaluate
from tfpipe.estimator.porting import with_context
from tfpipe.estimator.training import loop
from tfpipe.frameworks import keras, tf

FEATURES = {"size": tf.io.FixedLenFeature([3], tf.float32), "rooms": tf.io.FixedLenFeature([], tf.int64)}
RECEIVER = tf_estimator.export.build_parsing_serving_input_receiver_fn(FEATURES)


def model_fn(params, config):
    assert config.save_checkpoints_steps == 2
    inputs = {"size": keras.Input((3,), name="size"), "rooms": keras.Input((1,), name="rooms")}
    price = keras.layers.Dense(1)(keras.layers.Concatenate()(list(inputs.values())))
    model = keras.Model(inputs, {"price": price, "doubled": price * 2})
    model.compile(keras.optimizers.SGD(0.05), {"price": "mse", "doubled": "mse"})
    return model


def input_fn(mode):
    x, y = toys.rows(0, 4)
    features = {"size": x, "rooms": np.arange(4)[:, None]}
    if mode == ModeKeys.PREDICT:
        return tf.data.Dataset.from_tensors(features)
    # The better the model fits the training labels, the worse it does on those of the evaluation.
    y = y if mode == ModeKeys.TRAIN else -y
    data = tf.data.Dataset.from_tensors((features, {"price": y, "doubled": 2 * y}))
    return data.repeat(None if mode == ModeKeys.TRAIN else 2)


class Diary(Hook):
    def __init__(self):
        self.entries = []

    def begin(self, run):
        self.entries.append(f"begin {run.step}")

    def after_step(self, run):
        self.entries.append(run.loss)

    def end(self, run):
        self.entries.append("end")


@pytest.fixture(scope="module")
def ported(tmp_path_factory):
    config = RunConfig(save_checkpoints_secs=600).replace(model_dir=tmp_path_factory.mktemp("ported"))
    estimator, diary = Estimator(model_fn, config=config.replace(save_checkpoints_steps=2)), Diary()
    stop = tf_estimator.experimental.stop_if_no_decrease_hook(estimator, "loss", 4)
    best = tf_estimator.BestExporter(serving_input_receiver_fn=RECEIVER)
    train_and_evaluate(estimator, TrainSpec(input_fn, 100, [stop]), EvalSpec(input_fn, exporters=best, hooks=[diary]))
    return estimator, diary


def test_each_checkpoint_is_evaluated_so_the_stop_and_the_best_export_work(ported):
    estimator, diary = ported
    lines = toys.logged_metrics(estimator.model_dir, "eval")
    assert [line["step"] for line in lines] == [2, 4, 6]
    assert '"global_step": 2' in (estimator.model_dir / "export/best/current/evaluation.json").read_text()
    assert diary.entries == [each for line in lines for each in (f"begin {line['step']}", *[line["loss"]] * 2, "end")]


def test_a_signature_takes_serialized_examples(ported):
    estimator, _ = ported
    examples = [tf.train.Example() for _ in range(4)]
    for rooms, (example, size) in enumerate(zip(examples, toys.rows(0, 4)[0], strict=True)):
        example.features.feature["size"].float_list.value.extend(size)
        example.features.feature["rooms"].int64_list.value.append(rooms)
    loaded = tf.saved_model.load(str(estimator.model_dir / "export/best/current"))
    served = loaded.signatures["serving_default"](examples=tf.constant([each.SerializeToString() for each in examples]))
    best = estimator.model_dir / "checkpoints/step-00000002.safetensors"
    np.testing.assert_allclose(served["price"], [row["price"] for row in estimator.predict(input_fn, best)], rtol=1e-6)


def test_a_receiver_with_placeholders_of_its_own_is_exported_and_a_missing_feature_is_named(ported, tmp_path):
    def receiver(rooms="rooms"):
        size = tf.compat.v1.placeholder(tf.float32, [None, 3])
        features = {"size": size, rooms: tf.range(tf.shape(size)[0])}
        return tf_estimator.export.ServingInputReceiver(features, {"metres": size})

    estimator, _ = ported
    loaded = tf.saved_model.load(estimator.export_saved_model(tmp_path, receiver))
    served = loaded.signatures["serving_default"](metres=toys.rows(0, 4)[0])
    np.testing.assert_allclose(served["price"], [row["price"] for row in estimator.predict(input_fn)], rtol=1e-6)
    with pytest.raises(InputError, match="the model also needs rooms"):
        estimator.export_saved_model(tmp_path, lambda: receiver("room"))


def test_predict_keys_choose_among_the_outputs(ported):
    estimator, _ = ported
    assert [list(row) for row in estimator.predict(input_fn, predict_keys=["doubled"])] == [["doubled"]] * 4
    with pytest.raises(InputError, match=r"predict_keys is \['cost'\]; choose among .*price"):
        next(estimator.predict(input_fn, predict_keys="cost"))


def test_a_mode_that_the_user_has_bound_is_left_alone():
    for function in (functools.partial(lambda mode: mode, mode=ModeKeys.EVAL), lambda mode="eval": mode):
        assert with_context(function, mode=ModeKeys.TRAIN)() == "eval"


def test_checkpoints_by_the_clock_are_evaluated_once_the_delay_is_over(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", clock := toys.Clock())
    estimator = Estimator(toys.linear, tmp_path, RunConfig(save_checkpoints_secs=3, watch_memory=False))
    train_spec = TrainSpec(lambda: clock.ticking(toys.endless(), 1), 13)
    train_and_evaluate(estimator, train_spec, EvalSpec(toys.held_out, start_delay_secs=6))
    assert [line["step"] for line in toys.logged_metrics(tmp_path, "eval")] == [6, 9, 12, 13]


def import_estimator_spec(folder):
    from tfpipe.estimator import EstimatorSpec  # noqa: F401


def train_with(folder, hook):
    Estimator(toys.linear, folder).train(toys.endless, [hook])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (lambda folder: Estimator(lambda features, labels, mode, params: None, folder), r"def model_fn\(params\)"),
        (import_estimator_spec, r"def model_fn\(params\)"),
        (lambda folder: tf_estimator.DNNClassifier, "keras.Sequential"),
        (lambda folder: train_with(folder, tf.compat.v1.train.SessionRunHook()), r"def after_step\(self, run\)"),
        (lambda folder: train_with(folder, keras.callbacks.BackupAndRestore(str(folder))), "every run resumes"),
        (lambda folder: tf_estimator.FinalExporter("last", RECEIVER), r"\('last', serving_input_receiver_fn="),
        (lambda folder: TrainSpec(toys.endless, class_weight={"cat": 2}), "such as {0: 1, 1: 5}"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_the_new_form(tmp_path, old, new):
    with pytest.raises(InputError, match=new):
        old(tmp_path)


def test_functions_may_be_annotated_with_names_that_only_a_type_checker_imports(tmp_path):
    def annotated_model(params: NotImported) -> NotImported:  # noqa: F821
        return toys.linear(params)

    def annotated_input(start_batch: NotImported) -> NotImported:  # noqa: F821
        return toys.endless(start_batch)

    estimator = Estimator(annotated_model, config=RunConfig(model_dir=tmp_path))
    estimator.train(annotated_input, max_steps=2)
    assert estimator.evaluate(toys.held_out)["global_step"] == 2
