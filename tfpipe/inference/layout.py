"""A page's words and lines, in reading order."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from tfpipe.east.types import Detections, FloatArray
from tfpipe.inference.lines import Boxes, Numbers, find_lines
from tfpipe.inference.reading_order import reading_order

Level = Literal["word", "line"]


class Layout(NamedTuple):
    words: Detections
    lines: Detections
    line_words: list[list[int]]
    """For each line, the numbers of its words from first to last. They are consecutive."""
    angles: FloatArray
    """[lines]: the direction from a line's first word to its last, in radians counter-clockwise on screen."""
    rows: Numbers
    """[lines], rising from 0. Lines that stand side by side in a table or a receipt share a row."""
    word_order: Numbers
    """[words]: where each word stood among those that were laid out."""
    page_angle: float
    """The direction of most of the text."""

    def at(self, level: Level) -> Detections:
        return self.lines if level == "line" else self.words

    def turned(self) -> "Layout":
        """The same boxes, read with the page the other way up."""
        return lay_out(self.words, self.page_angle + np.pi)


def lay_out(words: Detections, page_angle: float | None = None) -> Layout:
    """Joins words into lines and orders both. Left out, `page_angle` is found from the lines."""
    if not len(words.scores):
        return Layout(words, words, [], np.empty(0, np.float32), np.empty(0, np.intp), np.empty(0, np.intp), 0.0)
    word_lines, quads, lines = find_lines(words.quads)
    direction = _page_direction(lines) if page_angle is None else np.exp(-1j * page_angle)
    counts = np.bincount(word_lines)
    rows = reading_order(lines, counts, direction)
    order = np.concatenate(rows)

    # A line across the page's direction is read downwards, as stacked letters and East Asian columns are.
    directions = lines.directions * np.where((lines.directions / direction * np.exp(-0.2j)).real < 0, -1, 1)
    along = (words.quads.mean(axis=1) @ (1, 1j) / directions[word_lines]).real
    word_order = np.lexsort((along, np.argsort(order)[word_lines]))
    edges = np.append(0, np.cumsum(counts[order]))
    scores = words.scores[word_order]
    return Layout(
        Detections(words.quads[word_order], scores),
        Detections(quads[order], (np.add.reduceat(scores, edges[:-1]) / counts[order]).astype(np.float32)),
        [list(range(start, stop)) for start, stop in itertools.pairwise(edges)],
        -np.angle(directions[order]).astype(np.float32),
        np.repeat(np.arange(len(rows)), [len(row) for row in rows]),
        word_order,
        -float(np.angle(direction)),
    )


def _page_direction(lines: Boxes) -> complex:
    """The median direction of the lines, by length, since a short line's direction says little."""
    # Squared, since a line's direction is known only up to a half turn.
    rough = np.sqrt((lines.directions**2 * lines.lengths).sum() + 1e-9)
    offsets = np.angle((lines.directions / rough) ** 2) / 2
    median = np.quantile(offsets, 0.5, weights=lines.lengths, method="inverted_cdf")
    return complex(np.exp(1j * (np.angle(rough) + median)))
