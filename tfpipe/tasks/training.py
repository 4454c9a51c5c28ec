"""`train`: data and a recipe in, a model folder out."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfpipe import estimator as estimators
from tfpipe._common.files import PathLike, local_path
from tfpipe._common.output_folder import OutputFolder
from tfpipe._common.progress import doing
from tfpipe._common.validation import as_plain, flattened
from tfpipe.east import scaling
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import check_identity, peek_state
from tfpipe.estimator.config import EvalSpec, InputFn
from tfpipe.estimator.exporters import exported_evaluation
from tfpipe.estimator.history import score
from tfpipe.estimator.hooks import Hook, Run
from tfpipe.estimator.model_dir import claim_model_dir
from tfpipe.inference.model_file import BEST_EXPORT, MODELS_FOLDER
from tfpipe.tasks.east.recipe import EastRecipe
from tfpipe.tasks.numpy.recipe import NumpyRecipe
from tfpipe.tasks.recipe import Recipe, holds_only_values, recipe_bytes, with_file, with_settings
from tfpipe.tasks.training_data import TrainingData, open_training_data, task_of

if TYPE_CHECKING:
    from tfpipe.tasks.task import Task

_logger = logging.getLogger(__name__)
_RECIPES: dict[str, type[Recipe]] = {"east": EastRecipe, "numpy": NumpyRecipe}
_EVALUATIONS = 5
_STEPS_WORTH_AN_EVALUATION = 20
RECIPE_FILE = "recipe.toml"
_FINE_TUNE_FILE = MODELS_FOLDER / "east" / "fine-tune.toml"


@doing("preparing to train")
def train(
    data: PathLike | Mapping[PathLike, float],
    model_dir: PathLike,
    *,
    val: PathLike | None = None,
    recipe: PathLike | None = None,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Sequence[str] | None = None,
    skip_bad: bool = False,
    data_service: str | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Trains the task that the data is for, or resumes it. Returns its first and best evaluations, and the model.

    `data` is shards or labelled images, or several with their weights. Over the task's default recipe go the one that
    `model_dir` holds from an earlier run or else that of a fine-tune, then the `recipe` file, then `settings`, which
    are a recipe's keys.
    """
    model_dir, weights = local_path(model_dir), data if isinstance(data, Mapping) else {data: 1.0}
    task_name = task_of([*weights, *([] if val is None else [val])])

    def as_asked(base: Recipe) -> Recipe:
        return with_settings(base if recipe is None else with_file(base, Path(recipe)), settings)

    with estimators.lock_model_dir(model_dir):
        default, resumes = default_recipe(task_name), _claim(model_dir, task_name)
        saved = _saved_recipe(default, model_dir / RECIPE_FILE) if resumes else None
        resolved = as_asked(saved or default)

        label_options = {"images": images, "format": format, "classes": classes, "skip_bad": skip_bad}
        opened = open_training_data(task_name, weights, val, model_dir, label_options)
        _logger.info(
            "%d records to train on and %d to validate on; building the model",
            sum(map(len, opened.training)),
            len(opened.validation),
        )
        is_fine_tune = not resumes and _starts_trained(resolved, opened)
        if is_fine_tune:
            resolved = _gentle(with_file(default, _FINE_TUNE_FILE), as_asked) or resolved
        task = task_type(task_name)(resolved, opened.training, opened.validation)
        if not resumes:
            task.prepare_first_run()
        input_fn = task.train_input if data_service is None else _through_service(task, data_service)
        # Only a fine-tune leaves a checkpoint of step 0 to resume from.
        eval_spec = _eval_spec(task, at_start=is_fine_tune or resumes)
        return _run(task, input_fn, eval_spec, opened, resolved, saved, model_dir)


def _claim(model_dir: Path, task_name: str) -> bool:
    """Refuses a folder that the run could not use, before any work is done -> whether it holds a run to resume."""
    state = peek_state(model_dir)
    check_identity(model_dir, state, {"task": task_name})
    if estimators.is_chief():
        claim_model_dir(model_dir, state)
        if state is None:
            OutputFolder(model_dir).check(RECIPE_FILE)
    return state is not None


def _saved_recipe(default: Recipe, path: Path) -> Recipe | None:
    """A setting that came after the run began has its default, and an earlier scale rule gives way to today's."""

    def upgrade(values: dict[str, Any]) -> dict[str, Any]:
        stored = values.get("sizing")
        return values | {"sizing": scaling.upgraded(stored)} if isinstance(stored, dict) else values

    return with_file(default, path, upgrade) if path.exists() else None


