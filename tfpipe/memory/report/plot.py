"""The recording as a Matplotlib picture: memory above; below, the judged growth close up, threads and open files."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfpipe.memory.judge.growth import MIB, positions, values
from tfpipe.memory.judge.verdict import decide, judged_readings
from tfpipe.memory.measure.readings import Reading
from tfpipe.memory.measure.recording import Recording

_BLUE = "#0b69a3"
_SIZES = {
    "rss": ("RSS, with children", "#9aa5b1"),
    "held": ("held (trimmed, less mapped files)", _BLUE),
    "heap": ("live native heap", "#d9730d"),
    "gpu": ("GPU", "#3f9142"),
}
_LOWER_TITLES = {"growth": "growth in the judged part, MiB", "threads": "threads", "files": "open files"}
_MOST_EPOCH_MARKS = 40


def draw(recording: Recording, title: str) -> bytes:
    """A PNG file's bytes. It avoids pyplot, which would choose a window system and keep the figure alive."""
    readings = judged_readings(recording)
    figure = Figure(figsize=(9, 6), dpi=130, layout="constrained")
    axes = figure.subplot_mosaic([["memory"] * 4, ["growth", "growth", "threads", "files"]], height_ratios=[2, 1])
    # The default font has few scripts; the page and the terminal show the name in full.
    title = title.encode("latin-1", "replace").decode("latin-1")[:90]
    axes["memory"].set_title(title, loc="left", pad=26, parse_math=False)
    for key, label in _LOWER_TITLES.items():
        axes[key].set_title(label, loc="left", fontsize="medium")
    if readings:
        growth = decide(readings, recording.findings.hit_memory_cap)[1]
        _draw_sizes(axes["memory"], readings, growth.readings if growth else [])
        _draw_growth(axes["growth"], growth.readings if growth else [])
        _draw_count(axes["threads"], readings, "threads")
        _draw_count(axes["files"], readings, "files")
    for key, each in axes.items():
        each.set_xlabel("seconds" if readings and readings[0].step is None else "step")
        each.xaxis.set_major_locator(MaxNLocator(8 if key == "memory" else 4, integer=True))
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
        each.grid(axis="y", color="#e4e7eb")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_sizes(axes: Axes, readings: list[Reading], judged: list[Reading]) -> None:
    for name, (label, colour) in _SIZES.items():
        if getattr(readings[-1], name) is not None:
            axes.plot(positions(readings), values(readings, name) / MIB, label=label, color=colour)
    if judged:
        axes.axvspan(*positions(judged)[[0, -1]], color="#e9eff5", zorder=0, label="judged")
    ends = [reading for reading in readings if reading.epoch_end]
    if ends and (ends[-1].epoch or 0) < _MOST_EPOCH_MARKS:
        axes.plot(positions(ends), values(ends, "held") / MIB, "o", color=_BLUE, ms=4, label="epoch's end")
    axes.set_ylabel("MiB")
    axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderpad=0, ncols=6, frameon=False, fontsize="small")


def _draw_growth(axes: Axes, judged: list[Reading]) -> None:
    """On the scale of the whole process, a slow leak is a flat line."""
    for name, (_, colour) in _SIZES.items():
        if judged and name != "rss" and getattr(judged[0], name) is not None:
            series = values(judged, name) / MIB
            axes.plot(positions(judged), series - series[0], color=colour)
    # Never so close that a few pages look like a climb.
    axes.set_ylim(top=max(axes.get_ylim()[1], 1))


def _draw_count(axes: Axes, readings: list[Reading], name: str) -> None:
    counts = values(readings, name)
    axes.plot(positions(readings), counts, color=_BLUE)
    axes.set_ylim(0, 1.15 * counts.max() + 1)
    axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
