"""The Estimator, `train_and_evaluate` and `steps_in_minutes`."""

import dataclasses
import functools
import json
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from tfpipe._common.files import PathLike, as_path, real_path
from tfpipe._common.validation import require_count, require_positive
from tfpipe.errors import InputError
from tfpipe.estimator.backends.backend import backend
from tfpipe.estimator.checkpoints import (
    Checkpoint,
    check_identity,
    list_checkpoints,
    load_checkpoint,
    load_latest,
    peek_state,
)
from tfpipe.estimator.config import EvalSpec, Hooks, RunConfig, TrainSpec, WarmStartSettings
from tfpipe.estimator.exporters import Receiver, write_export, write_saved_model
from tfpipe.estimator.inputs import Input
from tfpipe.estimator.metrics_log import MetricsLog
from tfpipe.estimator.model_dir import claim_model_dir, lock_model_dir, remove_leftovers
from tfpipe.estimator.porting import ModeKeys, check_model_fn, with_context
from tfpipe.estimator.training.loop import Job, Loop
from tfpipe.estimator.training.model_pair import ModelPair
from tfpipe.estimator.training.time_budget import Evaluations, steps_that_fit
from tfpipe.estimator.types import (
    InputFn,
    Json,
    MetricFn,
    Metrics,
    ModelFn,
    Nest,
    Params,
    SummarizeFn,
)
from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)


