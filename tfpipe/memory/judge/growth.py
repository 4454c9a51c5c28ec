"""Which of a recording's series grow in the later part of the run, and the thresholds by which growth counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfpipe.memory.measure.readings import Reading

Series = NDArray[np.float64]

_FEWEST_POINTS = 4
_WINDOWS = 7
# Student's t for a 95% interval, by degrees of freedom.
_T95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57}
# Growth is slowing if its last slope is under this share of its first, or under that share of its mean.
_SLOWING, _STALLED = 0.75, 0.4

KIB, MIB = 1 << 10, 1 << 20
SIZES = ("heap", "held", "python_blocks", "gpu")
COUNTS = ("threads", "files")

_FEWEST_READINGS = 7
# The least growth that counts. The heap is exact to the byte; RSS moves in pages, and with thread stacks.
_LEAST = {"heap": 256 * KIB, "python_blocks": 256 * KIB, "held": 4 * MIB, "gpu": 4 * MIB, "threads": 8, "files": 8}
_LEAST_BYTES_A_STEP = 4
_LEAST_BYTES_A_SECOND = 16 * MIB / 3600
_LEAST_SHARE_OF_HELD = 0.01
# TensorFlow keeps 1 to 2 kB for good for each iterator that it makes.
_TENSORFLOW_BYTES_AN_EPOCH = 8 * KIB
# Python counts its small blocks but does not weigh them; this is the smallest that holds an object.
_BYTES_A_BLOCK = 32
_WORRYING_BYTES = 16 * MIB
# Uneven growth up to this much is noise.
_NOISE_BYTES, _NOISE_SHARE = 8 * MIB, 0.03
# A run may end early as steady once it has ruled out this much.
_RESOLUTION_BYTES_A_STEP = 256


@dataclass(frozen=True)
class Trend:
    """`slope`, give or take `margin` (95%), in the series' unit for each unit of x, over `span` of x."""

    slope: float
    margin: float
    span: float
    is_slowing: bool

    @property
    def growth(self) -> float:
        return self.slope * self.span

    @property
    def is_linear(self) -> bool:
        return self.slope > 2 * self.margin and not self.is_slowing


def fit_trend(x: Series, y: Series) -> Trend:
    """The trend of a series' floor, which prefetch queues, garbage and sawtooth patterns do not move.

    `x` rises strictly and has at least `_FEWEST_POINTS` values.
    """
    span = float(x[-1] - x[0])
    x, y = _floors((x - x[0]) / span, y - y[0])
    slope, margin = _leading_coefficient(x, y, degree=1)
    curvature, curvature_margin = _leading_coefficient(x, y, degree=2)
    # The parabola's slope is `slope - curvature` at the start and `slope + curvature` at the end.
    bends = -curvature > curvature_margin and slope + curvature < _SLOWING * (slope - curvature)
    stalls = (y[-1] - y[-3]) / (x[-1] - x[-3]) < _STALLED * slope
    return Trend(slope / span, margin / span, span, is_slowing=bool(bends or stalls))


def _floors(x: Series, y: Series) -> tuple[Series, Series]:
    """The lowest point of each window, measured from the median slope, or a rise would favour its first point."""
    first, second = np.triu_indices(len(x), k=1)
    residuals = y - x * np.median((y[second] - y[first]) / (x[second] - x[first]))
    windows = np.array_split(np.arange(len(x)), min(_WINDOWS, len(x)))
    lowest = [window[np.argmin(residuals[window])] for window in windows]
    return x[lowest], y[lowest]


def _leading_coefficient(x: Series, y: Series, degree: int) -> tuple[float, float]:
    coefficients, covariance = np.polyfit(x, y, degree, cov=True)
    return float(coefficients[0]), _T95[len(x) - degree - 1] * float(np.sqrt(abs(covariance[0, 0])))


