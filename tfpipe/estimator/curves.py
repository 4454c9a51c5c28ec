"""A picture of a run's curves."""

import io
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from tfpipe.estimator.journal import LINES_FILE, TRAINING
from tfpipe.output_folder import OutputFolder

CURVES_FILE = "curves.png"
_TRAINING_CURVES = ("loss", "learning_rate", "examples_per_second")
_COLUMNS = 3
_MAX_PANELS = 12


def draw_curves(entries: list[dict[str, Any]], model_dir: Path) -> None:
    """From the lines of `metrics.jsonl`: a panel for each figure, a curve for each kind."""
    from matplotlib.figure import Figure

    panels: dict[str, dict[str, dict[int, float]]] = {"loss": defaultdict(dict)}
    for entry in entries:
        names = (
            _TRAINING_CURVES if entry["kind"] == TRAINING else [name for name in entry if name not in ("step", "time")]
        )
        for name in names:
            if isinstance(entry.get(name), int | float):
                panels.setdefault(name, defaultdict(dict))[entry["kind"]][entry["step"]] = entry[name]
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
