"""`train`: data and a recipe in, a model folder out."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfpipe import estimator as estimators
from tfpipe._common.files import PathLike, as_path
from tfpipe._common.output_folder import OutputFolder
from tfpipe._common.progress import doing
from tfpipe._common.validation import as_plain, flattened
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import check_identity, peek_state
from tfpipe.estimator.config import EvalSpec
from tfpipe.estimator.history import score
from tfpipe.estimator.hooks import Hook, Run
from tfpipe.estimator.model_dir import claim_model_dir
from tfpipe.estimator.types import InputFn, Json, Metrics, ModelFn
from tfpipe.inference.model_file import BEST_EXPORT
from tfpipe.tasks.recipe import RECIPE_FILE, Recipe, holds_only_values, recipe_bytes, with_file, with_settings
from tfpipe.tasks.registry import task_type
from tfpipe.tasks.task import Task, runs_on_tensorflow
from tfpipe.tasks.training_data import TrainingData, open_training_data, task_of

_logger = logging.getLogger(__name__)

_MOST_EVALUATIONS = 5
_STEPS_WORTH_AN_EVALUATION = 20
_EVALUATIONS_SHARE = 0.1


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
    **settings: Json,
) -> dict[str, Any]:
    """Trains the task that the data is for, or resumes it. Returns its first and best evaluations, and the model.

    `data` is shards or labelled images, or several with their weights. Over the task's default recipe go the one that
    `model_dir` holds from an earlier run or else that of a fine-tune, then the `recipe` file, then `settings`, which
    are a recipe's keys.
    """
    model_dir = as_path(model_dir)
    weights = data if isinstance(data, Mapping) else {data: 1.0}
    task_name = task_of([*weights] if val is None else [*weights, val])
    task_class = task_type(task_name)

    def as_asked(base: Recipe) -> Recipe:
        return with_settings(base if recipe is None else with_file(base, as_path(recipe)), settings)

    with estimators.lock_model_dir(model_dir):
        resumes = _claim(model_dir, task_name)
        saved = _saved_recipe(task_class, model_dir / RECIPE_FILE) if resumes else None
        resolved = as_asked(saved or task_class.default_recipe())

        label_options = {"images": images, "format": format, "classes": classes, "skip_bad": skip_bad}
        opened = open_training_data(task_name, weights, val, model_dir, label_options)
        _logger.info(
            "%d records to train on and %d to validate on; building the model",
            sum(map(len, opened.training)),
            len(opened.validation),
        )
        fine_tune = None if resumes else task_class.fine_tune_recipe(resolved, opened.training)
        if fine_tune:
            resolved = _gentle(fine_tune, as_asked) or resolved
        if not resumes:
            resolved = task_class.completed_recipe(resolved, opened.training)
        task = task_class(resolved, opened.training, opened.validation)
        model_fn = functools.partial(task.model_fn, None if resumes else task.initial_weights())
        if data_service is not None and not runs_on_tensorflow():
            raise InputError("the data service needs the TensorFlow backend; set KERAS_BACKEND=tensorflow.")
        input_fn = functools.partial(task.train_input, data_service=data_service)
        estimator = _estimator(task, model_fn, opened, resolved, model_dir)
        # Only a fine-tune leaves a checkpoint of step 0 to resume from.
        return _run(estimator, task, input_fn, opened, resolved, saved, evaluates_start=bool(fine_tune) or resumes)


def _claim(model_dir: Path, task_name: str) -> bool:
    """Refuses a folder that the run could not use, before any work is done -> whether it holds a run to resume."""
    state = peek_state(model_dir)
    check_identity(model_dir, state, {"task": task_name})
    if estimators.is_chief():
        claim_model_dir(model_dir, state)
        if state is None:
            OutputFolder(model_dir).check(RECIPE_FILE)
    return state is not None


def _saved_recipe(task_class: type[Task], path: Path) -> Recipe | None:
    """A setting that came after the run began has its default."""
    return with_file(task_class.default_recipe(), path, task_class.upgraded_settings) if path.exists() else None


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


def _estimator(
    task: Task, model_fn: ModelFn, data: TrainingData, recipe: Recipe, model_dir: Path
) -> "estimators.Estimator":
    config = estimators.RunConfig(
        tf_random_seed=recipe.seed,
        save_checkpoints_secs=recipe.checkpoint_secs,
        worker_timeout_secs=recipe.worker_timeout_secs,
        watch_memory=recipe.watch_memory,
        memory_warm_up_steps=_steps_for(1, recipe, data, replicas=1) if task.fills_a_cache else 0,
        step=recipe.step,
        schedule=recipe.schedule,
    )
    return estimators.Estimator(model_fn, model_dir, config, identity=data.identity | task.identity)


def _run(
    estimator: "estimators.Estimator",
    task: Task,
    input_fn: InputFn,
    data: TrainingData,
    recipe: Recipe,
    saved: Recipe | None,
    evaluates_start: bool,
) -> dict[str, Any]:
    best = _BestExport(task, estimator.model_dir)
    eval_spec = EvalSpec(
        task.eval_input,
        exporters=estimators.BestExporter(BEST_EXPORT, compare_fn=best.is_beaten, export_fn=task.export),
        metric_fn=task.count,
        count_fn=task.validate,
        summarize_fn=task.summarize,
        at_start=evaluates_start,
    )
    evaluations = functools.partial(_evaluations, task, recipe, estimator.replicas)
    max_steps = _known_steps(recipe, saved, data, estimator.replicas)
    if max_steps is None:
        if not recipe.minutes:
            raise InputError("the run has no length; give `max_steps`, `epochs` or `minutes`.")
        max_steps = estimators.steps_in_minutes(estimator, input_fn, recipe.minutes, eval_spec, evaluations)
    recipe = dataclasses.replace(recipe, max_steps=max_steps)
    if estimator.is_chief and recipe != saved:
        _save_recipe(recipe, saved, estimator.model_dir)

    every_steps = math.ceil(max_steps / evaluations(max_steps))
    eval_spec = dataclasses.replace(eval_spec, every_steps=every_steps)
    start = _Start()
    hooks = [start, *task.hooks()]
    if recipe.patience:
        patience_steps = recipe.patience * every_steps
        hooks.append(estimators.stop_if_no_increase_hook(estimator, task.metric, patience_steps))
    # The run's identity vouches for the data, so a resume with other crops or through the service keeps its place.
    train_spec = estimators.TrainSpec(input_fn, max_steps, hooks, input_id=data.task)
    last, _ = estimators.train_and_evaluate(estimator, train_spec, eval_spec)
    return {
        "task": data.task,
        "steps": last["global_step"],
        "resumed_from": start.step,
        "model_dir": estimator.model_dir,
        "export": best.folder,
        "start": start.evaluation,
        "best": best.scores() or last,
    }


class _BestExport:
    """The run's best model so far. The task scores it, since the scores stored with it may be an earlier release's."""

    def __init__(self, task: Task, model_dir: Path) -> None:
        self._metric, self._model_dir = task.metric, model_dir
        self._scores_of = functools.cache(task.scores_of)

    @property
    def folder(self) -> Path | None:
        return estimators.latest_export(self._model_dir, BEST_EXPORT)

    def scores(self) -> Metrics | None:
        return self._scores_of(folder) if (folder := self.folder) else None

    def is_beaten(self, stored: Metrics, current: Metrics) -> bool:
        """The loss settles ties, such as the F of 0 with which a detector starts."""
        best = self.scores() or stored
        before, now = score(best, self._metric, "max"), score(current, self._metric, "max")
        if now == before and "loss" in best and "loss" in current:
            before, now = score(best, "loss", "min"), score(current, "loss", "min")
        return now > before


class _Start(Hook):
    """Notes the step that this call began at, and how the run's starting weights scored."""

    step = 0
    evaluation: Metrics | None = None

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


