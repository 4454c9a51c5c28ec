"""Every use of Keras's private parts, and the backends' one use of TensorFlow's.

Reading one that is gone raises an AttributeError. A patch that Keras no longer heeds would raise nothing, so the
`check_` functions try each on a tiny example before training.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from tfpipe._common.validation import signature_of
from tfpipe.errors import TfpipeError
from tfpipe.estimator.inputs import UnpackedBatch
from tfpipe.estimator.types import Nest, Tensor
from tfpipe.frameworks import keras

if TYPE_CHECKING:
    from tfpipe.frameworks import tf

_loss_module: Any = importlib.import_module("keras.src.losses.loss")
_seed_module = importlib.import_module("keras.src.random.seed_generator")
_naming = importlib.import_module("keras.src.utils.naming")
_global_state = importlib.import_module("keras.src.backend.common.global_state")

_CALLBACK_STATE = {
    keras.callbacks.EarlyStopping: ("wait", "best", "best_epoch", "stopped_epoch", "best_weights"),
    keras.callbacks.ModelCheckpoint: ("best", "_batches_seen_since_last_saving", "_last_batch_seen"),
    keras.callbacks.ReduceLROnPlateau: ("wait", "best", "cooldown_counter"),
    keras.callbacks.TensorBoard: ("_global_train_batch",),
}


def unchecked_call(traced: Any) -> Callable[[list[Tensor]], Nest]:
    """Of a concrete function. The public call checks each shape again, which is a quarter of a small model's step."""
    return lambda tensors: traced._call_flat(tensors, traced.captured_inputs)


def callback_state(callback: keras.callbacks.Callback) -> tuple[str, ...]:
    """The attributes in which one of Keras's own callbacks keeps what it has seen."""
    return next((names for kind, names in _CALLBACK_STATE.items() if isinstance(callback, kind)), ())


def reads_batch_logs(callback: keras.callbacks.Callback) -> bool:
    return not all(hasattr(method, "_is_default") for method in (callback.on_batch_end, callback.on_train_batch_end))


def output_loss_trackers(model: keras.Model) -> list[keras.Metric]:
    """The metrics in which Keras keeps each output's loss, where there are several."""
    return model._compile_loss.metrics if model._compile_loss else []


def metrics_beside_the_loss(model: keras.Model) -> list[keras.Metric]:
    """Each once, though a layer that is used twice lists its own twice."""
    return list({id(metric): metric for metric in model.metrics if metric is not model._loss_tracker}.values())


def has_custom_metrics(model: keras.Model) -> bool:
    """Whether one keeps its state by other code than Keras's."""
    metrics = [*model.metrics, *(model._compile_metrics.metrics if model._compile_metrics else ())]
    return not all(metric.update_state.__module__.startswith("keras.") for metric in metrics)


def build_losses_and_metrics(model: keras.Model, batch: UnpackedBatch) -> None:
    model._symbolic_build(data_batch=batch)


def all_layers(model: keras.Model) -> list[keras.Layer]:
    return model._flatten_layers()


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def own_variables(layer: keras.Layer) -> list[keras.Variable]:
    """Without those of its sublayers."""
    seeds = [generator.state for generator in layer._seed_generators]
    return [*layer._trainable_variables, *layer._non_trainable_variables, *seeds]


def default_name(part: keras.Layer | keras.Variable) -> str:
    """What Keras calls one that was given no name, before it adds a number."""
    return _naming.to_snake_case(type(part).__name__)


def weights_by_slot(optimizer: keras.Optimizer) -> dict[int, keras.Variable]:
    """By the slot's `id`. An optimizer keeps each kind of slot in a list that runs beside its weights."""
    weights = optimizer._trainable_variables
    served: dict[int, keras.Variable] = {}
    for value in vars(optimizer).values():
        if isinstance(value, list) and len(value) == len(weights) and value is not optimizer._variables:
            served |= {id(slot): weight for slot, weight in zip(value, weights, strict=True)}
    return served


def compute_loss(model: keras.Model, batch: UnpackedBatch, predictions: Nest, training: bool) -> Tensor:
    """The batch's own loss. Under a strategy Keras would divide its losses by the replicas, but no hand-written one."""
    x, y, sample_weight = batch
    options = {"training": training} if "training" in signature_of(model.compute_loss).parameters else {}
    scale, unscale = _loss_module.scale_loss_for_distribution, _loss_module.unscale_loss_for_distribution
    _loss_module.scale_loss_for_distribution = _loss_module.unscale_loss_for_distribution = lambda loss: loss
    try:
        loss = model.compute_loss(x, y, predictions, sample_weight, **options)
    finally:
        _loss_module.scale_loss_for_distribution, _loss_module.unscale_loss_for_distribution = scale, unscale
    return keras.ops.mean(keras.ops.cast(loss, "float32"))


def skip_all_reduce(optimizer: keras.Optimizer) -> None:
    """The step has summed the gradients over the replicas already, in order to clip them."""
    optimizer._all_reduce_sum_gradients = lambda pairs: pairs


@contextlib.contextmanager
def unseeded_draws_from(generator: keras.random.SeedGenerator) -> Iterator[None]:
    """Random ops that were given no seed then use state that a checkpoint holds."""
    before = _global_state.get_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR)
    _global_state.set_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR, generator)
    try:
        yield
    finally:
        _global_state.set_global_attribute(_seed_module.GLOBAL_SEED_GENERATOR, before)


@functools.cache
def check_saved_state() -> None:
    """That `unseeded_draws_from` and `weights_by_slot`, on which exact resuming rests, still work."""
    generator = keras.random.SeedGenerator(0, name="check")
    before = generator.state.numpy().tolist()
    with unseeded_draws_from(generator):
        keras.random.uniform(())
    _require(generator.state.numpy().tolist() != before, "seeds random ops")

    weight, optimizer = keras.Variable(0.0, name="check"), keras.optimizers.SGD(momentum=0.9, name="check")
    optimizer.build([weight])
    _require(weights_by_slot(optimizer).get(id(optimizer.variables[-1])) is weight, "keeps an optimizer's slots")


@functools.cache
def check_replica_scaling(strategy: "tf.distribute.Strategy") -> None:
    """That under `compute_loss` and `skip_all_reduce`, the number of replicas scales neither loss nor gradient."""
    from tfpipe.frameworks import tf

    with strategy.scope():
        layer = keras.layers.Dense(
            1, use_bias=False, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(1), dtype="float32"
        )
        model = keras.Sequential([keras.Input((1,)), layer])
        model.compile(keras.optimizers.SGD(1.0), "mse", auto_scale_loss=False)
        model.optimizer.build(model.trainable_weights)
    skip_all_reduce(model.optimizer)

    def step() -> Tensor:
        one = tf.ones((1, 1))
        loss = compute_loss(model, (one, tf.zeros((1, 1)), None), model(one), training=True)
        model.optimizer.apply([one])
        return loss

    losses = tf.function(lambda: strategy.run(step), autograph=False)()
    # The error and the penalty are 1 each, and a gradient of 1 takes the kernel from 1 to 0.
    _require(np.allclose(strategy.experimental_local_results(losses), 2), "scales losses over replicas")
    _require(np.allclose(layer.kernel.numpy(), 0), "sums gradients over replicas")


def _require(holds: bool, behaviour: str) -> None:
    if not holds:
        raise TfpipeError(
            f"Keras {keras.__version__} has changed how it {behaviour}, so training would go wrong. "
            "Install a version of Keras that tfpipe's requirements allow."
        )
