"""The answer, as data and as a few lines of text."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

Verdict = Literal["leak", "steady", "inconclusive"]
Kind = Literal["python", "tensors", "native", "threads", "files"]

EPOCH_COLUMNS = ("epoch", "step", "RSS MiB", "held MiB", "new objects", "tensors", "growing types")
_LEAKED = {
    "python": "Python objects",
    "tensors": "tensors",
    "native": "native memory",
    "threads": "threads",
    "files": "open files",
    None: "memory",
}


@dataclass(frozen=True)
class Rate:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    def describe(self, unit: str, verdict: Verdict) -> str:
        if verdict == "steady":
            return f"at most {_number(max(self.high, 0))} MiB {unit}"
        return f"{_number(self.value)} MiB {unit} ({_number(self.low)} to {_number(self.high)})"


@dataclass(frozen=True)
class TypeGrowth:
    name: str
    objects_per_1000_steps: float
    mib_per_1000_steps: float


@dataclass(frozen=True)
class Note:
    topic: str
    text: str


@dataclass(frozen=True)
class EpochRow:
    epoch: int
    step: int
    rss_mib: float
    held_mib: float
    new_objects: int
    tensors: int
    growing: dict[str, int]

    def cells(self) -> tuple[str, ...]:
        growing = ", ".join(f"{name} +{objects:,}" for name, objects in list(self.growing.items())[:3])
        sizes = f"{self.rss_mib:,.1f}", f"{self.held_mib:,.1f}"
        return str(self.epoch), f"{self.step:,}", *sizes, f"{self.new_objects:+,}", f"{self.tensors:,}", growing


@dataclass(frozen=True)
class Report:
    name: str
    verdict: Verdict
    kind: Kind | None = None
    stage: str | None = None
    steps: int | None = None
    seconds: float = 0
    peak_rss_mib: float = 0
    mib_per_1000_steps: Rate | None = None
    mib_per_hour: Rate | None = None
    handles_per_hour: int | None = None
    seconds_to_limit: float | None = None
    types: tuple[TypeGrowth, ...] = ()
    line: str | None = None
    chain: str | None = None
    notes: tuple[Note, ...] = ()
    epochs: tuple[EpochRow, ...] = ()
    picture: Path | None = None
    page: Path | None = None
    command_exit_code: int | None = None
    """Of a watched command that ended by itself. A signal's number is negative."""
    cause: str | None = None
    cure: str | None = None

    @property
    def exit_code(self) -> int:
        """A command that failed was not watched through a whole run, so only a leak is an answer."""
        if self.verdict == "leak":
            return 1
        if self.command_exit_code:
            return 2
        return 0 if self.verdict == "steady" else 3

    @property
    def headline(self) -> str:
        finding = {
            "leak": f"leaks {_LEAKED[self.kind]}",
            "steady": "does not leak",
            "inconclusive": "may or may not leak",
        }
        return f"{self.verdict}: {self.name} {finding[self.verdict]}"

    def facts(self) -> list[tuple[str, str]]:
        """Labelled lines, for the terminal and the page."""
        steps = "" if self.steps is None else f"{self.steps:,} steps in "
        rates = [(self.mib_per_1000_steps, "per 1,000 steps"), (self.mib_per_hour, "an hour")]
        growth = next((rate.describe(unit, self.verdict) for rate, unit in rates if rate), None)
        if self.handles_per_hour:
            growth = f"{self.handles_per_hour:,} {_LEAKED[self.kind]} an hour; {growth}"
        limit = "the limit on open files" if self.kind == "files" else "the memory limit"
        types = [
            f"{each.name} +{_number(each.objects_per_1000_steps)} ({_number(each.mib_per_1000_steps)} MiB)"
            for each in self.types
        ]
        seconds_left = self.seconds_to_limit
        facts = {
            "run": f"{steps}{_duration(self.seconds)}, peak RSS {self.peak_rss_mib:,.0f} MiB",
            "growth": growth,
            "limit": None if seconds_left is None else f"reaches {limit} in {_duration(seconds_left)}",
            "cause": self.cause,
            "cure": self.cure,
            "types": f"{', '.join(types)} per 1,000 steps" if types else None,
            "held by": self.chain,
            "stage": self.stage,
            "made at": self.line,
        }
        return [(label, text) for label, text in facts.items() if text] + [(n.topic, n.text) for n in self.notes]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {name: str(path) for name, path in self._files()}

    def __str__(self) -> str:
        table = map(_table_line, [EPOCH_COLUMNS, *(row.cells() for row in self.epochs)] if self.epochs else [])
        facts = [f"  {label:<11}{text}" for label, text in (*self.facts(), *self._files())]
        return "\n".join(line.rstrip() for line in (*table, self.headline, *facts))

    def _files(self) -> list[tuple[str, Path]]:
        return [(name, path) for name, path in (("picture", self.picture), ("page", self.page)) if path]


def _table_line(cells: tuple[str, ...]) -> str:
    numbers = (f"{cell:>{max(len(title), 7)}}" for cell, title in zip(cells[:-1], EPOCH_COLUMNS, strict=False))
    return "  ".join((*numbers, cells[-1]))


def _number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{round(value, 4) + 0:.3g}"  # Adding 0 turns -0.0 into 0.0.


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
