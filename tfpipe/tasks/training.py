"""`train`: data and a recipe in, a model folder out."""

import dataclasses
import functools
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe import estimator as estimators
from tfpipe.bundled import MODELS_FOLDER
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import check_identity, load_latest
from tfpipe.estimator.exporters import exported_evaluation
from tfpipe.estimator.history import score
from tfpipe.estimator.specs import EvalSpec, InputFn
from tfpipe.files import PathLike
from tfpipe.inference.model_file import BEST_EXPORT
from tfpipe.settings import as_plain, flattened
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.numpy.recipe import NumpyRecipe
from tfpipe.tasks.recipe import Recipe, save_recipe, with_file, with_settings
from tfpipe.tasks.training_data import TrainingData, open_training_data, task_of

if TYPE_CHECKING:
    from tfpipe.tasks.task import Task

_logger = logging.getLogger(__name__)
_RECIPES: dict[str, type[Recipe]] = {"east": EastRecipe, "numpy": NumpyRecipe}
_EVALUATIONS = 5
_STEPS_WORTH_AN_EVALUATION = 20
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
    data_service: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains the task that the data is for, or resumes it. Returns the best evaluation and where its model is.

    `data` is shards or labelled images, or several with their weights. Over the task's default recipe go the one that
    `model_dir` holds from an earlier run, then the `recipe` file, then `settings`, which are a recipe's keys.
    """
    model_dir, weights = Path(model_dir), data if isinstance(data, Mapping) else {data: 1.0}
    task_name = task_of([*weights, *([] if val is None else [val])])
    with estimators.lock_model_dir(model_dir):
        resolved = default_recipe(task_name)
        saved = None
        if _resumes(model_dir, task_name) and (model_dir / RECIPE_FILE).exists():
            resolved = saved = with_file(resolved, model_dir / RECIPE_FILE)
        if recipe is not None:
            resolved = with_file(resolved, Path(recipe))
        resolved = with_settings(resolved, settings)

        label_options = {"images": images, "format": format, "skip_bad": skip_bad}
        opened = open_training_data(task_name, weights, val, model_dir, label_options)
        task = task_type(task_name)(resolved, opened.training, opened.validation)
        input_fn = task.train_input if data_service is None else _through_service(task, data_service)
        return _run(task, input_fn, opened, resolved, saved, model_dir)


def _resumes(model_dir: Path, task_name: str) -> bool:
    checkpoint = load_latest(model_dir)
    if checkpoint:
        check_identity(checkpoint, {"task": task_name})
    return checkpoint is not None


def default_recipe(task_name: str) -> Recipe:
    return with_file(_RECIPES[task_name](), MODELS_FOLDER / task_name / RECIPE_FILE)


def task_type(task_name: str) -> "type[Task]":
    """This loads Keras, so it comes after whatever can be checked without."""
    if task_name == "east":
        from tfpipe.tasks.east.task import EastTask

        return EastTask
    from tfpipe.tasks.numpy.task import NumpyTask

    return NumpyTask


def _through_service(task: "Task", address: str) -> InputFn:
    from tfpipe.tasks.task import runs_on_tensorflow

    if not runs_on_tensorflow():
        raise InputError("the data service needs the TensorFlow backend; set KERAS_BACKEND=tensorflow.")
    return functools.partial(task.train_input, data_service=address)


def _run(
    task: "Task", input_fn: InputFn, data: TrainingData, recipe: Recipe, saved: Recipe | None, model_dir: Path
) -> dict[str, Any]:
    config = estimators.RunConfig(
        tf_random_seed=recipe.seed,
        save_checkpoints_secs=recipe.checkpoint_secs,
        worker_timeout_secs=recipe.worker_timeout_secs,
        memory_warm_up_steps=_steps_for(1, recipe, data, replicas=1) if task.fills_a_cache else 0,
        step=recipe.step,
        schedule=recipe.schedule,
    )
    identity = {**data.identity, "network": task.network}
    estimator = estimators.Estimator(task.model_fn, model_dir, config, identity=identity)
    first_step = estimator.global_step
    if first_step == 0:
        task.prepare_first_run()

    eval_spec = _eval_spec(task)
    max_steps = _max_steps(estimator, input_fn, eval_spec, data, recipe, saved)
    recipe = dataclasses.replace(recipe, max_steps=max_steps)
    if saved is not None and saved != recipe:
        before, now = flattened(as_plain(saved)), flattened(as_plain(recipe))
        changes = [f"{key} {before.get(key)} -> {value}" for key, value in now.items() if before.get(key) != value]
        _logger.info("resuming with a changed recipe: %s", ", ".join(changes))
    if estimator.is_chief:
        save_recipe(recipe, model_dir / RECIPE_FILE)

    evaluations = recipe.evaluations or min(_EVALUATIONS, math.ceil(max_steps / _STEPS_WORTH_AN_EVALUATION))
    eval_spec, hooks = dataclasses.replace(eval_spec, every_steps=math.ceil(max_steps / evaluations)), [*task.hooks()]
    if recipe.patience:
        patience_steps = recipe.patience * eval_spec.every_steps
        hooks.append(estimators.stop_if_no_increase_hook(estimator, task.metric, patience_steps))
    last, _ = estimators.train_and_evaluate(estimator, estimators.TrainSpec(input_fn, max_steps, hooks), eval_spec)
    best = estimators.latest_export(model_dir, BEST_EXPORT)
    return {
        "task": data.task,
        "steps": last["global_step"],
        "resumed_from": first_step,
        "model_dir": model_dir,
        "export": best,
        "best": exported_evaluation(best) if best else last,
    }


def _eval_spec(task: "Task") -> EvalSpec:
    def is_better(best: Mapping[str, float], current: Mapping[str, float]) -> bool:
        """The loss settles ties, such as the F of 0 with which a detector starts."""
        before, now = (score(metrics, task.metric, "max") for metrics in (best, current))
        if now == before and "loss" in best and "loss" in current:
            before, now = (score(metrics, "loss", "min") for metrics in (best, current))
        return now > before

    exporter = estimators.BestExporter(BEST_EXPORT, compare_fn=is_better, export_fn=task.export)
    return EvalSpec(
        task.eval_input, exporters=exporter, metric_fn=task.count, count_fn=task.validate, summarize_fn=task.summarize
    )


def _max_steps(
    estimator: "estimators.Estimator",
    input_fn: InputFn,
    eval_spec: EvalSpec,
    data: TrainingData,
    recipe: Recipe,
    saved: Recipe | None,
) -> int:
    if recipe.max_steps:
        return recipe.max_steps
    if recipe.epochs:
        return _steps_for(recipe.epochs, recipe, data, estimator.replicas)
    if not recipe.minutes:
        raise InputError("the run has no length; give `max_steps`, `epochs` or `minutes`.")
    if saved and saved.minutes and saved.max_steps:
        return round(saved.max_steps * recipe.minutes / saved.minutes) or 1
    evaluations = recipe.evaluations or _EVALUATIONS
    return estimators.steps_in_minutes(estimator, input_fn, recipe.minutes, eval_spec, evaluations)


def _steps_for(epochs: float, recipe: Recipe, data: TrainingData, replicas: int) -> int:
    """An epoch is a pass over the first data set, of which a mix takes only a share."""
    first, weight = next(iter(data.training.items()))
    records = epochs * len(first) * sum(data.training.values()) / weight
    return math.ceil(records / (recipe.batch_size * recipe.step.accumulate * replicas))
