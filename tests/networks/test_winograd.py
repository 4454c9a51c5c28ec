import numpy as np
import pytest

from tfpipe.frameworks import keras, tf
from tfpipe.networks.layers import WinogradConv2D, train_by_winograd


@pytest.mark.parametrize("shape", [(3, 9, 6, 5), (2, 64, 52, 8), (5, 2, 2, 16)])
def test_winograd_gives_the_outputs_and_gradients_of_a_plain_convolution(shape):
    rng = np.random.default_rng(0)
    features, upstream = tf.constant(rng.normal(size=shape), "float32"), rng.normal(size=(*shape[:3], 7))
    model = keras.Sequential([keras.Input(shape[1:]), WinogradConv2D(7, 3, padding="same", use_bias=False)])
    model.compile(jit_compile=False)
    train_by_winograd(model)

    def results(training):
        with tf.GradientTape() as tape:
            tape.watch(features)
            outputs = model(features, training=training)
            loss = tf.reduce_sum(outputs * upstream)
        return outputs, *tape.gradient(loss, [features, model.weights[0].value])

    for training in (True, False):
        graph = tf.function(results, autograph=False).get_concrete_function(training).graph
        assert any(op.type.startswith("PyFunc") for op in graph.get_operations()) == training
    for fast, plain in zip(results(True), results(False), strict=True):
        np.testing.assert_allclose(fast, plain, atol=2e-5 * np.abs(plain).max())
