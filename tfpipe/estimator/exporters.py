"""Exporters: which evaluated models are kept, in `model_dir/export/<name>/<timestamp>/`."""

import contextlib
import functools
import inspect
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfpipe.estimator.disk import discard, durable_path
from tfpipe.estimator.history import Metrics, Mode, score
from tfpipe.files import PathLike, atomic_path
from tfpipe.requirements import require, require_choice, require_count

ExportFn = Callable[..., object]

_EVALUATION_FILE = "evaluation.json"


def latest_export(model_dir: PathLike, name: str) -> Path | None:
    """The newest export of the exporter called `name`. For a `BestExporter` that is the best."""
    return next(reversed(_exports(exports_folder(model_dir, name))), None)


def exports_folder(model_dir: PathLike, name: str) -> Path:
    return Path(model_dir, "export", name)


def exported_evaluation(export: Path) -> Metrics:
    metrics: Metrics = json.loads((export / _EVALUATION_FILE).read_text())
    return metrics


def write_saved_model(model: Any, folder: Path, inputs: Any = None) -> None:
    """`inputs`, from a checkpoint, give the signature of a subclassed model, which declares none."""
    from tfpipe.estimator.models import symbolic_inputs

    signature = None if hasattr(model, "inputs") or inputs is None else [symbolic_inputs(inputs)]
    model.export(str(folder), format="tf_saved_model", verbose=False, input_signature=signature)


def write_export(base: Path, model: Any, export_fn: ExportFn, metrics: Metrics | None = None) -> Path:
    """A new folder in `base` that is named by the time, or failing that follows the newest."""
    folder = base / str(max([int(time.time()), *(int(export.name) + 1 for export in _exports(base))]))
    with durable_path(folder) as staged:
        staged.mkdir()
        export_fn(
            model, staged, **({"metrics": metrics} if "metrics" in inspect.signature(export_fn).parameters else {})
        )
        if metrics is not None:
            (staged / _EVALUATION_FILE).write_text(json.dumps(metrics, indent=2))
    return folder


def check_folder_name(name: str) -> None:
    require("name", name, bool(name) and Path(name).name == name and not name.startswith("."), "a plain folder name")


class Exporter:
    """`export_fn(model, folder)` fills an empty folder from the float32, averaged model; by default a SavedModel.

    It is also given the evaluation's `metrics` if it declares them.
    """

    def __init__(self, name: str, exports_to_keep: int | None, export_fn: ExportFn | None) -> None:
        check_folder_name(name)
        require_count("exports_to_keep", exports_to_keep)
        self.name, self._exports_to_keep, self._export_fn = name, exports_to_keep, export_fn

    def export(self, model_dir: Path, model: Any, inputs: Any, metrics: Metrics, is_final: bool) -> Path | None:
        """The export that holds this evaluation's model, if one does. Asking twice exports once."""
        base, newest = exports_folder(model_dir, self.name), latest_export(model_dir, self.name)
        before = None if newest is None else exported_evaluation(newest)
        is_exported = json.dumps(before) == json.dumps(metrics)
        if not is_exported and self._wants(before, metrics, is_final):
            export_fn = self._export_fn or functools.partial(write_saved_model, inputs=inputs)
            newest, is_exported = write_export(base, model, export_fn, metrics), True
        if newest is not None:
            # Some file systems have no links; `latest_export` does not need one.
            with contextlib.suppress(OSError), atomic_path(base / "current") as link:
                link.symlink_to(newest.name, target_is_directory=True)
        if self._exports_to_keep:
            for old in _exports(base)[: -self._exports_to_keep]:
                discard(old)
        return newest if is_exported else None

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        raise NotImplementedError


class LatestExporter(Exporter):
    """Exports after every evaluation."""

    def __init__(
        self, name: str = "latest", exports_to_keep: int | None = 5, *, export_fn: ExportFn | None = None
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn)

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        return True


class FinalExporter(Exporter):
    """Exports when training ends, by an early stop too."""

    def __init__(
        self, name: str = "final", exports_to_keep: int | None = None, *, export_fn: ExportFn | None = None
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn)

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        return is_final


class BestExporter(Exporter):
    """Exports when `metric` beats that of its newest export, or else when `compare_fn(best, current)` says so."""

    def __init__(
        self,
        name: str = "best",
        exports_to_keep: int | None = 1,
        compare_fn: Callable[[Metrics, Metrics], bool] | None = None,
        *,
        metric: str = "loss",
        mode: Mode = "min",
        export_fn: ExportFn | None = None,
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn)
        require_choice("mode", mode, Mode)
        self._compare_fn, self._metric, self._mode = compare_fn, metric, mode

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        if self._compare_fn:
            return before is None or self._compare_fn(before, metrics)
        current = score(metrics, self._metric, self._mode)
        return before is None or current > score(before, self._metric, self._mode)


def _exports(base: Path) -> list[Path]:
    return sorted((path for path in base.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))
