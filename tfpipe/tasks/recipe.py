"""A recipe: every setting of a training run. Files and flags are laid over the task's default."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomli_w

from tfpipe._common.validation import as_plain, require_count, require_positive, updated
from tfpipe.errors import InputError
from tfpipe.estimator import OptimizerSettings, RunConfig, Schedule, StepSettings

RECIPE_FILE = "recipe.toml"
_LENGTHS = ("max_steps", "epochs", "minutes")
_MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Recipe:
    """What all tasks share. Of `max_steps`, `epochs` and `minutes`, give one; a run saves the steps that it came to."""

    batch_size: int = 16
    max_steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    evaluations: int | None = None
    """How many are spread over the run. The last is at its end. Left out: as many as are cheap, up to five."""
    patience: int = 0
    """Stop after this many evaluations without a better score; 0 never stops early."""
    seed: int = 0
    checkpoint_secs: float | None = RunConfig.save_checkpoints_secs
    """Between checkpoints, besides the one after each evaluation."""
    worker_timeout_secs: float = RunConfig.worker_timeout_secs
    watch_memory: bool = RunConfig.watch_memory
    """Warn if memory keeps growing, and keep the readings in memory.jsonl."""
    optimizer: OptimizerSettings = OptimizerSettings()
    schedule: Schedule = Schedule()
    step: StepSettings = StepSettings()

    def __post_init__(self) -> None:
        for name in ("batch_size", "evaluations", "checkpoint_secs", "worker_timeout_secs", *_LENGTHS):
            if (value := getattr(self, name)) is not None:
                require_positive(f"`{name}`", value)
        for name in ("patience", "seed"):
            require_count(f"`{name}`", getattr(self, name), least=0)
        if self.epochs and self.minutes:
            raise InputError("both `epochs` and `minutes` are given; choose one.")


def with_settings[AnyRecipe: Recipe](recipe: AnyRecipe, settings: Mapping[str, Any]) -> AnyRecipe:
    """A length of any kind replaces the recipe's."""
    given = {key.lower().replace("-", "_") for key in settings}
    if given & set(_LENGTHS):
        recipe = updated(recipe, dict.fromkeys(_LENGTHS))
    return updated(recipe, settings)


def with_file[AnyRecipe: Recipe](
    recipe: AnyRecipe, path: Path, upgrade: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> AnyRecipe:
    if not path.is_file():
        raise InputError(f"{path}: no such recipe file.")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path}: is over 1 MiB, which no recipe is.")
    try:
        return with_settings(recipe, upgrade(tomllib.loads(path.read_text(encoding="utf-8-sig"))))
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text, as TOML must be; save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}.") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def recipe_bytes(recipe: Recipe) -> bytes:
    return tomli_w.dumps(as_plain(recipe)).encode()


def holds_only_values(path: Path) -> bool:
    """Whether a valid recipe file is laid out as `recipe_bytes` lays it out, with no comment added."""
    text = path.read_text(encoding="utf-8-sig")
    return tomli_w.dumps(tomllib.loads(text)) == text
