"""`train`: data and a recipe in, a model folder out."""

import dataclasses
import importlib
import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe import estimator as estimators
from tfpipe.bundled import MODELS_FOLDER
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import list_checkpoints
from tfpipe.files import PathLike
from tfpipe.inference.model_file import BEST_EXPORT
from tfpipe.settings import as_plain, flattened
from tfpipe.tasks.recipe import Recipe, save_recipe, with_file, with_settings
from tfpipe.tasks.training_data import TrainingData, open_training_data

if TYPE_CHECKING:
    from tfpipe.tasks.task import Task

_logger = logging.getLogger(__name__)
_TASKS = {"east": ("tfpipe.tasks.east.task", "EastTask"), "numpy": ("tfpipe.tasks.numpy.task", "NumpyTask")}
RECIPE_FILE = "recipe.toml"


def train(
    data: PathLike | Mapping[PathLike, float],
    model_dir: PathLike,
    *,
    val: PathLike | None = None,
    recipe: PathLike | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    skip_bad: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Trains the task that the data is for, or resumes it. Returns the best evaluation and where its model is.

    `data` is shards or labelled images, or several with their weights. Over the task's default recipe go the one that
    `model_dir` holds from an earlier run, then the `recipe` file, then `settings`, which are a recipe's keys.
    """
    model_dir = Path(model_dir)
    with estimators.lock_model_dir(model_dir):
        label_options = {"images": images, "format": format, "skip_bad": skip_bad}
        weights = data if isinstance(data, Mapping) else {data: 1.0}
        opened = open_training_data(weights, val, model_dir / "shards", label_options)
        module, name = _TASKS[opened.task]
        task_type: type[Task] = getattr(importlib.import_module(module), name)

        resolved = with_file(task_type.recipe_type(), MODELS_FOLDER / opened.task / RECIPE_FILE)
        saved = None
        if list_checkpoints(model_dir) and (model_dir / RECIPE_FILE).exists():
            resolved = saved = with_file(resolved, model_dir / RECIPE_FILE)
        if recipe is not None:
            resolved = with_file(resolved, Path(recipe))
        resolved = with_settings(resolved, settings)
        return _run(task_type(resolved, opened.training, opened.validation), opened, resolved, saved, model_dir)


def _run(task: "Task", data: TrainingData, recipe: Recipe, saved: Recipe | None, model_dir: Path) -> dict[str, Any]:
    config = estimators.RunConfig(tf_random_seed=recipe.seed, step=recipe.step, schedule=recipe.schedule)
    identity = {**data.identity, "network": task.network}
    estimator = estimators.Estimator(task.model_fn, model_dir, config, identity=identity)
    if estimator.global_step == 0:
        task.prepare_first_run()

    def is_better(best: Mapping[str, float], current: Mapping[str, float]) -> bool:
        """The loss settles ties, such as the F of 0 with which a detector starts."""
        return (current[task.metric], -current["loss"]) > (best[task.metric], -best["loss"])

    exporter = estimators.BestExporter(BEST_EXPORT, compare_fn=is_better, export_fn=task.export)
    eval_spec = estimators.EvalSpec(
        task.eval_input, exporters=exporter, metric_fn=task.count, summarize_fn=task.summarize
    )

    max_steps = _steps(recipe, saved, data) or estimators.steps_in_minutes(
        estimator, task.train_input, recipe.minutes, eval_spec, recipe.evaluations
    )
    recipe = dataclasses.replace(recipe, max_steps=max_steps)
    if saved is not None and saved != recipe:
        before, now = flattened(as_plain(saved)), flattened(as_plain(recipe))
        changes = [f"{key} {before.get(key)} -> {value}" for key, value in now.items() if before.get(key) != value]
        _logger.info("resuming with a changed recipe: %s", ", ".join(changes))
    if estimator.is_chief:
        save_recipe(recipe, model_dir / RECIPE_FILE)

    every_steps, hooks = math.ceil(max_steps / recipe.evaluations), list(task.hooks())
    if recipe.patience:
        hooks.append(estimators.stop_if_no_increase_hook(estimator, task.metric, recipe.patience * every_steps))
    train_spec = estimators.TrainSpec(task.train_input, max_steps, hooks)
    last, _ = estimators.train_and_evaluate(
        estimator, train_spec, dataclasses.replace(eval_spec, every_steps=every_steps)
    )
    best = estimators.latest_export(model_dir, BEST_EXPORT)
    metrics = json.loads((best / "evaluation.json").read_text()) if best else last
    return {"task": data.task, "steps": estimator.global_step, "model_dir": model_dir, "export": best, "best": metrics}


def _steps(recipe: Recipe, saved: Recipe | None, data: TrainingData) -> int | None:
    """None where they must be timed."""
    if recipe.epochs and recipe.minutes:
        raise InputError("both `epochs` and `minutes` are given; choose one.")
    if recipe.max_steps:
        return recipe.max_steps
    if recipe.epochs:
        # A pass over the first data set, of which a mix takes only a share.
        first, weight = next(iter(data.training.items()))
        records = recipe.epochs * len(first) * sum(data.training.values()) / weight
        return math.ceil(records / (recipe.batch_size * recipe.step.accumulate))
    if saved and saved.minutes and saved.max_steps and recipe.minutes:
        return math.ceil(saved.max_steps * recipe.minutes / saved.minutes)
    return None
