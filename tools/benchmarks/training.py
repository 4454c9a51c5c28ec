"""The Estimator beside Keras, with the same reader, network, optimizer, metrics, precision and oneDNN setting."""

import functools
import queue
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tfpipe
from tools.benchmarks.harness import Call, Table, Work
from tools.benchmarks.image_inputs import small_crop_shards
from tools.benchmarks.record_inputs import numpy_task


def make_task(shards: Path, batch_size: int) -> tuple[Any, Any]:
    from tfpipe.tasks.recipe import with_settings
    from tfpipe.tasks.registry import task_type

    records = tfpipe.Records(shards)
    task_class = task_type(records.metadata["task"])
    recipe = with_settings(task_class.default_recipe(), {"batch_size": batch_size})
    return task_class(recipe, {records: 1.0}, records[: 2 * batch_size]), recipe


def _model_with_metrics(task: Any, metrics: list[str], steps_per_execution: int = 1) -> Any:
    model = task.model_fn()
    if metrics:
        model.compile(model.optimizer, model.loss, metrics=metrics, steps_per_execution=steps_per_execution)
    return model


def _between_ticks(train: Callable[[Callable[[], None]], object], records: int) -> Work:
    """A pass is the time from one `tick()` of an endless `train(tick)` to the next, so that start-up is not timed."""
    ticks = queue.SimpleQueue()

    def run() -> None:
        try:
            train(lambda: ticks.put(records))
        finally:
            ticks.put(None)

    threading.Thread(target=run, daemon=True).start()
    ticks.get()
    return ticks.get


def with_estimator(shards: Path, batch_size: int, steps: int, metrics: list[str]) -> Work:
    from tfpipe.estimator import Estimator, Hook, Run, RunConfig

    task, recipe = make_task(shards, batch_size)

    def train(tick: Callable[[], None]) -> None:
        class Clock(Hook):
            def after_step(self, run: Run) -> None:
                if run.step % steps == 0:
                    tick()

        model_fn = functools.partial(_model_with_metrics, task, metrics)
        Estimator(model_fn, "run", RunConfig(step=recipe.step)).train(task.train_input, [Clock()])

    return _between_ticks(train, steps * batch_size)


def with_fit(shards: Path, batch_size: int, steps: int, metrics: list[str], steps_per_execution: int = 1) -> Work:
    from tfpipe.estimator.backends import hardware
    from tfpipe.estimator.models import gains_from_mixed_precision
    from tfpipe.frameworks import keras, tf

    task, recipe = make_task(shards, batch_size)

    def train(tick: Callable[[], None]) -> None:
        if (mixed := hardware.mixed_precision()) and gains_from_mixed_precision(task.model_fn()):
            keras.config.set_dtype_policy(mixed)
        model = _model_with_metrics(task, metrics, steps_per_execution)
        model.optimizer.global_clipnorm = recipe.step.clip_norm or None
        model.optimizer.use_ema = bool(recipe.step.moving_average)
        # By the epoch: a callback on each batch would slow `fit` down.
        clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: tick())
        data = task.train_input((0, 1), 0)
        data = data if isinstance(data, tf.data.Dataset) else (batch for batch in data)
        model.fit(data, epochs=10**6, steps_per_epoch=steps, callbacks=[clock], verbose=0, shuffle=False)

    return _between_ticks(train, steps * batch_size)


def after_training(shards: Path, method: str, by_keras: bool = False) -> Work:
    """`evaluate` or `predict` over a whole data set."""
    task, _ = make_task(shards, 256)
    records, model_fn = len(tfpipe.Records(shards)), functools.partial(_model_with_metrics, task, ["accuracy"])
    data = tfpipe.read(shards, 256, tf_map=lambda batch: (batch["features"], batch["label"]))
    if by_keras:
        call = getattr(model_fn(), method)
        return lambda: records * (call(data, verbose=0) is not None)
    estimator = tfpipe.estimator.Estimator(model_fn, "run").train(task.train_input, max_steps=1)
    if method == "evaluate":
        return lambda: records * bool(estimator.evaluate(lambda: data))
    return lambda: sum(map(len, estimator.predict(lambda: data, yield_single_examples=False)))


_ROWS, _CROPS = (numpy_task / "train", 256, 500, ["accuracy"]), (small_crop_shards, 8, 3, [])
TABLES = [
    Table(
        "Training a dense net with its accuracy, batches of 256",
        [
            Call("`Estimator.train`", with_estimator, *_ROWS),
            Call("Keras `fit`", with_fit, *_ROWS, peer="keras"),
            Call("Keras `fit`, `steps_per_execution=50`", with_fit, *_ROWS, 50, peer="keras"),
        ],
        "Records",
    ),
    Table(
        "Training ResNet-18 EAST, batches of eight 256 px crops",
        [Call("`Estimator.train`", with_estimator, *_CROPS), Call("Keras `fit`", with_fit, *_CROPS, peer="keras")],
        "Records",
    ),
    *(
        Table(
            f"`{method}` with the dense net, 40,000 rows",
            [
                Call(f"`Estimator.{method}`", after_training, numpy_task / "val", method),
                Call(f"Keras `{method}`", after_training, numpy_task / "val", method, True, peer="keras"),
            ],
            "Records",
        )
        for method in ("evaluate", "predict")
    ),
]
