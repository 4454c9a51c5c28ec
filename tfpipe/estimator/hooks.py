"""Hooks: code that runs at fixed points of training, on every worker."""

import logging
from typing import TYPE_CHECKING

from tfpipe.errors import InputError
from tfpipe.estimator.history import Metrics, Mode, improvements
from tfpipe.requirements import require_count

if TYPE_CHECKING:
    from tfpipe.estimator.estimator import Estimator
    from tfpipe.estimator.run import Run

_logger = logging.getLogger(__name__)


class Hook:
    """Override any of these."""

    def begin(self, run: "Run") -> None:
        """Before the first step of a call, a resumed one too."""

    def after_step(self, run: "Run") -> None:
        pass

    def after_evaluation(self, run: "Run", metrics: Metrics) -> None:
        pass

    def end(self, run: "Run") -> None:
        """After the last checkpoint of a run that ended well."""


def stop_if_no_increase_hook(
    estimator: "Estimator", metric_name: str, max_steps_without_increase: int, min_steps: int = 0
) -> Hook:
    """Stops at the first evaluation that comes this many training steps after the highest one."""
    return _EarlyStop(metric_name, "max", max_steps_without_increase, min_steps)


def stop_if_no_decrease_hook(
    estimator: "Estimator", metric_name: str, max_steps_without_decrease: int, min_steps: int = 0
) -> Hook:
    """Stops at the first evaluation that comes this many training steps after the lowest one."""
    return _EarlyStop(metric_name, "min", max_steps_without_decrease, min_steps)


class _EarlyStop(Hook):
    def __init__(self, metric: str, mode: Mode, patience_steps: int, min_steps: int) -> None:
        require_count("the number of steps without improvement", patience_steps)
        self._metric, self._mode, self._patience_steps, self._min_steps = metric, mode, patience_steps, min_steps

    def begin(self, run: "Run") -> None:
        if not run.is_evaluated:
            raise InputError(f"stopping on {self._metric!r} needs evaluations; use train_and_evaluate, not train.")
        if run.evaluations:
            self.after_evaluation(run, run.evaluations[-1])

    def after_evaluation(self, run: "Run", metrics: Metrics) -> None:
        history = improvements(run.evaluations, self._metric, self._mode)
        best_step = max((step for step, improved in history if improved), default=0)
        if metrics["global_step"] >= max(best_step + self._patience_steps, self._min_steps):
            _logger.info("stopping early: %s has not improved since step %d", self._metric, best_step)
            run.request_stop()
