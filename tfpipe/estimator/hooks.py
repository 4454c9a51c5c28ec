"""Hooks: code that runs at fixed points of training, on every worker."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tfpipe._common.validation import require_count
from tfpipe.errors import InputError
from tfpipe.estimator.history import Mode, improvements
from tfpipe.estimator.types import Metrics, Nest

if TYPE_CHECKING:
    from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)


@dataclass
class Run:
    """One call to train, as its hooks see it."""

    model_dir: Path
    max_steps: int | None
    is_chief: bool
    is_evaluated: bool
    predict: Callable[[Nest], Nest]  # one batch of inputs -> NumPy outputs of the averaged float32 model
    write_image: Callable[[str, np.ndarray], None]  # (tag, uint8 RGB) to TensorBoard, on the chief
    write_scalar: Callable[[str, float], None]  # (tag, value), likewise
    _lend_model: Callable[[], "keras.Model"]
    step: int
    evaluations: list[Metrics]  # those of earlier calls too, oldest first
    loss: float | None = None  # of the last step, or of the last batch of an evaluation
    stop_requested: bool = False
    checkpoint_requested: bool = False

    @property
    def model(self) -> "keras.Model":
        """The model in training. What a hook does to its weights holds for the next step."""
        return self._lend_model()

    @property
    def optimizer(self) -> "keras.Optimizer":
        return self.model.optimizer

    @property
    def learning_rate(self) -> float:
        """Of the last step. Checkpoints keep a value that is set here, and a `Schedule` goes on from it."""
        return float(np.asarray(self.optimizer.learning_rate))

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.optimizer.learning_rate = rate

    def request_checkpoint(self) -> None:
        """Has the chief save after this step."""
        self.checkpoint_requested = True

    def request_stop(self) -> None:
        """Ends training on every worker after this step. The last evaluation and the exports still happen."""
        self.stop_requested = True


class Hook:
    """Override any of these. In an `EvalSpec` they span each evaluation, whose batches are the steps."""

    def begin(self, run: Run) -> None:
        """Before the first step of a call, a resumed one too."""

    def after_step(self, run: Run) -> None:
        pass

    def after_evaluation(self, run: Run, metrics: Metrics) -> None:
        pass

    def end(self, run: Run) -> None:
        """After the last checkpoint of a run that ended well."""


def stop_if_no_increase_hook(
    estimator: object, metric_name: str, max_steps_without_increase: int, min_steps: int = 0
) -> Hook:
    """Stops at the first evaluation that comes this many training steps after the highest one.

    `estimator` is taken, as in tf.estimator, but not needed: the hook reads the evaluations from its `Run`.
    """
    return _EarlyStop(metric_name, "max", max_steps_without_increase, min_steps)


def stop_if_no_decrease_hook(
    estimator: object, metric_name: str, max_steps_without_decrease: int, min_steps: int = 0
) -> Hook:
    """Stops at the first evaluation that comes this many training steps after the lowest one."""
    return _EarlyStop(metric_name, "min", max_steps_without_decrease, min_steps)


class _EarlyStop(Hook):
    def __init__(self, metric: str, mode: Mode, patience_steps: int, min_steps: int) -> None:
        require_count("the number of steps without improvement", patience_steps)
        self._metric, self._mode, self._patience_steps, self._min_steps = metric, mode, patience_steps, min_steps

    def begin(self, run: Run) -> None:
        if not run.is_evaluated:
            raise InputError(f"stopping on {self._metric!r} needs evaluations; use train_and_evaluate, not train.")
        if run.evaluations:
            self.after_evaluation(run, run.evaluations[-1])

    def after_evaluation(self, run: Run, metrics: Metrics) -> None:
        history = improvements(run.evaluations, self._metric, self._mode)
        best_step = max((step for step, improved in history if improved), default=0)
        if metrics["global_step"] >= max(best_step + self._patience_steps, self._min_steps):
            _logger.info("stopping early: %s has not improved since step %d", self._metric, best_step)
            run.request_stop()
