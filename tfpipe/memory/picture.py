"""The recording as a Matplotlib picture: memory above, Python's blocks, threads and files below."""

import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from tfpipe.memory.growth import MIB, positions, values
from tfpipe.memory.judge import decide, judged_readings
from tfpipe.memory.readings import Reading
from tfpipe.memory.recording import Recording

_SIZES = {
    "rss": ("RSS, with children", "#9aa5b1"),
    "held": ("held (after a trim, less mapped files)", "#0b69a3"),
    "heap": ("live native heap", "#d9730d"),
    "gpu": ("GPU", "#3f9142"),
}
_COUNTS = {"python_blocks": "Python blocks", "threads": "threads", "files": "open files"}
_MOST_EPOCH_LINES = 40


def draw(recording: Recording, title: str) -> bytes:
    """A PNG file's bytes. It goes round pyplot, which would choose a window system and keep the figure alive."""
    readings = judged_readings(recording)
    counts = [name for name in _COUNTS if readings and getattr(readings[-1], name) is not None] or ["threads"]
    figure = Figure(figsize=(9, 5.6), dpi=130, layout="constrained")
    layout: Any = [["sizes"] * len(counts), counts]
    axes = figure.subplot_mosaic(layout, height_ratios=[3, 1])
    # The default font has few scripts; the page and the terminal show the name in full.
    axes["sizes"].set_title(title.encode("latin-1", "replace").decode("latin-1")[:90], loc="left", parse_math=False)
    if readings:
        _draw_sizes(axes["sizes"], readings, recording.findings.hit_memory_cap)
    for name in counts:
        axes[name].plot(positions(readings), [getattr(reading, name) for reading in readings], color=_SIZES["held"][1])
        axes[name].set_title(_COUNTS[name], loc="left", fontsize="medium")
        axes[name].set_ylim(0, 1.15 * max((getattr(reading, name) for reading in readings), default=1) + 1)
        axes[name].yaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes[name].yaxis.set_major_formatter(EngFormatter(sep=""))
    for each in axes.values():
        each.set_xlabel("seconds" if readings and readings[0].step is None else "step")
        each.xaxis.set_major_formatter(EngFormatter(sep=""))
        each.spines[["top", "right"]].set_visible(False)
        each.grid(axis="y", color="#e4e7eb")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _draw_sizes(axes: Axes, readings: list[Reading], hit_memory_cap: bool) -> None:
    for name, (label, colour) in _SIZES.items():
        if getattr(readings[-1], name) is not None:
            axes.plot(positions(readings), values(readings, name) / MIB, label=label, color=colour)
    if growth := decide(readings, hit_memory_cap)[1]:
        axes.axvspan(*positions(growth.readings)[[0, -1]], color="#f0f4f8", zorder=0, label="judged")
    ends = [reading for reading in readings if reading.epoch_end]
    if ends and (ends[-1].epoch or 0) < _MOST_EPOCH_LINES:
        axes.plot(positions(ends), values(ends, "held") / MIB, "o", color=_SIZES["held"][1], ms=4, label="epoch's end")
    axes.set_ylabel("MiB")
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    axes.legend(loc="upper left", ncols=5, frameon=False, fontsize="small", columnspacing=1.2)
