"""Reading a run's evaluations. Stops and schedules are functions of these alone, so they need no state to resume."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

from tfpipe.errors import InputError
from tfpipe.estimator.types import (
    Json,
)

Mode = Literal["min", "max"]


def score(metrics: Mapping[str, Json], name: str, mode: Mode) -> float:
    """One metric, turned so that higher is better. NaN is the worst of all."""
    if name not in metrics:
        raise InputError(f"the evaluation has no metric {name!r}; choose one of {', '.join(metrics)}.")
    value = metrics[name] if mode == "max" else -metrics[name]
    return -math.inf if math.isnan(value) else value


def improvements(evaluations: Iterable[Mapping[str, Json]], name: str, mode: Mode) -> Iterator[tuple[int, bool]]:
    """Each evaluation's step, and whether it beat all those before it."""
    best = -math.inf
    for metrics in evaluations:
        value = score(metrics, name, mode)
        yield metrics["global_step"], value > best
        best = max(best, value)