class Estimator:
    """`model_fn(params)` returns a new, compiled Keras model. The run lives in `model_dir` and resumes from it.

    `warm_start_from` is a model folder, a checkpoint or a Keras weights file. It gives the layers that fit, and only
    while `model_dir` has no checkpoint. `identity` holds JSON values, such as the data's fingerprint, that must not
    change within a run.
    """

    def __init__(
        self,
        model_fn: ModelFn,
        model_dir: PathLike | None = None,
        config: RunConfig | None = None,
        params: Params = None,
        warm_start_from: PathLike | WarmStartSettings | None = None,
        *,
        identity: Mapping[str, Json] | None = None,
    ) -> None:
        if isinstance(model_fn, keras.Model) or not callable(model_fn):
            raise InputError(f"model_fn is {model_fn!r}; pass a function that makes and compiles a model.")
        check_model_fn(model_fn)
        self.config = config or RunConfig()
        self.params = {} if params is None else params
        self.model_dir = _choose_model_dir(model_dir, self.config.model_dir)
        self.identity: dict[str, Json] = json.loads(json.dumps(dict(identity or {})))
        if self.identity:
            check_identity(self.model_dir, peek_state(self.model_dir), self.identity)
        self._workers = backend().connect(self.config)
        if warm_start_from is not None and not isinstance(warm_start_from, WarmStartSettings):
            warm_start_from = WarmStartSettings(warm_start_from)
        self._warm_start = warm_start_from
        model_fn = with_context(model_fn, config=self.config)
        self._models = ModelPair(model_fn, self.params, self.config, self._workers, self._warm_start)
        self._job = Job(self.model_dir, self.config, self.params, self.identity, self._workers, self._models)

    @property
    def is_chief(self) -> bool:
        return self._workers.is_chief

    @property
    def replicas(self) -> int:
        """The devices that train, on all workers together."""
        return self._workers.local_replicas * self._workers.shard[1]

    @property
    def global_step(self) -> int:
        checkpoint = load_latest(self.model_dir)
        return checkpoint.state.step if checkpoint else 0

    def latest_checkpoint(self) -> str | None:
        """The newest one that is sound."""
        checkpoint = load_latest(self.model_dir)
        return str(checkpoint.path) if checkpoint else None

    def train(
        self,
        input_fn: InputFn,
        hooks: Hooks = None,
        steps: int | None = None,
        max_steps: int | None = None,
        *,
        input_id: str | None = None,
        class_weight: Mapping[int, float] | None = None,
    ) -> Self:
        """`steps` more, or up to `max_steps` in all, or with neither until the input ends."""
        if steps is not None and max_steps is not None:
            raise InputError("both steps and max_steps are given; steps adds to the run and max_steps caps it.")
        require_count("steps", steps)
        self._train(TrainSpec(input_fn, max_steps, hooks, input_id, class_weight), None, steps)
        return self

    def evaluate(
        self,
        input_fn: InputFn,
        steps: int | None = None,
        checkpoint_path: PathLike | None = None,
        name: str | None = None,
        *,
        metric_fn: MetricFn | None = None,
        summarize_fn: SummarizeFn | None = None,
    ) -> Metrics:
        """`loss`, `global_step`, the model's metrics and `metric_fn`'s, over the whole input or its first `steps`."""
        spec = self._resolved(EvalSpec(input_fn, steps, name, metric_fn=metric_fn, summarize_fn=summarize_fn))
        checkpoint = self._checkpoint(checkpoint_path)
        metrics = self._models.evaluator(checkpoint).evaluate(spec, self.params, self._workers) or {}
        metrics["global_step"] = checkpoint.state.step
        if self.is_chief and list_checkpoints(self.model_dir):
            try:
                MetricsLog(self.model_dir).write_evaluation(name, metrics)
            except OSError as error:
                _logger.warning("the evaluation was not written down: %s", error)
        return metrics

    def predict(
        self,
        input_fn: InputFn,
        checkpoint_path: PathLike | None = None,
        yield_single_examples: bool = True,
        *,
        predict_keys: str | Sequence[str] | None = None,
    ) -> Iterator[Nest]:
        """NumPy outputs, for each example or each batch. Labels in the input are passed over.

        `predict_keys` chooses among outputs that are a dict.
        """
        keys = [predict_keys] if isinstance(predict_keys, str) else predict_keys
        input_fn = self._in_mode(input_fn, ModeKeys.PREDICT)
        return self._predict(input_fn, self._checkpoint(checkpoint_path), yield_single_examples, keys)

    def export_saved_model(
        self,
        export_dir_base: PathLike,
        checkpoint_path: "PathLike | Receiver" = None,
        *,
        serving_input_receiver_fn: Receiver = None,
    ) -> str:
        """A SavedModel, in a new folder named by the time. As in `tf.estimator`, the receiver may come second."""
        if callable(checkpoint_path):
            checkpoint_path, serving_input_receiver_fn = None, checkpoint_path
        checkpoint = self._checkpoint(checkpoint_path)
        export_fn = functools.partial(
            write_saved_model, inputs=checkpoint.state.inputs, receiver_fn=serving_input_receiver_fn
        )
        return str(write_export(as_path(export_dir_base), self._models.evaluator(checkpoint).model, export_fn))

    def load_model(self, checkpoint_path: PathLike | None = None) -> keras.Model:
        """A new float32 Keras model with the checkpoint's weights, averaged if the run averages."""
        return self._models.new_model(self._checkpoint(checkpoint_path))

    def _train(
        self, train_spec: TrainSpec, eval_spec: EvalSpec | None, more_steps: int | None = None
    ) -> tuple[Metrics, list[Path | None]]:
        with lock_model_dir(self.model_dir):
            return self._make_loop(train_spec, eval_spec, more_steps).run()

    def _make_loop(self, train_spec: TrainSpec, eval_spec: EvalSpec | None, more_steps: int | None) -> Loop:
        checkpoint = load_latest(self.model_dir)
        state = checkpoint.state if checkpoint else None
        check_identity(self.model_dir, state, self.identity)
        if self.is_chief:
            claim_model_dir(self.model_dir, state)
            remove_leftovers(self.model_dir)
        steps = self._workers.gather(state.step if state else 0)
        if len(set(steps)) > 1:
            raise InputError(f"the workers found checkpoints of steps {steps}; {self.model_dir} must be shared by all.")
        if more_steps:
            train_spec = dataclasses.replace(train_spec, max_steps=steps[0] + more_steps)
        if self.config.schedule:
            self.config.schedule.check_run(train_spec.max_steps, is_evaluated=eval_spec is not None)
        train_spec = dataclasses.replace(train_spec, input_fn=self._in_mode(train_spec.input_fn, ModeKeys.TRAIN))
        return Loop(self._job, checkpoint, train_spec, eval_spec and self._resolved(eval_spec))

    def _predict(
        self, input_fn: InputFn, checkpoint: Checkpoint, yield_single_examples: bool, keys: Sequence[str] | None
    ) -> Iterator[Nest]:
        evaluator, is_empty = self._models.evaluator(checkpoint), True
        with Input(input_fn, self.params) as batches:
            for outputs in evaluator.predict(batches):
                is_empty = False
                if keys is not None:
                    outputs = _chosen(outputs, keys)
                if yield_single_examples:
                    rows = zip(*keras.tree.flatten(outputs), strict=True)
                    yield from (keras.tree.pack_sequence_as(outputs, row) for row in rows)
                else:
                    yield outputs
                # While this generator was paused, other calls may have loaded other weights.
                self._models.evaluator(checkpoint)
        if is_empty:
            raise InputError("the input to predict is empty; check its files and filters.")

    def _in_mode(self, input_fn: InputFn, mode: ModeKeys) -> InputFn:
        return with_context(input_fn, mode=mode, config=self.config)

    def _resolved(self, spec: EvalSpec) -> EvalSpec:
        """With its gaps filled in. `every_steps` stays None where checkpoints go by the clock."""
        return dataclasses.replace(
            spec,
            input_fn=spec.input_fn and self._in_mode(spec.input_fn, ModeKeys.EVAL),
            every_steps=spec.every_steps or self.config.save_checkpoints_steps,
            at_start=self._warm_start is not None if spec.at_start is None else spec.at_start,
        )

    def _checkpoint(self, path: PathLike | None) -> Checkpoint:
        checkpoint = load_latest(self.model_dir) if path is None else load_checkpoint(as_path(path))
        if checkpoint is None:
            raise InputError(f"{self.model_dir} holds no checkpoint; train first, or give checkpoint_path.")
        return checkpoint


