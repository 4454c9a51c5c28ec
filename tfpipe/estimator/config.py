"""The settings of a run: the step, the optimizer, the learning-rate schedule, `RunConfig` and the specs."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

from tfpipe._common.files import PathLike
from tfpipe._common.validation import require, require_choice, require_count, require_positive
from tfpipe.errors import InputError
from tfpipe.estimator.exporters import Exporter, check_folder_name
from tfpipe.estimator.history import Mode, improvements
from tfpipe.estimator.hooks import Hook
from tfpipe.estimator.types import (
    CountFn,
    InputFn,
    MetricFn,
    Metrics,
    SummarizeFn,
)

if TYPE_CHECKING:
    from tfpipe.frameworks import keras, tf

Precision = Literal["auto", "float32", "mixed_bfloat16", "mixed_float16"]
ScheduleKind = Literal["cosine", "steps", "plateau", "constant"]
type Hooks = Sequence[Hook | keras.callbacks.Callback] | None

_DEFAULT_CHECKPOINT_SECS = 300


def _require_below(settings: object, limit: float, *names: str) -> None:
    expected = "0 or more" if limit == math.inf else f"at least 0 and below {limit}"
    for name in names:
        require(name, getattr(settings, name), 0 <= getattr(settings, name) < limit, expected)


@dataclass(frozen=True)
class StepSettings:
    """What a training step does around the optimizer. Zero turns a feature off."""

    accumulate: int = 1  # batches a step, on each replica
    clip_norm: float = 0.0  # limit on the norm of all gradients together
    gradient_noise: float = 0.0  # its standard deviation at the first step
    moving_average: float = 0.0  # decay of the averaged weights that are evaluated and exported
    precision: Precision = "auto"
    max_bad_steps: int = 50  # non-finite steps in a row that end the run
    freeze_batch_norm: bool = False  # normalise by the statistics that the model came with, and keep them

    def __post_init__(self) -> None:
        require_count("accumulate", self.accumulate)
        require_count("max_bad_steps", self.max_bad_steps)
        require_choice("precision", self.precision, Precision)
        _require_below(self, math.inf, "clip_norm", "gradient_noise")
        _require_below(self, 1, "moving_average")


@dataclass(frozen=True)
class OptimizerSettings:
    """AdamW that leaves biases and normalisation weights undecayed."""

    learning_rate: float = 1e-3
    weight_decay: float = 1e-4
    beta_1: float = 0.9
    beta_2: float = 0.999

    def __post_init__(self) -> None:
        require_positive("learning_rate", self.learning_rate)
        _require_below(self, math.inf, "weight_decay")
        _require_below(self, 1, "beta_1", "beta_2")

    def build(self, model: "keras.Model") -> "keras.Optimizer":
        from tfpipe.frameworks import keras

        if not model.built:
            raise InputError(f"model {model.name!r} has no weights yet; build it before making its optimizer.")
        optimizer = keras.optimizers.AdamW(float(self.learning_rate), self.weight_decay, self.beta_1, self.beta_2)
        optimizer.exclude_from_weight_decay([weight for weight in model.trainable_weights if weight.ndim <= 1])
        return optimizer


@dataclass(frozen=True)
class Schedule:
    """A factor on the optimizer's learning rate: a linear warm-up, then `kind`. Shares are of the run's steps."""

    kind: ScheduleKind = "cosine"
    warmup_share: float = 0.05
    final_factor: float = 0.01  # where the cosine ends, and the floor of plateau's drops
    drop_shares: tuple[float, ...] = (0.6, 0.85)  # where "steps" drops
    drop_factor: float = 0.1  # each drop of "steps" and "plateau"
    plateau_metric: str = "loss"
    plateau_mode: Mode = "min"
    plateau_steps: int = 2000  # steps without a better evaluation before a drop

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, ScheduleKind)
        require_choice("plateau_mode", self.plateau_mode, Mode)
        require_count("plateau_steps", self.plateau_steps)
        _require_below(self, 1, "warmup_share", "final_factor", "drop_factor")
        shares_fit = all(0 < share < 1 for share in self.drop_shares)
        require("drop_shares", self.drop_shares, shares_fit, "numbers between 0 and 1")

    def check_run(self, max_steps: int | None, is_evaluated: bool) -> None:
        if max_steps is None:
            raise InputError("a schedule spans the run's steps, so it needs max_steps.")
        if self.kind == "plateau" and not is_evaluated:
            raise InputError("the plateau schedule needs evaluations; use train_and_evaluate, not train.")

    def factor(self, step: int, max_steps: int, evaluations: Sequence[Metrics] = ()) -> float:
        """For the step that follows `step` finished ones."""
        warmup_steps = round(self.warmup_share * max_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        if self.kind == "cosine":
            done = (step - warmup_steps) / (max_steps - warmup_steps)
            return self.final_factor + (1 - self.final_factor) * (1 + math.cos(math.pi * done)) / 2
        if self.kind == "steps":
            return self.drop_factor ** sum(step >= share * max_steps for share in self.drop_shares)
        if self.kind == "plateau":
            return max(self.drop_factor ** self._plateaus(evaluations), self.final_factor)
        return 1.0

    def _plateaus(self, evaluations: Sequence[Metrics]) -> int:
        count = waiting_since = 0
        for step, improved in improvements(evaluations, self.plateau_metric, self.plateau_mode):
            if improved:
                waiting_since = step
            elif step - waiting_since >= self.plateau_steps:
                count += 1
                waiting_since = step
        return count


@dataclass(frozen=True)
class RunConfig:
    """`keep_checkpoint_max=None` keeps all. The cluster, if there is one, comes from `TF_CONFIG`."""

    model_dir: PathLike | None = None
    tf_random_seed: int | None = 0
    save_summary_steps: int = 100
    save_checkpoints_steps: int | None = None
    save_checkpoints_secs: float | None = None
    keep_checkpoint_max: int | None = 3
    log_step_count_steps: int = 100
    train_distribute: "tf.distribute.Strategy | None" = None
    worker_timeout_secs: float = 600
    memory_warm_up_steps: int = 0  # steps in which the leak watch expects growth, as while a cache fills
    step: StepSettings = field(default_factory=StepSettings)
    schedule: Schedule | None = None
    watch_memory: bool = True  # warn if memory keeps growing, and keep the readings in memory.jsonl

    def __post_init__(self) -> None:
        for name in ("save_summary_steps", "save_checkpoints_steps", "keep_checkpoint_max", "log_step_count_steps"):
            require_count(name, getattr(self, name))
        require_count("tf_random_seed", self.tf_random_seed, least=0)
        require("worker_timeout_secs", self.worker_timeout_secs, self.worker_timeout_secs > 0, "above 0")
        seconds = self.save_checkpoints_secs
        require("save_checkpoints_secs", seconds, seconds is None or seconds >= 0, "0 or more")
        if self.save_checkpoints_steps is not None and self.save_checkpoints_secs is not None:
            raise InputError("both save_checkpoints_steps and save_checkpoints_secs are given; choose one.")

    def replace(self, **changes: Any) -> Self:
        """A copy with these settings. One way to space the checkpoints takes the place of the other."""
        spacings = dict.fromkeys(("save_checkpoints_steps", "save_checkpoints_secs"))
        if any(changes.get(name) is not None for name in spacings):
            changes = spacings | changes
        return dataclasses.replace(self, **changes)

    @property
    def checkpoint_secs(self) -> float:
        return _DEFAULT_CHECKPOINT_SECS if self.save_checkpoints_secs is None else self.save_checkpoints_secs

    def checkpoint_is_due(self, step: int, seconds_since_last: float) -> bool:
        if self.save_checkpoints_steps:
            return step % self.save_checkpoints_steps == 0
        return seconds_since_last >= self.checkpoint_secs


@dataclass(frozen=True)
class WarmStartSettings:
    """`vars_to_warm_start` is one or more regular expressions for the start of a weight's name, as `base/` is."""

    ckpt_to_initialize_from: PathLike
    vars_to_warm_start: str | Sequence[str] = ".*"

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                re.compile(pattern)
            except (re.error, TypeError) as error:
                raise InputError(f"vars_to_warm_start has {pattern!r}; give a regular expression ({error}).") from None

    @property
    def patterns(self) -> Sequence[str]:
        chosen = self.vars_to_warm_start
        return [chosen] if isinstance(chosen, str) or not isinstance(chosen, Sequence) else chosen


