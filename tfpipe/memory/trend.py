"""The trend of one series' floor. Prefetch queues, garbage and sawtooth patterns only ever add to a floor."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Series = NDArray[np.float64]

FEWEST_POINTS = 4
_WINDOWS = 7
# Student's t for a 95% interval, by degrees of freedom.
_T95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78, 5: 2.57}
_SLOWING = 0.75
_STALLED = 0.4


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
    """`x` rises strictly and has at least FEWEST_POINTS values."""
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
