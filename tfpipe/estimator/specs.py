"""What to train and evaluate on, and how a run keeps its folder."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tfpipe.errors import InputError
from tfpipe.estimator.exporters import Exporter, check_folder_name
from tfpipe.estimator.settings import Schedule, StepSettings
from tfpipe.files import PathLike
from tfpipe.requirements import require, require_count

if TYPE_CHECKING:
    from tfpipe.estimator.hooks import Hook

InputFn = Callable[..., Iterable[Any]]
MetricFn = Callable[[Any, Any], Mapping[str, Any]]
CountFn = Callable[[Any, tuple[int, int]], Iterable[Mapping[str, Any]]]
SummarizeFn = Callable[[dict[str, Any]], Mapping[str, Any]]

_DEFAULT_CHECKPOINT_SECS = 300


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
    train_distribute: Any = None
    worker_timeout_secs: float = 600
    memory_warm_up_steps: int = 0  # steps in which the leak watch expects growth, as while a cache fills
    step: StepSettings = field(default_factory=StepSettings)
    schedule: Schedule | None = None

    def __post_init__(self) -> None:
        for name in ("save_summary_steps", "save_checkpoints_steps", "keep_checkpoint_max", "log_step_count_steps"):
            require_count(name, getattr(self, name))
        require_count("tf_random_seed", self.tf_random_seed, least=0)
        require("worker_timeout_secs", self.worker_timeout_secs, self.worker_timeout_secs > 0, "above 0")
        seconds = self.save_checkpoints_secs
        require("save_checkpoints_secs", seconds, seconds is None or seconds >= 0, "0 or more")
        if self.save_checkpoints_steps is not None and self.save_checkpoints_secs is not None:
            raise InputError("both save_checkpoints_steps and save_checkpoints_secs are given; choose one.")

    def checkpoint_is_due(self, step: int, seconds_since_last: float) -> bool:
        if self.save_checkpoints_steps:
            return step % self.save_checkpoints_steps == 0
        seconds = self.save_checkpoints_secs
        return seconds_since_last >= (_DEFAULT_CHECKPOINT_SECS if seconds is None else seconds)


@dataclass(frozen=True)
class TrainSpec:
    """Inputs with the same `input_id` share a position. Without one, an input is known by its first batch."""

    input_fn: InputFn
    max_steps: int | None = None
    hooks: Sequence["Hook"] | None = None
    input_id: str | None = None

    def __post_init__(self) -> None:
        _require_function(self.input_fn)
        require_count("max_steps", self.max_steps)


@dataclass(frozen=True)
class EvalSpec:
    """`metric_fn(predictions, labels)` gives a batch's counts, and `summarize_fn` turns their sums into metrics.

    `count_fn(model, shard)` runs the model in its own way and yields more counts, beside `input_fn` or in its place.
    An evaluation that falls due within `throttle_secs` of the one before is left out. The last step's never is.
    `at_start` also evaluates the starting weights, as step 0; left out, a warm start's are.
    """

    input_fn: InputFn | None = None
    steps: int | None = None
    name: str | None = None
    exporters: Exporter | Sequence[Exporter] | None = None
    every_steps: int = 1000
    throttle_secs: float = 0
    metric_fn: MetricFn | None = None
    summarize_fn: SummarizeFn | None = None
    count_fn: CountFn | None = None
    at_start: bool | None = None

    def __post_init__(self) -> None:
        if self.input_fn is not None or self.count_fn is None:
            _require_function(self.input_fn)
        require_count("steps", self.steps)
        require_count("every_steps", self.every_steps)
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
