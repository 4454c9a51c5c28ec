"""The convolution, BatchNorm and activation that every network here is made of.

The two layer classes train faster under TensorFlow than Keras's own, whose weights and inference they keep.
"""

import math
from collections.abc import Callable
from typing import Any

from tfpipe.frameworks import keras
from tfpipe.networks import winograd

Tensor = Any
"""A tensor of whichever backend Keras runs on."""


def conv2d(features: Tensor, filters: int, kernel: int, name: str, stride: int = 1) -> Tensor:
    """Padded alike on all sides, so that output cell i is centred on input cell `stride * i`."""
    if stride > 1 and kernel > 1:
        features = keras.layers.ZeroPadding2D(kernel // 2, name=f"{name}_pad")(features)
    padding = "valid" if stride > 1 else "same"
    layer = WinogradConv2D if (kernel, stride) == (3, 1) else keras.layers.Conv2D
    return layer(filters, kernel, stride, padding, use_bias=False, kernel_initializer="he_uniform", name=name)(features)


def batch_norm(features: Tensor, name: str) -> Tensor:
    # Keras's own momentum of 0.99 leaves the statistics stale for the first several hundred steps.
    return FusedBatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(features)


def activate(features: Tensor, name: str) -> Tensor:
    return keras.layers.ReLU(name=name)(features)


@keras.saving.register_keras_serializable("tfpipe")
class WinogradConv2D(keras.layers.Conv2D):
    """For 3x3 kernels with stride 1, `same` padding and no bias. XLA cannot compile it, so a task has to ask for it."""

    use_winograd = False

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        # With fewer cells than filters, transforming the kernel costs more than it saves.
        is_small = None not in inputs.shape[:3] and math.prod(inputs.shape[:3]) < self.filters
        if not (training and self.use_winograd and self.compute_dtype == "float32") or is_small:
            return super().call(inputs)
        from tfpipe.frameworks import tf

        @tf.custom_gradient
        def convolve(features: Tensor, kernel: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
            def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
                both = tf.numpy_function(
                    winograd.gradients, [features, kernel, upstream], [tf.float32] * 2, stateful=False
                )
                return tf.ensure_shape(both[0], features.shape), tf.ensure_shape(both[1], kernel.shape)

            outputs = tf.numpy_function(winograd.convolve, [features, kernel], tf.float32, stateful=False)
            return tf.ensure_shape(outputs, (*features.shape[:3], self.filters)), gradients

        return convolve(inputs, tf.convert_to_tensor(self.kernel))


def train_by_winograd(model: keras.Model) -> None:
    """Turns it on where the model trains under TensorFlow on a CPU."""
    if keras.backend.backend() == "tensorflow" and not model.jit_compile:
        from tfpipe.frameworks import tf

        for layer in model.layers:
            if isinstance(layer, WinogradConv2D):
                layer.use_winograd = not tf.config.get_visible_devices("GPU")


@keras.saving.register_keras_serializable("tfpipe")
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """For [batch, height, width, channels], with scale and offset. Keras composes it from a dozen passes over the
    activations, and TensorFlow's fused kernel makes two. Other backends compile them away."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not (training and self.trainable) or self.synchronized or keras.backend.backend() != "tensorflow":
            return super().call(inputs, training=training, mask=mask)
        from tfpipe.frameworks import tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        # The kernel reports the sample variance, and Keras keeps the population's.
        count = tf.cast(tf.size(inputs) // tf.size(mean), "float32")
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance * (count - 1) / count)):
            moving.assign(moving * self.momentum + batch * (1 - self.momentum))
        return outputs
