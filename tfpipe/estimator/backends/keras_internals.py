"""Every use of Keras's private parts."""

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from tfpipe.frameworks import keras

_loss_module: Any = importlib.import_module("keras.src.losses.loss")
_seed_module = importlib.import_module("keras.src.random.seed_generator")
_naming = importlib.import_module("keras.src.utils.naming")
_global_state = importlib.import_module("keras.src.backend.common.global_state")


def call(model: Any, x: Any, training: bool) -> Any:
    return model(x, training=training) if model._call_has_training_arg else model(x)


def compute_loss(model: Any, batch: tuple[Any, Any, Any], predictions: Any, training: bool) -> Any:
    """The batch's own loss. Under a strategy Keras divides its losses by the replicas, and a hand-written one not."""
    x, y, sample_weight = batch
    scale = _loss_module.scale_loss_for_distribution
    _loss_module.scale_loss_for_distribution = lambda loss: loss
    try:
        loss = model._compute_loss(x, y, predictions, sample_weight, training=training)
    finally:
        _loss_module.scale_loss_for_distribution = scale
    return keras.ops.mean(keras.ops.cast(loss, "float32"))


def output_loss_trackers(model: Any) -> list[Any]:
    """The metrics in which Keras keeps each output's loss, where there are several."""
    return model._compile_loss.metrics if model._compile_loss else []


def all_layers(model: Any) -> list[Any]:
    return model._flatten_layers()


def sublayers(layer: Any) -> list[Any]:
    return layer._flatten_layers(include_self=False, recursive=False)


def own_variables(layer: Any) -> list[Any]:
    """Without those of its sublayers."""
    seeds = [generator.state for generator in layer._seed_generators]
    return [*layer._trainable_variables, *layer._non_trainable_variables, *seeds]


def default_name(layer_or_variable: Any) -> str:
    """What Keras calls one that was given no name, before it adds a number."""
    return _naming.to_snake_case(type(layer_or_variable).__name__)


def freeze_statistics(batch_norm: Any) -> None:
    """The public setter would also stop its scale and offset from being trained."""
    batch_norm._trainable = False


def weights_by_slot(optimizer: Any) -> dict[int, Any]:
    """By the slot's `id`. An optimizer keeps each kind of slot in a list that runs beside its weights."""
    weights = optimizer._trainable_variables
    lists = (value for value in vars(optimizer).values() if isinstance(value, list) and len(value) == len(weights))
    kinds = (slots for slots in lists if slots is not optimizer._variables)
    return {id(slot): weight for slots in kinds for slot, weight in zip(slots, weights, strict=True)}


def build_losses_and_metrics(model: Any, batch: tuple[Any, Any, Any]) -> None:
    model._symbolic_build(data_batch=batch)


def has_fixed_rate(optimizer: Any) -> bool:
    return isinstance(optimizer._learning_rate, keras.Variable)


def skip_all_reduce(optimizer: Any) -> None:
    """The step has summed the gradients over the replicas already, in order to clip them."""
    optimizer._all_reduce_sum_gradients = lambda pairs: pairs


@contextlib.contextmanager
def unseeded_draws_from(generator: Any) -> Iterator[None]:
    """Random ops that were given no seed then use state that a checkpoint holds."""
    before = _global_state.get_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR)
    _global_state.set_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        _global_state.set_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR, before)
