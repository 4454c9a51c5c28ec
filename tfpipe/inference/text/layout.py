"""A page's words and lines, in reading order."""

import itertools
from typing import Literal, NamedTuple

import numpy as np

from tfpipe.east.types import Detections, FloatArray, Image
from tfpipe.inference.text.lines import Boxes, Numbers, Points, find_lines
from tfpipe.inference.text.reading_order import reading_order

Level = Literal["word", "line"]

_LEVEL_SLACK = np.radians(30)
_UPRIGHT_SLACK = np.radians(10)
_LEAST_TELLING_ASPECT = 5
_MARGIN_SLACK_HEIGHTS = 0.4
_LINES_SAMPLED, _SAMPLES_ALONG, _SAMPLES_DOWN = 40, 256, 24
_BODY_SHARE, _LEAST_LEAD_SHARE = 0.6, 0.03
_SURE_DEVIATIONS, _SURE_MEAN_VOTE = 2, 0.4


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

    directions = direction * _forwards(lines.directions / direction)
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
    return complex(_forwards(np.exp(1j * (np.angle(rough) + median))))


def _forwards(directions: Points) -> Points:
    """Of each direction and its opposite, the one to the right, or else downwards, as stacked letters are read."""
    return np.where((directions * np.exp(-1j * _UPRIGHT_SLACK)).real < 0, -directions, directions)


def right_way_up(layout: Layout, image: Image) -> Layout:
    """The layout, turned if its margins and its letters show that it is read from the wrong side."""
    directions = np.exp(-1j * layout.angles)
    lines = Boxes.along(layout.lines.quads, directions)._replace(directions=directions)
    is_long = lines.lengths > _LEAST_TELLING_ASPECT * lines.heights
    lines = Boxes._make(field[is_long] for field in lines)
    margins = _deviations(_margin_votes(lines))
    if abs(layout.page_angle) > _LEVEL_SLACK:
        is_upside_down = margins + _deviations(_letter_votes(lines, image)) <= -_SURE_DEVIATIONS
    else:
        # A level page is seldom upside down, and either sign alone misleads: Arabic and Hebrew are flush right, and
        # Cyrillic and Korean have their tails below.
        is_upside_down = margins <= -_SURE_DEVIATIONS and float(_letter_votes(lines, image).mean()) < -_SURE_MEAN_VOTE
    return layout.turned() if is_upside_down else layout


def _margin_votes(lines: Boxes) -> Numbers:
    """For each line and the next: 1 if only their starts line up, and -1 if only their ends do."""
    steps = np.diff(lines.ends().reshape(-1, 2), axis=0) / (lines.directions * lines.heights)[1:, None]
    return (np.abs(steps.real) < _MARGIN_SLACK_HEIGHTS) @ (1, -1)


def _letter_votes(lines: Boxes, image: Image) -> Numbers:
    """For some of the lines: 1 if more strokes reach above the line's body than below it, as in most scripts, and -1
    if more reach below. Capitals do neither."""
    along, down = np.linspace(-0.5, 0.5, _SAMPLES_ALONG), np.linspace(-0.5, 0.5, _SAMPLES_DOWN)
    votes = []
    for centre, direction, length, height in itertools.islice(zip(*lines, strict=True), _LINES_SAMPLED):
        places = centre + direction * (along * length + 1j * down[:, None] * height)
        rows, columns = places.imag.clip(0, len(image) - 1), places.real.clip(0, image.shape[1] - 1)
        strokes = np.abs(np.diff(image[rows.astype(int), columns.astype(int)].mean(axis=2))).sum(axis=1)
        body = np.flatnonzero(strokes >= _BODY_SHARE * strokes.max())
        lead = strokes[: body[0]].sum() - strokes[body[-1] + 1 :].sum()
        votes.append(np.sign(lead) * (abs(lead) > _LEAST_LEAD_SHARE * strokes.sum()))
    return np.array(votes, np.intp)


def _deviations(votes: Numbers) -> float:
    """How far votes of 1 and -1 are from a draw, in standard deviations of tossed coins."""
    return float(votes.sum() / np.sqrt(np.count_nonzero(votes) or 1))
