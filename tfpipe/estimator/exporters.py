"""Exporters: which evaluated models are kept, in `model_dir/export/<name>/<timestamp>/`."""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from tfpipe._common.files import PathLike, as_path, atomic_path, discard, durable_path
from tfpipe._common.output_folder import file_digest, inside
from tfpipe._common.validation import require, require_choice, require_count, signature_of
from tfpipe.errors import InputError
from tfpipe.estimator.checkpoints import State
from tfpipe.estimator.history import Mode, score
from tfpipe.estimator.types import (
    Json,
    Metrics,
)

if TYPE_CHECKING:
    from tfpipe.estimator.export import ServingInputReceiverFn
    from tfpipe.frameworks import keras

_logger = logging.getLogger(__name__)

ExportFn = Callable[..., object]
type Receiver = ServingInputReceiverFn | None

_EVALUATION_FILE = "evaluation.json"
_ORIGIN_FILE = "origin.json"


def latest_export(model_dir: PathLike, name: str) -> Path | None:
    """The newest export of the exporter called `name`. For a `BestExporter` that is the best."""
    return next(reversed(_exports(as_path(model_dir) / "export" / name)), None)


def exported_evaluation(export: Path) -> Metrics:
    metrics: Metrics = json.loads((export / _EVALUATION_FILE).read_text())
    return metrics


def exports_of_other_runs(model_dir: Path, state: State | None) -> list[Path]:
    """Those in `model_dir` that the run at `state` cannot have made. A run with no checkpoint has made none."""
    exports = [export for base in sorted(model_dir.glob("export/*/")) for export in _evaluated_exports(base)]
    return [export for export in exports if state is None or _origin(export).get("run_id") != state.run_id]


def write_saved_model(model: "keras.Model", folder: Path, inputs: Json = None, receiver_fn: Receiver = None) -> None:
    """`inputs`, from a checkpoint, give the signature of a subclassed model, which declares none."""
    from tfpipe.estimator.export import write_with_receiver
    from tfpipe.estimator.models import symbolic_inputs

    if receiver_fn:
        write_with_receiver(model, folder, receiver_fn)
        return
    signature = None if hasattr(model, "inputs") or inputs is None else [symbolic_inputs(inputs)]
    model.export(str(folder), format="tf_saved_model", verbose=False, input_signature=signature)


def write_export(base: Path, model: "keras.Model", export_fn: ExportFn) -> Path:
    """A new folder in `base` that is named by the time. It sorts last even if the clock was set back."""
    newest = max((int(export.name) for export in _exports(base)), default=0)
    folder = base / str(max(int(time.time()), newest + 1))
    with durable_path(folder) as staged:
        staged.mkdir()
        export_fn(model, staged)
    return folder


def check_folder_name(name: str) -> None:
    require("name", name, bool(name) and Path(name).name == name and not name.startswith("."), "a plain folder name")


