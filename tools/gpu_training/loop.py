"""Several networks learn from the same batches in one JAX step, and from one teacher if there is one."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tfpipe.frameworks import keras
from tfpipe.networks.east import assign_weights, build_east
from tfpipe.networks.losses import distillation_loss, east_loss
from tools.gpu_training.crops import Batch, Batches

Weights = dict[str, np.ndarray]

_WARM_UP_SHARE, _AVERAGE_DECAY, _SECONDS_BETWEEN_REPORTS = 0.03, 0.997, 20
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

    def __init__(self, backbones: Sequence[str], teacher: str | None, example: Batch) -> None:
        keras.config.set_dtype_policy("mixed_bfloat16" if jax.default_backend() == "gpu" else "float32")
        self._students, self._teacher = [build_east(name) for name in backbones], teacher and build_east(teacher)
        shapes = [jax.eval_shape(_first_state, *_values(model)) for model in self._students]
        arguments = shapes, self._teacher and _values(self._teacher), example, np.zeros(len(backbones), np.float32)
        self._step = jax.jit(self._step_of_all, donate_argnums=0).lower(*arguments).compile()

    def train(
        self,
        starts: Sequence[Weights],
        teacher: Weights | None,
        rates: Sequence[float],
        batches: Batches,
        seconds: float,
    ) -> Iterator[Callable[[], list[Weights]]]:
        """Now and then, and at the end, it yields a function that gives the averaged weights."""
        for model, weights in zip([*self._students, self._teacher], [*starts, teacher], strict=True):
            if model:
                assign_weights(model, weights)
        states = [jax.jit(_first_state)(*_values(model)) for model in self._students]
        taught, on_device = self._teacher and _values(self._teacher), _uploaded(batches)
        batch, losses, steps, waited = on_device.get(), [], 0, 0.0
        started = reported = time.monotonic()
        while (share := (time.monotonic() - started) / seconds) < 1:
            factor = min(share / _WARM_UP_SHARE, 1) * (1 + math.cos(math.pi * share)) / 2
            states, loss = self._step(states, taught, batch, np.float32(rates) * np.float32(factor))
            losses.append(loss)
            steps, asked = steps + 1, time.monotonic()
            batch = on_device.get()
            waited += time.monotonic() - asked
            losses[-2:][0].block_until_ready()  # Keeps one step queued, and no more.
            if time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                progress = (
                    f"{share:.0%}, step {steps}, {sum(batches.scenes_drawn)} scenes, {waited:.0f} s of input wait"
                )
                print(progress, "losses", np.nanmean(jax.device_get(losses), axis=0).round(3).tolist(), flush=True)
                losses, reported = [], time.monotonic()
                yield lambda states=states: self._averages(states)
        print(f"ended at step {steps}, after {sum(batches.scenes_drawn)} scenes", flush=True)
        yield lambda: self._averages(states)

    def _averages(self, states: list[_State]) -> list[Weights]:
        return [
            {
                variable.path: value
                for variable, value in zip(_variables(model), jax.device_get(state.average), strict=True)
            }
            for model, state in zip(self._students, states, strict=True)
        ]

    def _step_of_all(self, states: list[_State], taught: Any, batch: Batch, rates: jax.Array) -> tuple[Any, Any]:
        wanted = self._teacher and self._teacher.stateless_call(*taught, batch["images"], training=False)[0]
        results = [_step(*each, batch, wanted) for each in zip(self._students, states, rates, strict=True)]
        return [state for state, _ in results], jnp.stack([losses for _, losses in results])


def _step(model: keras.Model, state: _State, rate: jax.Array, batch: Batch, wanted: Any) -> tuple[_State, jax.Array]:
    def loss_of(trained: list[jax.Array]) -> tuple[jax.Array, Any]:
        maps, statistics = model.stateless_call(trained, state.statistics, batch["images"], training=True)
        losses = jnp.stack([east_loss(batch, maps).mean(), distillation_loss(wanted, maps).mean() if wanted else 0.0])
        return losses.sum(), (losses, statistics)

    gradients, (losses, statistics) = jax.grad(loss_of, has_aux=True)(state.trained)
    is_sound = jnp.isfinite(optax.global_norm(gradients))
    updates, optimizer = _OPTIMIZER.update(
        [jnp.where(is_sound, each, 0) for each in gradients], state.optimizer, state.trained
    )
    trained = [weight - rate * update for weight, update in zip(state.trained, updates, strict=True)]
    statistics = [jnp.where(is_sound, new, old) for new, old in zip(statistics, state.statistics, strict=True)]
    average = optax.incremental_update(trained + statistics, state.average, 1 - _AVERAGE_DECAY)
    return _State(trained, statistics, optimizer, average), losses


def _first_state(trained: list[jax.Array], statistics: list[jax.Array]) -> _State:
    """Of copies, since the step consumes its buffers."""
    return jax.tree.map(jnp.copy, _State(trained, statistics, _OPTIMIZER.init(trained), trained + statistics))


def _variables(model: keras.Model) -> list[keras.Variable]:
    return model.trainable_variables + model.non_trainable_variables


def _values(model: keras.Model) -> tuple[list[jax.Array], list[jax.Array]]:
    return [each.value for each in model.trainable_variables], [each.value for each in model.non_trainable_variables]


def _uploaded(batches: Batches) -> queue.Queue:
    ready: queue.Queue = queue.Queue(3)

    def upload() -> None:
        while True:
            with batches.next() as batch:
                on_device = jax.block_until_ready(jax.device_put(batch, may_alias=False))
            ready.put(on_device)

    for _ in range(2):
        threading.Thread(target=upload, daemon=True).start()
    return ready