def _known_steps(recipe: Recipe, saved: Recipe | None, data: TrainingData, replicas: int) -> int | None:
    """The run's length, unless it has yet to be timed."""
    if recipe.max_steps:
        return recipe.max_steps
    if recipe.epochs:
        return _steps_for(recipe.epochs, recipe, data, replicas)
    if recipe.minutes and saved and saved.minutes and saved.max_steps:
        return max(round(saved.max_steps * recipe.minutes / saved.minutes), 1)
    return None


def _evaluations(task: Task, recipe: Recipe, replicas: int, steps: int) -> int:
    """The recipe's number, or else as many as take a small share of the run. The last step is always evaluated."""
    if recipe.evaluations:
        return recipe.evaluations
    count = min(_MOST_EVALUATIONS, math.ceil(steps / _STEPS_WORTH_AN_EVALUATION))
    if task.evaluation_cost:
        records = steps * _records_a_step(recipe, replicas)
        count = min(count, int(_EVALUATIONS_SHARE * records / task.evaluation_cost))
    return max(count, 1)


def _steps_for(epochs: float, recipe: Recipe, data: TrainingData, replicas: int) -> int:
    """An epoch is a pass over the first data set, of which a mix takes only a share."""
    first, weight = next(iter(data.training.items()))
    records = epochs * len(first) * sum(data.training.values()) / weight
    return math.ceil(records / _records_a_step(recipe, replicas))


def _records_a_step(recipe: Recipe, replicas: int) -> int:
    return recipe.batch_size * recipe.step.accumulate * replicas
