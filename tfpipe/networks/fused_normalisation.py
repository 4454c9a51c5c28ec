"""Batch normalisation that trains through TensorFlow's fused kernel.

Keras composes it from a dozen passes over the activations; the kernel makes two. Other backends compile them away.
"""

from typing import Any

from tfpipe.frameworks import keras


@keras.saving.register_keras_serializable("tfpipe")
class FusedBatchNormalization(keras.layers.BatchNormalization):
    """For [batch, height, width, channels], with scale and offset."""

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        if not (training and self.trainable) or self.synchronized or keras.backend.backend() != "tensorflow":
            return super().call(inputs, training=training, mask=mask)
        from tfpipe.frameworks import tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(inputs, self.gamma, self.beta, epsilon=self.epsilon)
        # The kernel reports the sample variance, and Keras keeps the population's.
        count = tf.cast(tf.size(inputs) // tf.size(mean), "float32")
        for moving, batch in ((self.moving_mean, mean), (self.moving_variance, variance * (count - 1) / count)):
            moving.assign(moving * self.momentum + batch * (1 - self.momentum))
        return outputs
