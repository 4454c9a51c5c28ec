"""`read` and the tf.data service: everything in the readers that concerns TensorFlow."""
