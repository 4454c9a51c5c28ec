import numpy as np
import pytest

from tests.estimator import toys
from tfpipe.estimator import Estimator, OptimizerSettings, RunConfig, StepSettings, TrainingError
from tfpipe.estimator.backends import hardware
from tfpipe.estimator.checkpoints import list_checkpoints, load_checkpoint, load_latest
from tfpipe.frameworks import keras, tf


def train(model_dir, batches, model_fn=toys.linear, params=None, **step):
    config = RunConfig(save_checkpoints_steps=1, log_step_count_steps=1, step=StepSettings(**step))
    return Estimator(model_fn, model_dir, config, params).train(lambda: batches)


def spoilt(batch):
    return np.full_like(batch[0], np.nan), batch[1]


def deep():
    hidden = keras.layers.Dense(4, "tanh", kernel_initializer=keras.initializers.HeNormal(1), kernel_regularizer="l2")
    last = keras.layers.Dense(1, kernel_initializer=keras.initializers.HeNormal(2), dtype="float32")
    model = keras.Sequential([keras.Input((3,)), hidden, last])
    model.compile(keras.optimizers.SGD(0.05, momentum=0.9), "mse")
    return model


@pytest.fixture(scope="module")
def by_fit():
    model = deep()
    model.fit(*toys.rows(0, 24), batch_size=8, shuffle=False, verbose=0)
    return {f"weights/{position}": weight for position, weight in enumerate(model.get_weights())}


@pytest.mark.parametrize("sizes", [[8], [2, 2, 2, 2], [5, 3]], ids=str)
def test_accumulated_batches_equal_one_batch_of_eight_in_keras_fit(by_fit, tmp_path, sizes):
    starts = np.cumsum([0, *sizes * 3])
    train(tmp_path, list(map(toys.rows, starts, sizes * 3, strict=False)), deep, accumulate=len(sizes))
    toys.assert_close(toys.saved(tmp_path, "weights"), by_fit, 1e-6)


def zeros(params):
    model = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dense(params.get("units", 1), kernel_initializer="zeros")]
    )
    model.compile(keras.optimizers.SGD(1.0), "mse")
    return model


@pytest.mark.parametrize(("limit", "moved"), [(0.5, 0.5), (100.0, 4.0)])
def test_clipping_limits_the_norm_of_all_gradients_together(tmp_path, limit, moved):
    train(tmp_path, [(np.ones((2, 3)), np.ones((2, 1)))], zeros, clip_norm=limit)
    weights = np.concatenate([array.ravel() for array in toys.saved(tmp_path, "weights").values()])
    assert np.linalg.norm(weights) == pytest.approx(moved)
    assert toys.logged_metrics(tmp_path, "train")[0]["gradient_norm"] == pytest.approx(4.0)


def test_gradient_noise_has_its_deviation(tmp_path):
    train(tmp_path, [(np.zeros((1, 3)), np.zeros((1, 1000)))], zeros, {"units": 1000}, gradient_noise=0.1)
    assert toys.saved(tmp_path)["weights/0"].std() == pytest.approx(0.1, rel=0.05)