@dataclass(frozen=True)
class TrainSpec:
    """Inputs with the same `input_id` share a position. Without one, an input is known by its first batch.

    `class_weight` multiplies each row's loss by the weight of its class, which is 1 where it is not listed.
    """

    input_fn: InputFn
    max_steps: int | None = None
    hooks: Hooks = None
    input_id: str | None = None
    class_weight: Mapping[int, float] | None = None

    def __post_init__(self) -> None:
        _require_function(self.input_fn)
        require_count("max_steps", self.max_steps)
        if (weights := self.class_weight) is not None:
            is_sound = isinstance(weights, Mapping) and all(
                str(number).isdecimal() and 0 <= weight < math.inf for number, weight in weights.items()
            )
            require("class_weight", weights, is_sound, "a dict from class numbers to weights, such as {0: 1, 1: 5}")


@dataclass(frozen=True)
class EvalSpec:
    """`metric_fn(predictions, labels)` gives a batch's counts, and `summarize_fn` turns their sums into metrics.

    `count_fn(model, shard)` runs the model in its own way and yields more counts, beside `input_fn` or in its place.
    Without `every_steps`, each routine checkpoint is evaluated. An evaluation that falls due within `throttle_secs` of
    the one before, or `start_delay_secs` of the call's start, is left out. The last step's never is.
    `at_start` also evaluates the starting weights, as step 0; left out, a warm start's are.
    """

    input_fn: InputFn | None = None
    steps: int | None = None
    name: str | None = None
    exporters: Exporter | Sequence[Exporter] | None = None
    every_steps: int | None = None
    throttle_secs: float = 0
    metric_fn: MetricFn | None = None
    summarize_fn: SummarizeFn | None = None
    count_fn: CountFn | None = None
    at_start: bool | None = None
    hooks: Hooks = None
    start_delay_secs: float = 0

    def __post_init__(self) -> None:
        if self.input_fn is not None or self.count_fn is None:
            _require_function(self.input_fn)
        require_count("steps", self.steps)
        require_count("every_steps", self.every_steps)
        _require_below(self, math.inf, "start_delay_secs")
        if self.name is not None:
            check_folder_name(self.name)
        names = [exporter.name for exporter in self.all_exporters]
        require("the list of exporters' names", names, len(set(names)) == len(names), "free of repeats")

    @property
    def all_exporters(self) -> list[Exporter]:
        return [self.exporters] if isinstance(self.exporters, Exporter) else list(self.exporters or ())


def _require_function(input_fn: object) -> None:
    if not callable(input_fn):
        raise InputError(f"input_fn is a {type(input_fn).__name__}; pass a function that returns it: `lambda: data`.")
