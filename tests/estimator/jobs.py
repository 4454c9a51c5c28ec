"""Training that needs a process of its own: `python -m tests.estimator.jobs FUNCTION ARGUMENT...`."""

import dataclasses
import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

if os.environ.get("KERAS_BACKEND") == "jax":
    sys.modules["tensorflow"] = None  # Importing it now fails, as where it is not installed.

import numpy as np

import tfpipe
from tests.estimator import toys
from tfpipe.estimator import Estimator, EvalSpec, Hook, RunConfig, StepSettings, TrainSpec, train_and_evaluate
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.workers import own_shard
from tfpipe.frameworks import keras


class HandWrittenLoss(keras.Model):
    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return keras.ops.mean(keras.ops.square(y - y_pred)) + sum(self.losses)


def synchronised(params):
    inputs = keras.Input((3,))
    hidden = keras.layers.Dense(4, use_bias=False, kernel_regularizer="l2")(inputs)
    outputs = keras.layers.Dense(1)(
        keras.layers.BatchNormalization(synchronized=keras.backend.backend() != "jax")(hidden)
    )
    model = HandWrittenLoss(inputs, outputs) if params["loss"] == "own" else keras.Model(inputs, outputs)
    model.compile(
        keras.optimizers.SGD(0.1, momentum=0.9),
        None if params["loss"] == "own" else "mse",
        metrics=[keras.metrics.RootMeanSquaredError(name="rmse")],
    )
    return model


def train_on_eight_a_step(folder, loss, replicas=1, strategy=None):
    """Clipping binds with Keras's loss. With the hand-written one it is off, so that a wrong scale shows."""
    step = StepSettings(accumulate=2, clip_norm=0.5, moving_average=0.8) if loss == "keras" else StepSettings()
    size = 8 // step.accumulate // replicas
    config = RunConfig(step=step, train_distribute=strategy)
    estimator = Estimator(synchronised, Path(folder, loss), config, {"loss": loss})
    hooks = [
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2),
        keras.callbacks.CSVLogger(Path(folder, loss, "log.csv"), append=True),
        keras.callbacks.ModelCheckpoint(Path(folder, loss, "last.keras")),
    ]
    return estimator.train(lambda: [toys.rows(start, size) for start in range(0, 40, size)], hooks)


def evaluate_shards(estimator, data):
    def input_fn(shard):
        batches = tfpipe.read(data, 2, shard=shard, last_batch="pad")
        return batches.map(lambda batch: (batch["x"], batch["y"], batch["valid"]))

    return estimator.evaluate(input_fn, metric_fn=lambda _, labels: {"rows": len(labels), "labels": labels.sum()})


def _write_own_weights(estimator):
    np.savez(estimator.model_dir / f"worker-{own_shard()[0]}.npz", **estimator._models._trainer.read())


def two_workers(folder):
    for loss in ("keras", "own"):
        _write_own_weights(train_on_eight_a_step(folder, loss, replicas=2))

    # BatchNorm that is not synchronised, and a batch size that changes on one worker only.
    estimator = Estimator(toys.stateful, Path(folder, "uneven"))
    estimator.train(lambda shard: [toys.rows(9 * n + shard[0], 4 + n * shard[0]) for n in range(3 + shard[0])])
    _write_own_weights(estimator)

    estimator = Estimator(toys.linear, Path(folder, "linear")).train(toys.endless, steps=1)
    results = {data.name: evaluate_shards(estimator, data) for data in sorted(Path(folder, "data").iterdir())}
    results["list"] = estimator.evaluate(lambda: [toys.rows(0, 3)])
    Path(folder, f"evaluations-{own_shard()[0]}.json").write_text(json.dumps(results))
    everything(Path(folder, "unbroken"))


def two_devices(folder):
    from tfpipe.frameworks import tf

    processor = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(processor, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    for loss in ("keras", "own"):
        train_on_eight_a_step(folder, loss, replicas=2, strategy=strategy)
    Path(folder, "refusals.json").write_text(json.dumps(_refusals_of_a_changed_keras(folder, strategy)))


def _refusals_of_a_changed_keras(folder, strategy):
    """Each change leaves the patched name in place, but has Keras do the work without it."""
    update_step = keras.optimizers.Optimizer._backend_update_step
    sum_over_replicas = keras.optimizers.Optimizer._all_reduce_sum_gradients

    def always_summing(optimizer, gradients, weights, rate):
        summed = sum_over_replicas(optimizer, list(zip(gradients, weights, strict=True)))
        update_step(optimizer, [gradient for gradient, _ in summed], weights, rate)

    changes = {
        "losses": mock.patch.object(keras_internals, "_loss_module", mock.Mock()),
        "gradients": mock.patch.object(keras.optimizers.SGD, "_backend_update_step", always_summing),
    }
    refusals = {}
    for name, change in changes.items():
        keras_internals.check_replica_scaling.cache_clear()
        try:
            with change:
                train_on_eight_a_step(Path(folder, name), "keras", replicas=2, strategy=strategy)
        except tfpipe.TfpipeError as error:
            refusals[name] = str(error)
    return refusals


def everything(model_dir, signal_name=None, at_step=0, timeout_secs=120):
    """The run of the `unbroken` fixture. The last worker sends itself the signal."""
    index, count = own_shard()
    hooks = [toys.AtStep(int(at_step), lambda: signal.raise_signal(signal.Signals[signal_name]))]
    config = dataclasses.replace(toys.EVERYTHING, worker_timeout_secs=float(timeout_secs))
    train_spec = TrainSpec(toys.endless, 12, hooks if index == count - 1 else None)
    train_and_evaluate(Estimator(toys.stateful, model_dir, config), train_spec, EvalSpec(toys.held_out, every_steps=6))


def on_jax(folder):
    everything(Path(folder, "unbroken"))
    try:
        everything(Path(folder, "resumed"), "SIGINT", 5)
    except KeyboardInterrupt:
        everything(Path(folder, "resumed"))
    train_past_a_bad_batch(Path(folder, "same"), Path(folder, "start"))
    metrics = Estimator(toys.linear, Path(folder, "linear")).train(toys.endless, steps=3).evaluate(toys.held_out)
    Path(folder, "metrics.json").write_text(json.dumps(metrics))


class Meddling(Hook):
    """It keeps the model from the start, as a callback does."""

    def begin(self, run):
        self._model = run.model

    def after_step(self, run):
        self._model.optimizer.learning_rate = 0.1 / (run.step + 1)
        self._model.weights[0].assign(self._model.weights[0].numpy() * 0.9)


def train_past_a_bad_batch(model_dir, start):
    batches = [toys.rows(first, 4) for first in range(0, 32, 4)]
    batches[2][0][0] = np.nan
    config = RunConfig(step=StepSettings(accumulate=2, clip_norm=0.5, moving_average=0.8))
    Estimator(synchronised, model_dir, config, {"loss": "keras"}, start).train(lambda: batches, [Meddling()])


def convolve_one_row(model_dir):
    def model_fn():
        model = keras.Sequential([keras.Input((8, 8, 16)), keras.layers.Conv2D(16, 3)])
        model.compile("sgd", "mse")
        return model

    def input_fn():
        return [(np.ones((size, 8, 8, 16)), np.ones((size, 6, 6, 16))) for size in (1, 2, 1)]

    estimator = Estimator(model_fn, model_dir).train(input_fn)
    estimator.evaluate(input_fn)
    assert len(list(estimator.predict(input_fn))) == 4


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
