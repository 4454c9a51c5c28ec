"""What a person sees of a run: progress, the metrics log, and a warning if memory leaks."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from tfpipe._common.progress import Advance, progress
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.config import EvalSpec, RunConfig
from tfpipe.estimator.metrics_log import TRAINING, MetricsLog, draw_curves, evaluation_kind
from tfpipe.estimator.training.metrics import MetricSums
from tfpipe.estimator.training.step_input import StepBatches
from tfpipe.estimator.training.trainer import StepResult
from tfpipe.estimator.types import Metrics
from tfpipe.memory import Watcher

_logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_NOTES = 2
_NOTE = "loss {loss:.4g}, {examples_per_second:,.1f} examples/s, input wait {input_wait:.0%}, RSS {rss_mib:,} MiB"


@dataclass
class _RunningSums:
    """Sums over the steps since some figures were last given."""

    steps: int = 0
    finite_steps: int = 0
    loss: float = 0.0
    gradient_norm: float = 0.0
    rows: int = 0
    seconds: float = 0.0
    seconds_waited: float = 0.0
    learning_rate: float | None = None
    metrics: MetricSums = field(default_factory=MetricSums)

    def add(self, result: StepResult, rows: int, seconds: float, seconds_waited: float) -> None:
        self.steps += 1
        if result.is_finite:
            self.finite_steps += 1
            self.loss += result.loss
            self.gradient_norm += result.gradient_norm
            self.metrics += result.metrics
        self.rows += rows
        self.seconds += seconds
        self.seconds_waited += seconds_waited
        self.learning_rate = result.learning_rate

    def figures(self, state: State) -> Metrics:
        steps, seconds = self.finite_steps or math.nan, self.seconds or math.nan
        return {
            **self.metrics.results(),
            "loss": self.loss / steps,
            "gradient_norm": self.gradient_norm / steps,
            "learning_rate": self.learning_rate,
            "skipped_steps": state.skipped_steps,
            "examples_per_second": self.rows / seconds,
            "input_wait": self.seconds_waited / seconds,
            "rss_mib": psutil.Process().memory_info().rss >> 20,
        }


class Monitor:
    """Off the chief it only watches memory."""

    def __init__(
        self, model_dir: Path, config: RunConfig, max_steps: int | None, eval_spec: EvalSpec | None, is_chief: bool
    ) -> None:
        self._model_dir, self._config, self._max_steps, self._is_chief = model_dir, config, max_steps, is_chief
        self._evaluation_name = eval_spec.name if eval_spec else None
        self._kinds = [TRAINING, evaluation_kind(eval_spec.name)] if eval_spec else [TRAINING]
        self._metrics_log = MetricsLog(model_dir)
        # For `metrics.jsonl`, TensorBoard and the progress bar, each of which reports at its own pace.
        self._line, self._summary, self._note = _RunningSums(), _RunningSums(), _RunningSums()
        self._bar = contextlib.ExitStack()
        self._advance: Advance | None = None
        self._watcher: Watcher | None = None

    @contextlib.contextmanager
    def showing(self, state: State) -> Iterator[None]:
        if self._is_chief:
            has_begun = state.step or state.evaluations
            self._metrics_log.rewind(state.step if has_begun else -1, self._kinds)
        recording = self._model_dir / "memory.jsonl" if self._is_chief else None
        if self._config.watch_memory:
            self._watcher = Watcher(recording, warm_up_steps=self._config.memory_warm_up_steps)
        with self._watcher or contextlib.nullcontext(), self._bar:
            yield

    def after_step(self, state: State, batches: StepBatches, result: StepResult) -> None:
        if self._watcher:
            self._watcher.step(state.step)
        if not self._is_chief:
            return
        count, rows = 1, batches.all_rows
        seconds, seconds_waited = time.perf_counter() - batches.asked_at, batches.seconds_waited
        if self._advance is None:
            # The first step builds and traces the model, which says nothing about the speed of the rest.
            self._advance = self._bar.enter_context(progress("step", self._max_steps, state.step))
            count, rows, seconds, seconds_waited = 0, 0, 0.0, 0.0
        for sums in (self._line, self._summary, self._note):
            sums.add(result, rows, seconds, seconds_waited)
        if state.step % self._config.log_step_count_steps == 0:
            self._write_line(state)
        if state.step % self._config.save_summary_steps == 0:
            self._write_summary(state)
        note = ""
        if self._note.seconds >= _SECONDS_BETWEEN_NOTES:
            note, self._note = _NOTE.format(**self._note.figures(state)), _RunningSums()
        self._advance(count, note)

    def after_evaluation(self, metrics: Metrics) -> None:
        if self._is_chief:
            self._metrics_log.write_evaluation(self._evaluation_name, metrics)
            numbers = (f"{name} {value:.4g}" for name, value in metrics.items() if isinstance(value, float))
            _logger.info("evaluation at step %d: %s", metrics["global_step"], ", ".join(numbers))

    def write_scalar(self, step: int, tag: str, value: float) -> None:
        if self._is_chief:
            self._metrics_log.write_scalars(TRAINING, step, {tag: float(value)})

    def write_image(self, step: int, tag: str, pixels: np.ndarray) -> None:
        if self._is_chief:
            self._metrics_log.write_image(self._kinds[-1], step, tag, pixels)

    def finish(self, state: State) -> None:
        if self._is_chief:
            self._write_line(state)
            self._write_summary(state)
            draw_curves(self._metrics_log.read(), self._model_dir)

    def _write_line(self, state: State) -> None:
        if self._line.steps:
            self._metrics_log.write_line(TRAINING, state.step, self._line.figures(state))
            self._line = _RunningSums()

    def _write_summary(self, state: State) -> None:
        if self._summary.steps:
            self._metrics_log.write_scalars(TRAINING, state.step, self._summary.figures(state))
            self._summary = _RunningSums()
