"""What the Estimator asks of a Keras backend. `tf_backend` and `jax_backend` are the modules that provide it."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tfpipe.errors import InputError
from tfpipe.estimator.config import RunConfig
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch
from tfpipe.estimator.training.update import Controls, Update
from tfpipe.estimator.types import Nest, Tensor
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras


class CompiledStep(Protocol):
    def __call__(
        self, structure: BatchStructure, batches: Sequence[list[Tensor]], weights: Sequence[float], controls: Controls
    ) -> np.ndarray:
        """Flat batches, one for each replica in turn, and each one's share of the loss -> `Update.measure`."""

    def sync_variables(self) -> None:
        """Brings the Keras variables up to date, before they are read or assigned."""


class Backend(Protocol):
    def connect(self, config: RunConfig) -> Workers:
        """Joins the job's other workers and devices, if there are any."""

    def seed_ops(self, seed: int) -> None:
        """Seeds the random ops of an input that is about to be opened."""

    def compile_step(self, update: Update, workers: Workers) -> CompiledStep: ...

    def compile_inference(
        self,
        function: Callable[[UnpackedBatch], Nest],
        model: keras.Model,
        structure: BatchStructure,
        example: list[Tensor],
    ) -> Callable[..., Nest]:
        """`function` of a nested batch -> the same of its flat arrays. It may update the model's metrics."""


def backend() -> Backend:
    name = keras.config.backend()
    if name == "tensorflow":
        from tfpipe.estimator.backends import tf_backend

        return tf_backend
    if name == "jax":
        from tfpipe.estimator.backends import jax_backend

        return jax_backend
    raise InputError(f"Keras is on its {name} backend; set KERAS_BACKEND to tensorflow or jax.")
