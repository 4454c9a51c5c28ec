"""The recording as a Matplotlib picture: the growth that was judged above, and the whole process below."""

import io
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfpipe.memory.judge.growth import COUNTS, MIB, Growth, positions, values
from tfpipe.memory.judge.verdict import decide, judged_readings
from tfpipe.memory.measure.readings import Reading
from tfpipe.memory.measure.recording import Recording
from tfpipe.memory.report.report import EpochRow, Report

_BLUE, _GREY, _PALE = "#0b69a3", "#9aa5b1", "#eef1f4"
_COLOURS = (_BLUE, "#d9730d", "#3f9142", "#8a4fbf")
_VERDICT_COLOURS = {"leak": "#cf1124", "steady": "#2f7d32", "inconclusive": "#b26a00"}
_LABELS = {
    "rss": "RSS",
    "held": "held memory",
    "heap": "native heap",
    "python_blocks": "small Python objects",
    "gpu": "GPU memory",
    "threads": "threads",
    "files": "open files",
}
# Unless there is a leak, an axis spans at least this many times what counts as noise, so that noise lies flat.
_NOISE_HEIGHTS = 2
_NOISE_SHARE_OF_OBJECTS = 0.01
_TYPES_SHOWN = 3
_TITLE_WIDTH = 90


def draw(recording: Recording, report: Report) -> Figure:
    """It avoids pyplot, which would choose a window system and keep the figure alive."""
    readings = judged_readings(recording)
    growth = decide(readings, recording.findings.hit_memory_cap)[1]
    by_epoch = [["readers", "readers", "objects", "objects"]] if report.epochs else []
    rows: list[Any] = [["growth"] * 4, *by_epoch, ["process", "process", "threads", "files"]]
    figure = Figure(figsize=(9, 6 + 2.5 * len(by_epoch)), dpi=130, layout="constrained")
    axes = figure.subplot_mosaic(rows, height_ratios=[1.7] + [1] * (len(rows) - 1))
    # The default font has few scripts; the page and the terminal show the name in full.
    title = report.headline.encode("latin-1", "replace").decode("latin-1")[:_TITLE_WIDTH]
    figure.suptitle(title, x=0.01, ha="left", color=_VERDICT_COLOURS[report.verdict], weight="bold", parse_math=False)
    if readings:
        _draw_growth(axes["growth"], readings, growth, report)
        _draw_levels(axes["process"], "The whole process, MiB", readings, ["rss", "held", "heap", "gpu"])
        _draw_levels(axes["threads"], "Threads", readings, ["threads"])
        _draw_levels(axes["files"], "Open files", readings, ["files"])
    if report.epochs:
        _draw_readers(axes["readers"], readings, growth, report)
        _draw_objects(axes["objects"], report.epochs)
        if report.verdict != "leak":
            _show_noise(axes["objects"], _NOISE_SHARE_OF_OBJECTS * recording.censuses[0].python_objects)
    for key, each in axes.items():
        is_by_epoch = key in ("readers", "objects")
        each.set_xlabel("epoch" if is_by_epoch else "seconds" if report.steps is None else "step")
        each.xaxis.set_major_locator(MaxNLocator(3 if key in COUNTS else 7, integer=True))
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
        each.grid(axis="y", color="#dde1e6", linewidth=0.6)
        if len(each.get_legend_handles_labels()[1]) > 1:
            place: dict[str, Any] = {"loc": "lower right", "ncols": 3} if key == "process" else {}
            legend = each.legend(fontsize="small", framealpha=0.8, edgecolor="none", columnspacing=1, **place)
            for text in legend.get_texts():
                text.set_parse_math(False)
    return figure


