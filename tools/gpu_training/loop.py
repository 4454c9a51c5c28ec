"""Several networks learn from the same batches in one JAX step. The first is also the teacher of the others."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tfpipe._common.parallel import map_in_order
from tfpipe.frameworks import keras
from tfpipe.networks.east import assign_weights, build_east
from tfpipe.networks.losses import distillation_loss, east_loss
from tools.gpu_training.crops import Batch, Batches

Weights = dict[str, np.ndarray]

_WARM_UP_SHARE, _AVERAGE_DECAY = 0.02, 0.997
_SHARE_UNTIL_TRUSTED = 0.15
"""The teacher starts knowing no text, so its say grows over this share of the run."""
_OPTIMIZER = optax.chain(
    optax.clip_by_global_norm(5.0),
    optax.scale_by_adam(b2=0.99),
    optax.add_decayed_weights(0.05, lambda weights: [weight.ndim > 1 for weight in weights]),
)


class _State(NamedTuple):
    trained: list[jax.Array]
    statistics: list[jax.Array]
    optimizer: Any
    average: list[jax.Array]


class Trainer:
    """It compiles its step at once, while the batches are still being prepared."""

    def __init__(self, backbones: Sequence[str], example: Batch) -> None:
        keras.config.set_dtype_policy("mixed_bfloat16" if jax.default_backend() == "gpu" else "float32")
        self._models = [build_east(name) for name in backbones]
        shapes = [jax.eval_shape(_first_state, *_values(model)) for model in self._models]
        arguments = shapes, example, np.zeros(len(backbones), np.float32), np.float32(0)
        self._step = jax.jit(self._step_of_all, donate_argnums=0).lower(*arguments).compile()

    def train(
        self, starts: Sequence[Weights], rates: Sequence[float], batches: Batches, seconds: float
    ) -> Iterator[list[Weights]]:
        """Yields each network's averaged weights after every tenth of the time."""
        for model, weights in zip(self._models, starts, strict=True):
            assign_weights(model, weights)
        states, on_device = [jax.jit(_first_state)(*_values(model)) for model in self._models], _uploaded(batches)
        batch, steps, started = next(on_device), 0, time.monotonic()
        for tenth in range(1, 11):
            losses, waited = [], 0.0
            while (share := min((time.monotonic() - started) / seconds, 1)) < tenth / 10 or not losses:
                factor = min(share / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share)) / 2
                trust = np.float32(min(share / _SHARE_UNTIL_TRUSTED, 1))
                states, loss = self._step(states, batch, np.float32(np.multiply(rates, factor)), trust)
                losses.append(loss)
                steps, asked = steps + 1, time.monotonic()
                batch = next(on_device)
                waited += time.monotonic() - asked
                losses[-2:][0].block_until_ready()  # Keeps one step queued, and no more.
            means = np.nanmean(jax.device_get(losses), axis=0, dtype=float).round(3).tolist()
            print(
                f"step {steps}, {sum(batches.scenes_drawn)} scenes, {waited:.0f} s of input wait, {means}", flush=True
            )
            yield [
                {variable.path: value for variable, value in zip(_variables(model), average, strict=True)}
                for model, average in zip(self._models, jax.device_get([each.average for each in states]), strict=True)
            ]

    def _step_of_all(self, states: list[_State], batch: Batch, rates: jax.Array, trust: jax.Array) -> tuple[Any, Any]:
        teacher, first_losses, wanted = _step(self._models[0], states[0], rates[0], batch, None, trust)
        students = [
            _step(*each, batch, wanted, trust) for each in zip(self._models[1:], states[1:], rates[1:], strict=True)
        ]
        return [teacher, *(each[0] for each in students)], jnp.stack([first_losses, *(each[1] for each in students)])


def _step(
    model: keras.Model, state: _State, rate: jax.Array, batch: Batch, wanted: Any, trust: jax.Array
) -> tuple[_State, jax.Array, Any]:
    """(the next state, the losses on the labels and on the `wanted` maps, the network's own maps)."""

    def loss_of(trained: list[jax.Array]) -> tuple[jax.Array, Any]:
        maps, statistics = model.stateless_call(trained, state.statistics, batch["images"], training=True)
        losses = jnp.stack([east_loss(batch, maps).mean(), distillation_loss(wanted, maps).mean() if wanted else 0.0])
        return losses[0] + trust * losses[1], (losses, statistics, maps)

    gradients, (losses, statistics, maps) = jax.grad(loss_of, has_aux=True)(state.trained)
    is_sound = jnp.isfinite(optax.global_norm(gradients))
    gradients = [jnp.where(is_sound, each, 0) for each in gradients]
    updates, optimizer = _OPTIMIZER.update(gradients, state.optimizer, state.trained)
    trained = [weight - rate * update for weight, update in zip(state.trained, updates, strict=True)]
    statistics = [jnp.where(is_sound, new, old) for new, old in zip(statistics, state.statistics, strict=True)]
    average = optax.incremental_update(trained + statistics, state.average, 1 - _AVERAGE_DECAY)
    return _State(trained, statistics, optimizer, average), losses, maps


def _first_state(trained: list[jax.Array], statistics: list[jax.Array]) -> _State:
    """Of copies, since the step consumes its buffers."""
    return jax.tree.map(jnp.copy, _State(trained, statistics, _OPTIMIZER.init(trained), trained + statistics))


def _variables(model: keras.Model) -> list[keras.Variable]:
    return model.trainable_variables + model.non_trainable_variables


def _values(model: keras.Model) -> tuple[list[jax.Array], list[jax.Array]]:
    return [each.value for each in model.trainable_variables], [each.value for each in model.non_trainable_variables]


def _uploaded(batches: Batches) -> Iterator[Batch]:
    def upload(_: int) -> Batch:
        with batches.next() as batch:
            return jax.block_until_ready(jax.device_put(batch, may_alias=False))

    return map_in_order(upload, itertools.count(), 2)