def _starts_trained(recipe: Recipe, data: TrainingData) -> bool:
    if not isinstance(recipe, EastRecipe):
        return False
    from tfpipe.tasks.east.initial_weights import is_a_detector

    geometry = recipe.geometry or next(iter(data.training)).metadata["geometry"]
    return is_a_detector(recipe.init, recipe.backbone, geometry)


def _gentle(fine_tune: Recipe, as_asked: Callable[[Recipe], Recipe]) -> Recipe | None:
    """None where a higher learning rate is asked for. That is training anew, which frozen statistics would hinder."""
    recipe = as_asked(fine_tune)
    if recipe.optimizer.learning_rate > fine_tune.optimizer.learning_rate:
        return None
    statistics = "frozen" if recipe.step.freeze_batch_norm else "learned anew"
    _logger.info(
        "fine-tuning at a learning rate of %g, BatchNorm's statistics %s", recipe.optimizer.learning_rate, statistics
    )
    return recipe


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
    task: "Task",
    input_fn: InputFn,
    eval_spec: EvalSpec,
    data: TrainingData,
    recipe: Recipe,
    saved: Recipe | None,
    model_dir: Path,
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
    if isinstance(recipe, EastRecipe):
        identity["init"] = recipe.init
    estimator = estimators.Estimator(task.model_fn, model_dir, config, identity=identity)
    max_steps = _max_steps(estimator, input_fn, eval_spec, data, recipe, saved)
    recipe = dataclasses.replace(recipe, max_steps=max_steps)
    if estimator.is_chief and recipe != saved:
        _save_recipe(recipe, saved, model_dir)

    evaluations = recipe.evaluations or min(_EVALUATIONS, math.ceil(max_steps / _STEPS_WORTH_AN_EVALUATION))
    eval_spec, start = dataclasses.replace(eval_spec, every_steps=math.ceil(max_steps / evaluations)), _Start()
    hooks = [start, *task.hooks()]
    if recipe.patience:
        patience_steps = recipe.patience * eval_spec.every_steps
        hooks.append(estimators.stop_if_no_increase_hook(estimator, task.metric, patience_steps))
    # The identity above vouches for the data, so a resume with other crops or through the service keeps its place.
    train_spec = estimators.TrainSpec(input_fn, max_steps, hooks, input_id=data.task)
    last, _ = estimators.train_and_evaluate(estimator, train_spec, eval_spec)
    best = estimators.latest_export(model_dir, BEST_EXPORT)
    return {
        "task": data.task,
        "steps": last["global_step"],
        "resumed_from": start.step,
        "model_dir": model_dir,
        "export": best,
        "start": start.evaluation,
        "best": exported_evaluation(best) if best else last,
    }


class _Start(Hook):
    """Notes the step that this call began at, and how the run's starting weights scored."""

    step = 0
    evaluation: Mapping[str, Any] | None = None

    def begin(self, run: Run) -> None:
        self.step = run.step

    def end(self, run: Run) -> None:
        self.evaluation = next((metrics for metrics in run.evaluations if metrics["global_step"] == 0), None)


def _save_recipe(recipe: Recipe, saved: Recipe | None, model_dir: Path) -> None:
    folder = OutputFolder(model_dir)
    if saved is not None:
        before, now = flattened(as_plain(saved)), flattened(as_plain(recipe))
        changes = [f"{key} {before.get(key)} -> {value}" for key, value in now.items() if before.get(key) != value]
        _logger.info("resuming with a changed recipe: %s", ", ".join(changes))
        # Its values are carried over, even edited ones, so only comments could be lost.
        if holds_only_values(model_dir / RECIPE_FILE):
            folder.adopt(RECIPE_FILE)
    folder.write(RECIPE_FILE, recipe_bytes(recipe))


def _eval_spec(task: "Task", at_start: bool) -> EvalSpec:
    def is_better(best: Mapping[str, float], current: Mapping[str, float]) -> bool:
        """The loss settles ties, such as the F of 0 with which a detector starts."""
        before, now = (score(metrics, task.metric, "max") for metrics in (best, current))
        if now == before and "loss" in best and "loss" in current:
            before, now = (score(metrics, "loss", "min") for metrics in (best, current))
        return now > before

    exporter = estimators.BestExporter(BEST_EXPORT, compare_fn=is_better, export_fn=task.export)
    return EvalSpec(
        task.eval_input,
        exporters=exporter,
        metric_fn=task.count,
        count_fn=task.validate,
        summarize_fn=task.summarize,
        at_start=at_start,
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
