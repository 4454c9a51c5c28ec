"""Leaks that users of TensorFlow and Keras often write, and the same loops after the cure that the report gives."""

import io
import itertools

import matplotlib.pyplot as plt
import numpy as np
from leaks import KEPT

from tfpipe.frameworks import keras, tf

plt.switch_backend("agg")
ROWS, LABELS = np.ones((8, 16), np.float32), np.ones((8, 1), np.float32)


def _make_train_step():
    weights = tf.Variable(tf.ones((16, 1)))

    @tf.function
    def train_step(batch, learning_rate):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch @ weights) ** 2)
        weights.assign_sub(0.01 * learning_rate * tape.gradient(loss, weights))
        return loss

    return train_step


def retraced_on_a_python_value():
    train_step, batch = _make_train_step(), tf.constant(ROWS)
    for step in itertools.count(1):
        yield train_step(batch, 1 / step)


def called_with_a_tensor():
    train_step, batch = _make_train_step(), tf.constant(ROWS)
    for step in itertools.count(1):
        yield train_step(batch, tf.constant(1 / step))


def retraced_on_shapes():
    total = tf.function(lambda tokens: tf.reduce_sum(tokens))
    for length in itertools.count(1):
        yield total(tf.ones(length))


def _fit_a_model():
    model = keras.Sequential([keras.Input((16,)), keras.layers.Dense(256), keras.layers.Dense(1)])
    model.compile("adam", "mse")
    return model.fit(ROWS, LABELS, verbose=0)


def models_in_a_loop():
    while True:
        yield _fit_a_model().history


def models_kept():
    while True:
        keras.backend.clear_session()
        KEPT.append(_fit_a_model())
        yield None


def sessions_cleared():
    while True:
        keras.backend.clear_session()
        yield _fit_a_model().history


def cache_after_repeat():
    rows = tf.data.Dataset.range(1000).map(lambda number: tf.fill([1000], number))
    return rows.repeat().cache().batch(8)


def _plot_a_curve():
    figure, axes = plt.subplots(figsize=(2, 2))
    axes.plot(ROWS[0])
    figure.savefig(io.BytesIO())
    return figure


def figures_never_closed():
    while True:
        yield _plot_a_curve()


def figures_closed():
    while True:
        yield plt.close(_plot_a_curve())
