"""What a run writes down: `metrics.jsonl`, TensorBoard summaries, and a picture of its curves."""

import io
import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tfpipe._common.files import naming_errors, write_whole
from tfpipe._common.output_folder import NotOursError, OutputFolder, inside
from tfpipe.estimator.types import (
    Json,
)

TRAINING = "train"
LINES_FILE = "metrics.jsonl"
_LAST_KEYS = ["kind", "step", "time"]
CURVES_FILE = "curves.png"
_NOT_DRAWN = ("step", "time", "gradient_norm", "skipped_steps", "input_wait", "rss_mib")
_COLUMNS = 3
_MAX_PANELS = 12


def evaluation_kind(name: str | None) -> str:
    return f"eval_{name}" if name else "eval"


class MetricsLog:
    """Each line and event is in the file when its call returns. `kind` is the TensorBoard run."""

    def __init__(self, model_dir: Path) -> None:
        self._model_dir, self._lines = model_dir, model_dir / LINES_FILE
        self._event_files: dict[str, Path] = {}

    def check(self) -> None:
        """Refuses a `metrics.jsonl` of the user's. It grows, so it is known by its first line, not by a digest."""
        if inside(self._model_dir, LINES_FILE).exists():
            with self._lines.open("rb") as file:
                if (first := file.readline()) and _parse(first) is None:
                    raise NotOursError(
                        f"{self._lines}: exists, and is no journal of tfpipe's, so it is kept; move it, or use another "
                        "model folder."
                    )

    def rewind(self, step: int, kinds: list[str]) -> None:
        """Forgets what a killed run wrote after its last checkpoint, since those steps are taken again."""
        if self._lines.exists():
            lines = self._lines.read_bytes().splitlines(keepends=True)
            kept = [line for line in lines if line.endswith(b"\n") and not _after(line, step)]
            write_whole(self._lines, b"".join(kept))
        # This event tells TensorBoard to drop the points from its step on.
        for kind in kinds:
            self._write_event(kind, step=step + 1, session_log=SessionLog(status=SessionLog.START))

    def read(self) -> list[dict[str, Json]]:
        lines = self._lines.read_bytes().splitlines() if self._lines.exists() else []
        return [entry for line in lines if (entry := _parse(line))]

    def write_line(self, kind: str, step: int, figures: Mapping[str, Json]) -> None:
        # JSON has no NaN, and most readers refuse Python's spelling of it.
        line = {name: None if _is_not_finite(value) else value for name, value in figures.items()}
        for name in ("global_step", *_LAST_KEYS):
            line.pop(name, None)
        with naming_errors(self._lines), self._lines.open("a") as file:
            file.write(json.dumps({**line, "kind": kind, "step": step, "time": round(time.time(), 3)}) + "\n")

    def write_scalars(self, kind: str, step: int, figures: Mapping[str, Json]) -> None:
        scalars = {name: value for name, value in figures.items() if isinstance(value, int | float)}
        values = [Summary.Value(tag=tag, simple_value=scalars[tag]) for tag in scalars if tag != "global_step"]
        self._write_event(kind, step=step, summary=Summary(value=values))

    def write_evaluation(self, name: str | None, metrics: Mapping[str, Json]) -> None:
        self.write_line(evaluation_kind(name), metrics["global_step"], metrics)
        self.write_scalars(evaluation_kind(name), metrics["global_step"], metrics)

    def write_image(self, kind: str, step: int, tag: str, pixels: np.ndarray) -> None:
        encoded = io.BytesIO()
        Image.fromarray(pixels).convert("RGB").save(encoded, "JPEG", quality=90)
        image = Summary.Image(height=pixels.shape[0], width=pixels.shape[1], encoded_image_string=encoded.getvalue())
        self._write_event(kind, step=step, summary=Summary(value=[Summary.Value(tag=tag, image=image)]))

    def _write_event(self, kind: str, **fields: object) -> None:
        if kind not in self._event_files:
            folder = inside(self._model_dir, Path("tensorboard", kind))
            folder.mkdir(parents=True, exist_ok=True)
            self._event_files[kind] = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}"
            self._write_event(kind, file_version="brain.Event:2")
        with naming_errors(self._event_files[kind]), self._event_files[kind].open("ab") as file:
            RecordWriter(file).write(Event(wall_time=time.time(), **fields).SerializeToString())


def _is_not_finite(value: object) -> bool:
    return isinstance(value, float) and not math.isfinite(value)


def _after(line: bytes, step: int) -> bool:
    entry = _parse(line)
    return entry is not None and entry["step"] > step


def _parse(line: bytes) -> dict[str, Json] | None:
    """None for a line that is not ours."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    # Other tools log a step and a kind as well, but hardly as the last keys and in this order.
    is_ours = isinstance(entry, dict) and list(entry)[-3:] == _LAST_KEYS
    return entry if is_ours and isinstance(entry["step"], int) else None


def draw_curves(entries: list[dict[str, Json]], model_dir: Path) -> None:
    """From the lines of `metrics.jsonl`: a panel for each figure, a curve for each kind."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, dict[int, float]]] = {"loss": defaultdict(dict)}
    for entry in entries:
        for name, value in entry.items():
            if name not in _NOT_DRAWN and isinstance(value, int | float):
                panels.setdefault(name, defaultdict(dict))[entry["kind"]][entry["step"]] = value
    shown = list(panels.items())[:_MAX_PANELS]
    rows = math.ceil(len(shown) / _COLUMNS)
    figure = Figure(figsize=(4 * _COLUMNS, 3 * rows))
    for position, (name, curves) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, _COLUMNS, position, xlabel="step")
        axes.set_title(name, parse_math=False)
        for kind, points in curves.items():
            axes.plot(*zip(*sorted(points.items()), strict=True), marker="." if len(points) < 50 else "", label=kind)
        axes.grid(alpha=0.3)
        if len(curves) > 1:
            axes.legend()
    figure.subplots_adjust(left=0.06, right=0.98, bottom=0.17 / rows, top=1 - 0.11 / rows, wspace=0.28, hspace=0.45)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=90)
    OutputFolder(model_dir).write(CURVES_FILE, picture.getvalue(), source=LINES_FILE)
