"""An Estimator's two models: the one in training, and the float32 copy that evaluates, predicts and exports."""

import logging
import random

from tfpipe.errors import InputError
from tfpipe.estimator import models
from tfpipe.estimator.backends import hardware
from tfpipe.estimator.checkpoints import Checkpoint
from tfpipe.estimator.config import RunConfig, WarmStartSettings
from tfpipe.estimator.inputs import BatchStructure
from tfpipe.estimator.training.evaluator import Evaluator
from tfpipe.estimator.training.trainer import Trainer
from tfpipe.estimator.training.warm_start import warm_start
from tfpipe.estimator.types import Json, ModelFn, Params
from tfpipe.estimator.variable_names import matched_arrays, names_in, trains_other_weights
from tfpipe.estimator.workers import Workers
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)


class ModelPair:
    """Makes each model when it is first needed, and then keeps it with its compiled functions."""

    def __init__(
        self,
        model_fn: ModelFn,
        params: Params,
        config: RunConfig,
        workers: Workers,
        warm_start_from: WarmStartSettings | None,
    ) -> None:
        self._make = models.ModelMaker(model_fn, params, config.tf_random_seed)
        self._config, self._workers, self._warm_start_from = config, workers, warm_start_from
        self._trainer: Trainer | None = None
        self._evaluator: Evaluator | None = None
        self._is_at_start = False
        self._loaded: Checkpoint | None = None

    def trainer(self, structure: BatchStructure, checkpoint: Checkpoint | None) -> Trainer:
        """At the checkpoint, or else at the first step."""
        inputs = models.describe_inputs(structure)
        if self._trainer is None or (
            trains_other_weights(checkpoint, self._trainer.names) if checkpoint else not self._is_at_start
        ):
            hardware.warn_of_unused_gpu()
            model = self._make_for_training(inputs)
            if checkpoint is None and self._warm_start_from:
                warm_start(model, self._warm_start_from)
            seed = self._workers.gather(random.Random(self._config.tf_random_seed).getrandbits(30))[0]
            self._trainer = Trainer(model, structure, self._config, self._workers, seed)
        self._is_at_start = False
        if checkpoint:
            self._trainer.restore(checkpoint)
        return self._trainer

    def rewind(self, initial: Checkpoint) -> None:
        """After throwaway steps, so that the real run need not build and trace again."""
        if self._trainer:
            self._trainer.restore(initial)
            self._is_at_start = True

    def evaluator(self, checkpoint: Checkpoint) -> Evaluator:
        """With its averaged weights."""
        evaluator = self._float32(checkpoint.state.inputs)
        if checkpoint is not self._loaded:
            _load_weights(evaluator.model, checkpoint)
            self._loaded = checkpoint
        return evaluator

    def new_model(self, checkpoint: Checkpoint) -> keras.Model:
        model = self._make("float32", checkpoint.state.inputs)
        _load_weights(model, checkpoint)
        return model

    def _float32(self, inputs: Json) -> Evaluator:
        self._evaluator = self._evaluator or Evaluator(self._make("float32", inputs))
        return self._evaluator

    def _make_for_training(self, inputs: Json) -> keras.Model:
        precision: str = self._config.step.precision
        own_policy = keras.config.dtype_policy().name
        if precision == "auto" and own_policy == "float32":
            mixed = hardware.mixed_precision()
            if mixed and models.gains_from_mixed_precision(self._float32(inputs).model):
                model = self._make_in_scope(mixed, inputs)
                if models.has_float32_outputs(model):
                    _logger.info("training in %s", mixed)
                    return model
        return self._make_in_scope(own_policy if precision == "auto" else precision, inputs)

    def _make_in_scope(self, precision: str, inputs: Json) -> keras.Model:
        # Shared weights would be overwritten by their average at each evaluation.
        evaluated = {id(weight) for weight in self._float32(inputs).model.trainable_weights}
        with self._workers.scope():
            model = self._make(precision, inputs)
        if any(id(weight) in evaluated for weight in model.trainable_weights):
            raise InputError("model_fn gave the same weights twice; it must make its layers anew on each call.")
        return model


def _load_weights(model: keras.Model, checkpoint: Checkpoint) -> None:
    arrays = models.averaged_weights(matched_arrays(checkpoint, {"weights": names_in(model, model.weights)}))
    models.assign_variables(models.by_position("weights", model.weights), arrays, checkpoint.path)
