"""The arithmetic of one training step, in `keras.ops`. A backend differentiates, sums over replicas and branches."""

from collections.abc import Sequence
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.estimator.backends import keras_internals
from tfpipe.estimator.config import StepSettings
from tfpipe.estimator.inputs import BatchStructure, UnpackedBatch
from tfpipe.estimator.models import by_position, forward, without_extra_labels
from tfpipe.estimator.training.metrics import TrainingMetrics
from tfpipe.estimator.types import Tensor
from tfpipe.estimator.variable_names import names_in, slot_names
from tfpipe.frameworks import keras

ops = keras.ops


class Controls(NamedTuple):
    """What the host decides for a step. They reach the device as one vector, so that none causes a new trace."""

    learning_rate: Tensor
    loss_scale: Tensor
    average_decay: Tensor
    noise: Tensor


class Update:
    """A batch's `sums` are what adds up over batches and replicas: a vector of its share of the loss and its metrics'
    state, and then each gradient.
    """

    def __init__(self, model: keras.Model, structure: BatchStructure, settings: StepSettings, seed: int) -> None:
        if model.optimizer is None or not model.trainable_weights:
            raise InputError(f"model {model.name!r} cannot be trained; it needs an optimizer and trainable weights.")
        if type(model).train_step is not keras.Model.train_step:
            raise InputError(f"model {model.name!r} has its own train_step; move its loss into compute_loss instead.")
        self.model, self.settings = model, settings
        # The step scales the loss itself, since it must also skip, accumulate and clip.
        self.optimizer = model.optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
        self.trained = model.trainable_weights
        if not self.optimizer.built:
            self.optimizer.build(self.trained)
        keras_internals.skip_all_reduce(self.optimizer)
        keras_internals.build_losses_and_metrics(model, without_extra_labels(model, structure.symbolic()))
        self.metrics = TrainingMetrics(model)
        # Under a Keras schedule the rate is computed, and so is none of the optimizer's variables.
        rate = self.optimizer.learning_rate
        self.has_fixed_rate = any(variable is rate for variable in self.optimizer.variables)
        self.average_decay = settings.moving_average or (self.optimizer.ema_momentum if self.optimizer.use_ema else 0)

        for layer in keras_internals.all_layers(model):
            if settings.freeze_batch_norm and isinstance(layer, keras.layers.BatchNormalization):
                _freeze_statistics(layer)
        self.statistics = _running_statistics(model)
        self._last_good_statistics = [_copy(weight) for weight in self.statistics]
        changing = {id(weight) for weight in [*self.trained, *self.statistics]} if self.average_decay else set()
        self._weights = model.weights
        self._averages = {at: _copy(weight) for at, weight in enumerate(self._weights) if id(weight) in changing}
        summed = [keras.KerasTensor((1 + self.metrics.size,)), *self.trained] if settings.accumulate > 1 else []
        self._sums = [keras.Variable("zeros", like.shape, like.dtype, trainable=False) for like in summed]
        self._seeds = keras.random.SeedGenerator(seed)
        weights = {id(weight) for weight in self._weights}
        self._layer_seeds = [variable for variable in model.variables if id(variable) not in weights]
        self.names = {
            "weights": names_in(model, self._weights),
            "optimizer": slot_names(model, self.optimizer),
            "seeds": ["step", *names_in(model, self._layer_seeds)],
        }

    @property
    def saved_variables(self) -> dict[str, keras.Variable]:
        return {
            **by_position("weights", self._weights),
            **by_position("optimizer", self.optimizer.variables),
            **by_position("seeds", [self._seeds.state, *self._layer_seeds]),
            **{f"average/{at}": average for at, average in self._averages.items()},
        }

    @property
    def variables(self) -> list[keras.Variable]:
        return [*self.saved_variables.values(), *self._last_good_statistics, *self._sums]

    def start_afresh(self) -> None:
        """After the saved variables were assigned. An error may have left a step's sums half made."""
        self.take_sums()
        self._keep_statistics()

    @property
    def averaged(self) -> list[tuple[keras.Variable, keras.Variable]]:
        """Each weight that has an average, and that average."""
        return [(self._weights[at], average) for at, average in self._averages.items()]

    def _keep_statistics(self) -> None:
        for kept, weight in zip(self._last_good_statistics, self.statistics, strict=True):
            kept.assign(weight.value)

    def loss(self, batch: UnpackedBatch, share: Tensor) -> tuple[Tensor, Tensor]:
        """-> (what to differentiate, the first of the batch's sums)."""
        batch = without_extra_labels(self.model, batch)
        self.metrics.reset()
        with keras_internals.unseeded_draws_from(self._seeds):
            predictions = forward(self.model, batch[0], training=True)
            loss = keras_internals.compute_loss(self.model, batch, predictions, training=True) * share
            return loss, ops.concatenate([ops.reshape(loss, (1,)), self.metrics.state_after(batch, predictions)])

    def accumulate(self, sums: Sequence[Tensor]) -> None:
        for total, value in zip(self._sums, sums, strict=True):
            total.assign(total.value + value)

    def take_sums(self) -> list[Tensor]:
        sums = [ops.copy(total.value) for total in self._sums]
        for total in self._sums:
            total.assign(ops.zeros(total.shape, total.dtype))
        return sums

    def set_rate(self, controls: Controls) -> None:
        if self.has_fixed_rate:
            self.optimizer.learning_rate = controls.learning_rate

    def measure(self, sums: Sequence[Tensor], controls: Controls) -> Tensor:
        """[loss, gradient norm, 1 if all is finite else 0, the metrics' state], with the loss scale taken out."""
        loss, metrics, gradients = sums[0][0], sums[0][1:], sums[1:]
        squares = sum(ops.sum(ops.square(ops.cast(gradient, "float32"))) for gradient in gradients)
        statistics = sum(ops.sum(ops.cast(weight.value, "float32")) for weight in self.statistics)
        is_finite = ops.cast(ops.isfinite(loss + squares + statistics), "float32")
        figures = ops.stack([loss / controls.loss_scale, ops.sqrt(squares) / controls.loss_scale, is_finite])
        return ops.concatenate([figures, metrics])

    def apply(self, gradients: Sequence[Tensor], norm: Tensor, controls: Controls) -> None:
        limit = self.settings.clip_norm
        factor = (limit / ops.maximum(norm, limit) if limit else 1.0) / controls.loss_scale
        gradients = [gradient * ops.cast(factor, gradient.dtype) for gradient in gradients]
        if self.settings.gradient_noise:
            gradients = [gradient + self._noise(gradient, controls.noise) for gradient in gradients]
        self.optimizer.apply(gradients, self.trained)
        self._keep_statistics()
        for weight, average in self.averaged:
            share = ops.cast(1 - controls.average_decay, average.dtype)
            average.assign(average.value + share * (weight.value - average.value))

    def skip(self) -> None:
        """A non-finite batch has already spoilt BatchNorm's statistics on its way forward."""
        for kept, weight in zip(self._last_good_statistics, self.statistics, strict=True):
            weight.assign(kept.value)

    def _noise(self, like: Tensor, deviation: Tensor) -> Tensor:
        return ops.cast(keras.random.normal(like.shape, seed=self._seeds) * deviation, like.dtype)


def _freeze_statistics(batch_norm: keras.Layer) -> None:
    """A frozen BatchNorm uses and keeps its statistics. Its scale and offset are thawed again, to go on learning."""
    learned = batch_norm.trainable_weights
    batch_norm.trainable = False
    for weight in learned:
        weight.trainable = True


def _running_statistics(model: keras.Model) -> list[keras.Variable]:
    """The weights that a forward pass may change: those that are not trained, in layers that are not frozen."""
    frozen = {
        id(weight) for layer in keras_internals.all_layers(model) if not layer.trainable for weight in layer.weights
    }
    untrained = (weight for weight in model.non_trainable_weights if id(weight) not in frozen)
    return [weight for weight in untrained if keras.backend.is_float_dtype(weight.dtype)]


def _copy(weight: keras.Variable) -> keras.Variable:
    return keras.Variable(weight.numpy(), dtype=weight.dtype, trainable=False)