class Exporter:
    """`export_fn(model, folder)` fills an empty folder from the float32, averaged model; by default a SavedModel.

    It is also given the evaluation's `metrics` if it declares them. A `serving_input_receiver_fn` gives the SavedModel
    another signature than the model's inputs.
    """

    def __init__(
        self, name: str, exports_to_keep: int | None, export_fn: ExportFn | None, receiver_fn: Receiver
    ) -> None:
        check_folder_name(name)
        if callable(exports_to_keep):
            raise InputError(
                "an exporter's second argument is exports_to_keep; name the function: "
                f"{type(self).__name__}({name!r}, serving_input_receiver_fn=...)."
            )
        if export_fn and receiver_fn:
            raise InputError("both export_fn and serving_input_receiver_fn are given; choose one.")
        require_count("exports_to_keep", exports_to_keep)
        self.name, self._exports_to_keep, self._export_fn = name, exports_to_keep, export_fn
        self._receiver_fn = receiver_fn

    def export(
        self, model_dir: Path, model: "keras.Model", state: State, metrics: Metrics, is_final: bool
    ) -> Path | None:
        """The export that holds this evaluation's model, if one does. Asking twice exports once."""
        base = inside(model_dir, Path("export", self.name))
        newest = next(reversed(_evaluated_exports(base)), None)
        before = None if newest is None else exported_evaluation(newest)
        # As text, since NaN is not equal to itself.
        is_exported = json.dumps(before) == json.dumps(metrics)
        is_new = not is_exported and self._wants(before, metrics, is_final)
        if is_new:
            newest = write_export(base, model, functools.partial(self._fill, state=state, metrics=metrics))
        if newest is not None:
            _link_as_current(newest)
        surplus = _evaluated_exports(base)[: -self._exports_to_keep] if self._exports_to_keep else []
        for old in surplus:
            if _is_untouched(old):
                discard(old)
            elif is_new:
                _logger.info("keeping the older export %s, since it may hold files of yours", old)
        return newest if is_exported or is_new else None

    def _fill(self, model: "keras.Model", folder: Path, state: State, metrics: Metrics) -> None:
        saved_model = functools.partial(write_saved_model, inputs=state.inputs, receiver_fn=self._receiver_fn)
        export_fn = self._export_fn or saved_model
        if "metrics" in signature_of(export_fn).parameters:
            export_fn = functools.partial(export_fn, metrics=metrics)
        export_fn(model, folder)
        (folder / _EVALUATION_FILE).write_text(json.dumps(metrics, indent=2))
        digests = {name: file_digest(folder / name) for name in _files_in(folder)}
        (folder / _ORIGIN_FILE).write_text(json.dumps({"run_id": state.run_id, "sha256": digests}, indent=2))

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        raise NotImplementedError


class LatestExporter(Exporter):
    """Exports after every evaluation."""

    def __init__(
        self,
        name: str = "latest",
        exports_to_keep: int | None = 5,
        *,
        export_fn: ExportFn | None = None,
        serving_input_receiver_fn: Receiver = None,
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn, serving_input_receiver_fn)

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        return True


class FinalExporter(Exporter):
    """Exports when training ends, by an early stop too."""

    def __init__(
        self,
        name: str = "final",
        exports_to_keep: int | None = None,
        *,
        export_fn: ExportFn | None = None,
        serving_input_receiver_fn: Receiver = None,
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn, serving_input_receiver_fn)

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
        serving_input_receiver_fn: Receiver = None,
    ) -> None:
        super().__init__(name, exports_to_keep, export_fn, serving_input_receiver_fn)
        require_choice("mode", mode, Mode)
        self._compare_fn, self._metric, self._mode = compare_fn, metric, mode

    def _wants(self, before: Metrics | None, metrics: Metrics, is_final: bool) -> bool:
        if self._compare_fn:
            return before is None or self._compare_fn(before, metrics)
        current = score(metrics, self._metric, self._mode)
        return before is None or current > score(before, self._metric, self._mode)


def _link_as_current(export: Path) -> None:
    current = export.with_name("current")
    # Copying a run can turn the link into a folder, which would go on showing an older model.
    if _is_untouched(current):
        discard(current)
    # Some file systems have no links; `latest_export` does not need one.
    with contextlib.suppress(OSError), atomic_path(current) as link:
        link.symlink_to(export.name, target_is_directory=True)


def _is_untouched(export: Path) -> bool:
    """Whether the folder holds nothing but what its exporter wrote."""
    digests, names = _origin(export).get("sha256", {}), _files_in(export)
    if export.is_symlink() or not names or not digests.keys() >= set(names):
        return False
    return all(file_digest(export / name) == digests[name] for name in names)


def _files_in(export: Path) -> list[str]:
    names = (path.relative_to(export).as_posix() for path in export.rglob("*") if path.is_file())
    return sorted(name for name in names if name != _ORIGIN_FILE)


def _origin(export: Path) -> dict[str, Json]:
    """Empty for an export that does not say, as those beside checkpoints of format version 1 do not."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        return dict(json.loads((export / _ORIGIN_FILE).read_text()))
    return {}


def _evaluated_exports(base: Path) -> list[Path]:
    """Those of an exporter, without any that `export_saved_model` put beside them."""
    return [export for export in _exports(base) if (export / _EVALUATION_FILE).is_file()]


def _exports(base: Path) -> list[Path]:
    return sorted((path for path in base.glob("*") if path.name.isdecimal()), key=lambda path: int(path.name))
