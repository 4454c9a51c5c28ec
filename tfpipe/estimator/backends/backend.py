"""The parts that differ between Keras's TensorFlow and JAX backends."""

from types import ModuleType

from tfpipe.errors import InputError
from tfpipe.frameworks import keras


def backend() -> ModuleType:
    """A module with `connect(config)`, `seed_ops(seed)`, `Step` and `compile_inference`."""
    name = keras.config.backend()
    if name == "tensorflow":
        from tfpipe.estimator.backends import tf_backend

        return tf_backend
    if name == "jax":
        from tfpipe.estimator.backends import jax_backend

        return jax_backend
    raise InputError(f"Keras is on its {name} backend; set KERAS_BACKEND to tensorflow or jax.")
