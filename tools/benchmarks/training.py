"""The Estimator beside Keras on the usual tf.data recipe, with the same network, optimizer and records."""

import os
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


def _usual_input(shards: Path, batch_size: int) -> Any:
    """As the tf.data guide has it: interleave the files, shuffle, parse one by one, batch, prefetch."""
    from tfpipe.frameworks import tf
    from tfpipe.pipeline.tf.parse import parse
    from tfpipe.tasks.east.dataset import images_and_maps
    from tfpipe.tasks.east.tf_decoding import stored_batch
    from tfpipe.tasks.east.transforms import MAP_FEATURES

    def parse_row(payload: Any) -> Any:
        features = {"features": tf.io.FixedLenFeature([250], tf.float32), "label": tf.io.FixedLenFeature([], tf.int64)}
        row = tf.io.parse_single_example(payload, features)
        return row["features"], row["label"]

    def parse_crop(payload: Any) -> Any:
        one = parse(payload[None], {name: records.features[name] for name in MAP_FEATURES})
        return tf.nest.map_structure(lambda part: part[0], images_and_maps(stored_batch(one, "RBOX")))

    records, auto = tfpipe.Records(shards), tf.data.AUTOTUNE
    files = tf.data.Dataset.list_files(str(shards / "*.tfrecords"))
    payloads = files.interleave(tf.data.TFRecordDataset, num_parallel_calls=auto).shuffle(1000).repeat()
    parse_one = parse_crop if records.metadata["task"] == "east" else parse_row
    return payloads.map(parse_one, auto).batch(batch_size, True).prefetch(auto)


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


def with_estimator(shards: Path, batch_size: int, steps: int) -> Work:
    from tfpipe.estimator import Estimator, Hook, Run, RunConfig

    task, recipe = make_task(shards, batch_size)

    def train(tick: Callable[[], None]) -> None:
        class Clock(Hook):
            def after_step(self, run: Run) -> None:
                if run.step % steps == 0:
                    tick()

        config = RunConfig("run", step=recipe.step, schedule=recipe.schedule)
        Estimator(task.model_fn, config=config).train(task.train_input, [Clock()], max_steps=10**9)

    return _between_ticks(train, steps * batch_size)


def with_fit(shards: Path, batch_size: int, steps: int, is_tuned: bool = False) -> Work:
    """Tuned, it is also given oneDNN and the precision that the Estimator would choose."""
    if not is_tuned:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = ""  # An empty value leaves the choice to TensorFlow.
    from tfpipe.estimator.backends import hardware
    from tfpipe.frameworks import keras

    task, recipe = make_task(shards, batch_size)

    def train(tick: Callable[[], None]) -> None:
        if is_tuned:
            keras.config.set_dtype_policy(hardware.mixed_precision() or "float32")
        model = task.model_fn()
        model.optimizer.global_clipnorm = recipe.step.clip_norm or None
        model.optimizer.use_ema = bool(recipe.step.moving_average)
        # By the epoch: a callback on each batch would slow `fit` down.
        clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: tick())
        data = _usual_input(shards, batch_size)
        model.fit(data, epochs=10**6, steps_per_epoch=steps, callbacks=[clock], verbose=0, shuffle=False)

    return _between_ticks(train, steps * batch_size)


def after_training(shards: Path, method: str, by_keras: bool = False) -> Work:
    """`evaluate` or `predict` over a whole data set."""
    task, _ = make_task(shards, 256)
    records = len(tfpipe.Records(shards))
    if by_keras:
        call, data = getattr(task.model_fn(), method), _usual_input(shards, 256).take(records // 256)
        return lambda: records * (call(data, verbose=0) is not None)
    estimator = tfpipe.estimator.Estimator(task.model_fn, "run").train(task.train_input, max_steps=1)

    def input_fn() -> Any:
        return tfpipe.read(shards, 256, tf_map=lambda batch: (batch["features"], batch["label"]))

    if method == "evaluate":
        return lambda: records * bool(estimator.evaluate(input_fn))
    return lambda: sum(1 for _ in estimator.predict(input_fn))


_ROWS, _CROPS = (numpy_task / "train", 256, 200), (small_crop_shards, 8, 5)
TABLES = [
    Table(
        "Training a dense net, batches of 256",
        [Call("`Estimator.train`", with_estimator, *_ROWS), Call("Keras `fit`", with_fit, *_ROWS, peer="keras")],
        "Records",
    ),
    Table(
        "Training ResNet-18 EAST, batches of eight 256 px crops",
        [
            Call("`Estimator.train`", with_estimator, *_CROPS),
            Call("Keras `fit`", with_fit, *_CROPS, peer="keras"),
            Call("Keras `fit`, given oneDNN and bfloat16", with_fit, *_CROPS, True, peer="keras"),
        ],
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