def train_and_evaluate(
    estimator: Estimator, train_spec: TrainSpec, eval_spec: EvalSpec
) -> tuple[Metrics, list[Path | None]]:
    """-> (the last step's metrics, each exporter's export of that step or None)."""
    return estimator._train(train_spec, eval_spec)


def steps_in_minutes(
    estimator: Estimator,
    input_fn: InputFn,
    minutes: float,
    eval_spec: EvalSpec | None = None,
    evaluations: Evaluations = None,
) -> int:
    """The `max_steps` at which a new run ends `minutes` from now. It times throwaway steps, and writes nothing.

    It leaves time for a number of `evaluations`, which may be a function of the run's steps, or else for those that
    `eval_spec` asks for.
    """
    require_positive("minutes", minutes)
    input_fn, eval_spec = estimator._in_mode(input_fn, ModeKeys.TRAIN), eval_spec and estimator._resolved(eval_spec)
    return steps_that_fit(estimator._job, input_fn, minutes, eval_spec, evaluations)


def _chosen(outputs: Nest, keys: Sequence[str]) -> Nest:
    if not isinstance(outputs, dict):
        raise InputError("predict_keys needs outputs with names; have the model return a dict.")
    if not keys or not outputs.keys() >= set(keys):
        raise InputError(f"predict_keys is {list(keys)}; choose among the model's outputs, {', '.join(outputs)}.")
    return {key: outputs[key] for key in keys}


def _choose_model_dir(*choices: PathLike | None) -> Path:
    given = [as_path(choice) for choice in choices if choice is not None]
    if not given:
        given = [Path(tempfile.mkdtemp(prefix="tfpipe-"))]
        _logger.warning("no model_dir was given; using %s", given[0])
    if len(set(map(real_path, given))) > 1:
        raise InputError(f"model_dir is {given[0]}, but the RunConfig's is {given[1]}; give one.")
    return given[0]