@dataclass(frozen=True)
class Growth:
    """Trends by step, or by second for a process seen from outside."""

    readings: list[Reading]
    trends: dict[str, Trend]

    @property
    def leaking(self) -> list[str]:
        return [name for name, trend in self.trends.items() if trend.is_linear and self.has_grown(name)]

    @property
    def is_worrying(self) -> bool:
        """A leak that is worth interrupting someone for."""
        return any(name in COUNTS or self.trends[name].growth > _WORRYING_BYTES for name in self.leaking)

    @property
    def noise_bytes(self) -> float:
        return max(_NOISE_BYTES, _NOISE_SHARE * self.readings[-1].held)

    @property
    def is_flat(self) -> bool:
        return not self.leaking and not any(
            self.has_grown(name) and (name in COUNTS or trend.growth > self.noise_bytes)
            for name, trend in self.trends.items()
        )

    @property
    def is_settled(self) -> bool:
        """Flat, and so precisely that running on would tell no more."""
        return all(not self.has_grown(name) and self._rules_out_a_leak(name) for name in self.trends)

    @property
    def is_fragmenting(self) -> bool:
        """RSS rises with the allocator's free space: pages that a few live blocks keep from being trimmed."""
        if self.readings[-1].heap_free is None or self.trends["held"].growth < self._least("held"):
            return False
        free = fit_trend(positions(self.readings), values(self.readings, "heap_free"))
        return free.growth > self.trends["held"].growth / 2 and not self.has_grown("heap")

    @property
    def leading(self) -> Trend:
        return self.trends[self.leader]

    @property
    def leader(self) -> str:
        """The series that best estimates the growth in bytes: the heap, unless another sees clearly more."""
        sizes = [name for name in self.leaking if name in SIZES] or [name for name in self.trends if name in SIZES]
        return max(sizes, key=lambda name: self.trends[name].slope * (1.25 if name == "heap" else 1))

    def has_grown(self, name: str) -> bool:
        return self.trends[name].growth >= self._least(name) and not (name == "held" and self.is_fragmenting)

    def _rules_out_a_leak(self, name: str) -> bool:
        trend = self.trends[name]
        if name in COUNTS:
            return not trend.is_linear
        return trend.slope + trend.margin <= _RESOLUTION_BYTES_A_STEP + self._tensorflow_bytes / trend.span

    def _least(self, name: str) -> float:
        if name in COUNTS:
            return _LEAST[name]
        first, last = self.readings[0], self.readings[-1]
        return self._tensorflow_bytes + max(
            _LEAST[name],
            _LEAST_BYTES_A_STEP * ((last.step or 0) - (first.step or 0)),
            _LEAST_BYTES_A_SECOND * (last.seconds - first.seconds),
            _LEAST_SHARE_OF_HELD * last.held if name == "held" else 0,
        )

    @property
    def _tensorflow_bytes(self) -> int:
        first, last = self.readings[0], self.readings[-1]
        return _TENSORFLOW_BYTES_AN_EPOCH * ((last.epoch or 0) - (first.epoch or 0)) if last.tensorflow else 0


def measure_growth(readings: list[Reading], share: float = 0.5) -> Growth | None:
    """Over the last `share` of the run; None while there are too few readings."""
    last_at_each_position = {_position(reading): reading for reading in readings}
    readings = list(last_at_each_position.values())
    late = _late_epoch_ends(readings, share) or _last(readings, share, _FEWEST_READINGS)
    if not late:
        return None
    present = [name for name in (*SIZES, *COUNTS) if all(getattr(reading, name) is not None for reading in late)]
    return Growth(late, {name: fit_trend(positions(late), values(late, name)) for name in present})


def positions(readings: list[Reading]) -> Series:
    return np.array([_position(reading) for reading in readings], np.float64)


def values(readings: list[Reading], name: str) -> Series:
    series = np.array([getattr(reading, name) for reading in readings], np.float64)
    return series * _BYTES_A_BLOCK if name == "python_blocks" else series


def _position(reading: Reading) -> float:
    return reading.seconds if reading.step is None else reading.step


def _late_epoch_ends(readings: list[Reading], share: float) -> list[Reading]:
    """Between epochs nothing is in flight, and what grows once an epoch lies on a line instead of a staircase."""
    return _last([reading for reading in readings if reading.epoch_end], share, _FEWEST_POINTS)


def _last(readings: list[Reading], share: float, fewest: int) -> list[Reading]:
    """Never the first reading, which comes before any warm-up."""
    if len(readings) <= fewest:
        return []
    x = positions(readings)
    start = int(np.searchsorted(x, x[-1] - share * (x[-1] - x[0])))
    return readings[min(start, len(readings) - fewest) :]