def to_png(figure: Figure) -> bytes:
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_growth(axes: Axes, readings: list[Reading], growth: Growth | None, report: Report) -> None:
    """On the scale of the whole process a slow leak is a flat line, and close up any noise is a mountain."""
    name = report.kind if report.kind in COUNTS else _size_shown(growth)
    readings = [reading for reading in readings if getattr(reading, name) is not None]
    judged = growth.readings if growth else readings
    unit = 1 if name in COUNTS else MIB
    x, zero = positions(readings), values(judged, name)[0]
    y = (values(readings, name) - zero) / unit
    # Where the ends of epochs are judged, what is in flight between them is only background.
    by_epoch = all(reading.epoch_end for reading in judged)
    is_main = np.array([reading.epoch_end or not by_epoch for reading in readings])
    label = "at an epoch's end" if by_epoch else _LABELS[name]
    axes.plot(x[is_main], y[is_main], ".-", color=_BLUE, markersize=6 if by_epoch else 3, linewidth=1.2, label=label)
    if by_epoch:
        axes.plot(x[~is_main], y[~is_main], ".", color=_GREY, markersize=4, label="during an epoch")
    rate = dict(report.facts()).get("growth", "too short to judge")
    _set_title(axes, f"Growth: {rate}")
    axes.set_ylabel(f"change in {_LABELS[name]}{'' if name in COUNTS else ', MiB'}")
    if growth is None:
        return
    judged_x, slope = positions(judged), growth.trends[name].slope / unit
    floor = slope * judged_x + np.median((values(judged, name) - zero) / unit - slope * judged_x)
    axes.axvspan(judged_x[0], judged_x[-1], color=_PALE, zorder=0, label="the part that is judged")
    axes.plot(judged_x, floor, "--", color=_VERDICT_COLOURS[report.verdict], label="its trend")
    if report.verdict == "leak":
        # The trend over the whole run sets the scale, and not the warm-up, which may be a thousand times as high.
        late = y[x >= judged_x[0]]
        low, high = min(late.min(), max(y.min(), -1.2 * slope * (judged_x[0] - x[0]))), late.max()
        axes.set_ylim(low - 0.05 * (high - low), high + 0.1 * (high - low))
    else:
        _show_noise(axes, growth.noise_bytes / MIB)


def _draw_levels(axes: Axes, title: str, readings: list[Reading], names: list[str]) -> None:
    _set_title(axes, title)
    for name, colour in zip(names, _COLOURS if len(names) == 1 else (_GREY, *_COLOURS), strict=False):
        if getattr(readings[-1], name) is not None:
            series = values(readings, name) / (1 if name in COUNTS else MIB)
            axes.plot(positions(readings), series, color=colour, label=_LABELS[name])
    axes.set_ylim(0, 1.15 * axes.get_ylim()[1] + 1)
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))


def _draw_readers(axes: Axes, readings: list[Reading], growth: Growth | None, report: Report) -> None:
    """What each reader's passes have left behind. The first epoch is warm-up."""
    _set_title(axes, "Left by each reader since epoch 1, MiB")
    name = _size_shown(growth)
    ends = [list(turn)[-1] for _, turn in itertools.groupby(readings, lambda each: (each.epoch, each.reader))]
    left: dict[str, list[float]] = {}
    for end, change in zip(ends[1:], np.diff(values(ends, name)) / MIB, strict=True):
        if end.epoch:
            left.setdefault(end.reader or report.name, [0]).append(change)
    for (reader, changes), colour, marker in zip(left.items(), itertools.cycle(_COLOURS), itertools.cycle("osD^")):
        axes.plot(range(1, len(changes) + 1), np.cumsum(changes), marker=marker, ms=4, color=colour, label=reader)
    if growth and report.verdict != "leak":
        _show_noise(axes, growth.noise_bytes / MIB)


def _draw_objects(axes: Axes, rows: Sequence[EpochRow]) -> None:
    _set_title(axes, "Live Python objects, change since epoch 1")
    epochs = [row.epoch for row in rows]
    axes.plot(epochs, np.cumsum([row.new_objects for row in rows]), "o-", ms=4, color="#323f4b", label="all objects")
    grown = sum((Counter(row.growing) for row in rows), Counter[str]())
    kinds = [kind for kind, objects in grown.most_common(_TYPES_SHOWN) if objects >= len(rows) - 1]
    for kind, colour in zip(kinds, _COLOURS, strict=False):
        # A legend leaves out a label that begins with an underscore.
        axes.plot(epochs, np.cumsum([row.growing.get(kind, 0) for row in rows]), color=colour, label=kind.lstrip("_"))


def _size_shown(growth: Growth | None) -> str:
    """The series that leaks, or else the one that takes in all kinds of memory."""
    return growth.leader if growth and growth.leaking else "held"


def _show_noise(axes: Axes, noise: float) -> None:
    axes.axhspan(-noise, noise, color=_GREY, alpha=0.18, linewidth=0, zorder=0, label="noise")
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -_NOISE_HEIGHTS * noise), max(high, _NOISE_HEIGHTS * noise))


def _set_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize="medium")
