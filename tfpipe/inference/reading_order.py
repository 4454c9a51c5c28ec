"""Boxes in the order that a left-to-right page is read."""

import numpy as np
from numpy.typing import NDArray

from tfpipe.east.quads import fit_rectangles
from tfpipe.east.types import Quads


def reading_order(quads: Quads) -> NDArray[np.intp]:
    """[n] box numbers: line by line from the top, each line from the left. Lines follow the page's own tilt."""
    if len(quads) == 0:
        return np.empty(0, np.intp)
    x, y, widths, heights, angles = fit_rectangles(quads).T
    # The median by width, since a short word's angle says little.
    by_angle = np.argsort(angles)
    tilt = angles[by_angle[np.searchsorted(np.cumsum(widths[by_angle]), widths.sum() / 2)]]
    along, down = x * np.cos(tilt) - y * np.sin(tilt), x * np.sin(tilt) + y * np.cos(tilt)
    lines = np.empty(len(quads), np.intp)
    line, line_down, line_height = -1, -np.inf, 0.0
    for box in np.argsort(down).tolist():
        if down[box] - line_down > 0.6 * min(heights[box], line_height):
            line, line_down, line_height = line + 1, down[box], heights[box]
        lines[box] = line
    return np.lexsort((along, lines))