def normalised():
    model = keras.Sequential([keras.Input((3,)), keras.layers.BatchNormalization(momentum=0.5), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model


def test_frozen_batch_norm_keeps_and_uses_its_statistics_and_still_learns_its_scale(tmp_path):
    x, y = toys.rows(0, 4)
    estimator = train(tmp_path, [(x + 10, y)], normalised, freeze_batch_norm=True)
    scale, _, mean, variance, *_ = estimator.load_model().get_weights()
    assert (mean.tolist(), variance.tolist()) == ([0] * 3, [1] * 3)
    assert (scale != 1).all()
    after_one_small_step = estimator.evaluate(lambda: [(x + 10, y)])["loss"]
    assert toys.logged_metrics(tmp_path, "train")[0]["loss"] == pytest.approx(after_one_small_step, rel=0.05)


def test_a_non_finite_step_changes_nothing_and_is_counted(tmp_path, caplog):
    first, second = toys.rows(0, 4), toys.rows(4, 4)
    train(tmp_path / "clean", [first, first, second, second], normalised, moving_average=0.9, accumulate=2)
    batches = [first, first, second, spoilt(second), second, second]
    train(tmp_path / "spoilt", batches, normalised, moving_average=0.9, accumulate=2)
    toys.assert_close(toys.saved(tmp_path / "spoilt"), toys.saved(tmp_path / "clean"))
    lines = toys.logged_metrics(tmp_path / "spoilt", "train")
    assert [line["skipped_steps"] for line in lines] == [0, 1, 1]
    assert lines[1]["loss"] is None
    assert "step 2 was not finite" in caplog.text


def test_lasting_non_finite_steps_end_the_run_and_keep_the_last_good_checkpoint(tmp_path):
    good = toys.rows(0, 4)
    with pytest.raises(TrainingError, match="5 steps up to step 7"):
        train(tmp_path / "late", [good, good, *[spoilt(good)] * 20], max_bad_steps=5)
    assert load_latest(tmp_path / "late").state.step == 2
    with pytest.raises(TrainingError):
        train(tmp_path / "never", [spoilt(good)] * 2)
    assert not list_checkpoints(tmp_path / "never")


def test_an_error_between_accumulated_batches_leaves_nothing_for_the_next_call(tmp_path):
    good = toys.rows(0, 4)
    estimator = train(tmp_path / "broken", [good, good], accumulate=2)
    with pytest.raises(tf.errors.InvalidArgumentError):
        estimator.train(lambda: [good, (good[0], good[1][:3])])
    estimator.train(lambda: [good, good])
    train(tmp_path / "whole", [good] * 4, accumulate=2)
    toys.assert_close(toys.saved(tmp_path / "broken"), toys.saved(tmp_path / "whole"), 1e-6)


def test_the_average_covers_statistics_and_is_what_predicts(tmp_path):
    estimator = train(tmp_path, [toys.rows(0, 4), toys.rows(4, 4), toys.rows(8, 4)], normalised, moving_average=0.1)
    steps = [load_checkpoint(path).arrays for path in list_checkpoints(tmp_path)]
    model = estimator.load_model()
    assert len(model.weights) == 6
    for position, weight in enumerate(model.get_weights()):
        first, second, third = (arrays[f"weights/{position}"] for arrays in steps)
        np.testing.assert_allclose(weight, 0.1 * (first / 11 + second * 10 / 11) + 0.9 * third, atol=1e-6)
    np.testing.assert_allclose(list(estimator.predict(toys.held_out)), model(toys.rows(1000, 7)[0]), atol=1e-6)


def test_float16_scales_its_loss_down_until_it_fits_and_then_follows_float32(tmp_path):
    batch = toys.rows(0, 8)
    estimator = train(tmp_path / "half", [batch] * 12, deep, precision="mixed_float16")
    state = load_latest(tmp_path / "half").state
    assert 0 < state.skipped_steps < 8
    assert state.loss_scale == 2.0 ** (15 - state.skipped_steps)
    train(tmp_path / "full", [batch] * (12 - state.skipped_steps), deep)
    toys.assert_close(toys.saved(tmp_path / "half", "weights"), toys.saved(tmp_path / "full", "weights"), 0.02)
    assert keras.config.dtype_policy().name == "float32"
    assert {layer.compute_dtype for layer in estimator.load_model().layers} == {"float32"}


@pytest.mark.parametrize(
    ("supported", "filters", "head", "expected"),
    [
        ("mixed_bfloat16", 1000, "float32", "bfloat16"),
        ("mixed_bfloat16", 1000, None, "float32"),
        ("mixed_bfloat16", 2, "float32", "float32"),
        (None, 1000, "float32", "float32"),
    ],
)
def test_auto_precision_mixes_only_where_it_pays_and_is_safe(tmp_path, monkeypatch, supported, filters, head, expected):
    monkeypatch.setattr(hardware, "mixed_precision", lambda: supported)
    trained_in = []

    class Spy(keras.layers.Layer):
        def call(self, inputs, training=False):
            trained_in.extend([self.compute_dtype] if training else [])
            return inputs

    def model_fn():
        layers = [keras.layers.Conv2D(filters, 1), Spy(), keras.layers.Dense(1, dtype=head)]
        model = keras.Sequential([keras.Input((1, 1, 1000)), *layers])
        model.compile("sgd", "mse")
        return model

    train(tmp_path, [(np.ones((2, 1, 1, 1000)), np.ones((2, 1, 1, 1)))], model_fn)
    assert set(trained_in) == {expected}


def test_adamw_decays_kernels_alone(tmp_path):
    def model_fn():
        dense = keras.layers.Dense(1, kernel_initializer="ones", bias_initializer="ones")
        model = keras.Sequential([keras.Input((3,)), dense, keras.layers.LayerNormalization()])
        model.compile(OptimizerSettings(0.1, weight_decay=0.5).build(model), lambda y, predictions: predictions * 0)
        return model

    kernel, bias, scale, _ = train(tmp_path, [toys.rows(0, 2)], model_fn).load_model().get_weights()
    assert (kernel[0, 0], bias[0], scale[0]) == (pytest.approx(0.95), 1, 1)


def test_a_batch_of_one_never_reaches_the_reference_convolution_without_avx512(tmp_path, capfd):
    toys.finish(toys.start_job("convolve_one_row", tmp_path, ONEDNN_MAX_CPU_ISA="AVX2", ONEDNN_VERBOSE="1"))
    convolutions = [line for line in capfd.readouterr().out.splitlines() if ",convolution," in line]
    if not convolutions:
        pytest.skip("this TensorFlow does not use oneDNN")
    assert not [line for line in convolutions if ",ref:" in line]


def test_doubling_a_single_row_changes_no_result(tmp_path, monkeypatch):
    def model_fn():
        layers = [keras.layers.Conv1D(2, 1, use_bias=False), keras.layers.BatchNormalization(), keras.layers.Dense(1)]
        model = keras.Sequential([keras.Input((None, 3)), *layers])
        model.compile("sgd", "mse")
        return model

    batches = [tuple(part.reshape(size, 5, -1) for part in toys.rows(size, 5 * size)) for size in (1, 3, 1)]
    losses = []
    for doubles in (False, True):
        monkeypatch.setattr(hardware, "convolves_one_row_slowly", lambda doubles=doubles: doubles)
        losses.append(train(tmp_path / str(doubles), batches, model_fn).evaluate(lambda: batches)["loss"])
    toys.assert_close(toys.saved(tmp_path / "True"), toys.saved(tmp_path / "False"), 1e-5)
    assert losses[0] == pytest.approx(losses[1])
