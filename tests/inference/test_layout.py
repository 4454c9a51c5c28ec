"""Lines and reading order. Most pages here are typeset boxes, so that the rules are tested apart from any model."""

import functools
import itertools
from pathlib import Path
from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import tfpipe
from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import clockwise
from tfpipe.east.types import Detections
from tfpipe.inference.text.layout import lay_out, right_way_up
from tfpipe.sources.synthetic.fonts import bundled_fonts

PROSE = "the old bridge was built of stone and a narrow path led down to harbour where boats come in every morning"
SIZE = 20


@functools.cache
def font(size):
    return ImageFont.truetype(next(path for path in bundled_fonts() if path.name == "NotoSans-Regular.ttf"), size)


@functools.cache
def extent(word, size):
    return font(size).getbbox(word)


class Page:
    """Lines are written in the order that they are to be read."""

    def __init__(self, seed=0):
        self.rng, self.words, self.line_words = Random(seed), [], []

    def line(self, x, y, text, size=SIZE, space=0.3):
        self.line_words.append([])
        for word in text.split():
            self.line_words[-1].append(len(self.words))
            self.words.append((x, y, word, size))
            x += extent(word, size)[2] + space * size
        return self

    def column(self, left, top, width, lines, *, justified=False, leading=1.4):
        for row in range(lines):
            words, room = [], width
            while (need := extent(word := self.rng.choice(PROSE.split()), SIZE)[2]) <= room:
                words.append(word)
                room -= need + 0.3 * SIZE
            stretch = (room / SIZE + 0.3) / (len(words) - 1) if justified else 0
            self.line(left, top + leading * SIZE * row, " ".join(words), space=0.3 + stretch)
        return self

    def table(self, top, lefts, rows):
        for number, cells in enumerate(rows):
            for left, cell in zip(lefts, cells, strict=True):
                self.line(left, top + 1.4 * SIZE * number, cell)
        return self

    def quads(self, degrees=0):
        """In a picture of `side` pixels squared, turned about its centre."""
        bounds = np.array([np.add(extent(word, size), (x, y, x, y)) for x, y, word, size in self.words], np.float32)
        centre, radius = cv2.minEnclosingCircle(bounds.reshape(-1, 2))
        self.side = round(2 * radius) + 80
        self.matrix = cv2.getRotationMatrix2D(centre, degrees, 1)
        self.matrix[:, 2] += self.side / 2 - np.array(centre)
        return clockwise(cv2.transform(bounds[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2), self.matrix))

    def drawn(self, degrees=0):
        quads = self.quads(degrees)
        picture = Image.new("RGB", (self.side, self.side), "white")
        for x, y, word, size in self.words:
            ImageDraw.Draw(picture).text((x, y), word, "black", font(size))
        return cv2.warpAffine(np.array(picture), self.matrix, picture.size, borderValue=(255,) * 3), quads

    def assert_is_read_as_written(self, degrees=0):
        quads, shuffled = self.quads(degrees), np.random.default_rng(0).permutation(len(self.words))
        layout = lay_out(certain(quads[shuffled]))
        assert [shuffled[layout.word_order[own]].tolist() for own in layout.line_words] == self.line_words
        return layout


def certain(quads):
    return Detections(clockwise(quads), np.ones(len(quads), np.float32))


def article(columns, heading, seed=0, *, width=260, gutter=30, lines=9, **style):
    page, whole = Page(seed), columns * (width + gutter) - gutter
    text = "Notes on the harbour and the roads to it"[: whole // 18] if heading == "long" else "Old news"
    page.line(whole / 2 - 70 if heading == "centred" else 0, 0, text, 32)
    for column in range(columns):
        page.column(column * (width + gutter), 64, width, lines - 3 * (0 < column == columns - 1), **style)
    return page


def assert_in_order(labels, found):
    """A model may join or miss a few words. Those that it finds must come in the labels' order."""
    places = [place for _, place in sorted(zip(*same_boxes(labels, found), strict=True))]
    assert len(places) > 0.75 * len(labels)
    assert places == sorted(places)


@pytest.mark.parametrize("heading", ["long", "short", "centred"])
@pytest.mark.parametrize("columns", [1, 2, 3])
def test_columns_under_a_heading_are_read_one_after_another_at_any_skew(columns, heading):
    for seed, (degrees, gutter) in enumerate(itertools.product((-10, -3, 0, 6, 10), (20, 60))):
        article(columns, heading, seed, gutter=gutter).assert_is_read_as_written(degrees)


@pytest.mark.parametrize("seed", range(5))
def test_a_gutter_of_one_em_parts_justified_lines_and_their_wide_spaces_do_not(seed):
    article(2, "long", seed, width=560, gutter=SIZE, justified=True, leading=1.2).assert_is_read_as_written()


def test_a_missed_word_does_not_break_a_line_of_a_paragraph():
    page = Page().line(0, 0, "the harbour bridge").line(0, 24, "built of light").line(0, 48, "the harbour bridge")
    assert lay_out(certain(np.delete(page.quads(), 4, axis=0))).line_words == [[0, 1, 2], [3, 4], [5, 6, 7]]


def test_each_set_of_columns_is_finished_before_the_text_that_spans_them():
    page = article(2, "long").column(0, 340, 550, 2)
    for left in (0, 200, 400):
        page.column(left, 420, 180, 6)
    page.line(0, 700, "Page 7").assert_is_read_as_written(4)


def test_a_table_inside_a_column_is_read_there_by_rows():
    page = Page().column(0, 0, 300, 4).table(120, (0, 120, 220), [("boats", "12", "3.50")] * 6).column(0, 300, 300, 3)
    page.column(330, 10, 300, 13).assert_is_read_as_written()


ITEMS = ["white bread sliced thin", "milk", "green tea with lemon and honey", "a dozen large eggs", "table salt"] * 2


@pytest.mark.parametrize(
    ("lefts", "rows"),
    [
        ((0, 330, 400), [(item, "2", "14.50") for item in ITEMS]),
        ((0, 330), list(itertools.pairwise(ITEMS))),
        ((0, 170), [("12 March 2031", "the boats came in before the morning tide")] * 8),
        ((0, 62, 124), [("1250", "3175", "4020")] * 4),
    ],
    ids=["receipt", "two columns of text", "dates", "close numbers"],
)
@pytest.mark.parametrize("degrees", [0, -8])
def test_a_table_is_read_by_rows_and_its_cells_stay_apart(lefts, rows, degrees):
    layout = Page().line(0, 0, "Corner shop").table(40, lefts, rows).assert_is_read_as_written(degrees)
    assert np.bincount(layout.rows).tolist() == [1] + [len(lefts)] * len(rows)


@pytest.mark.parametrize("degrees", [-90, -60, -45, 0, 20, 45, 75])
def test_words_make_a_line_at_any_angle_though_some_are_taller_than_wide(degrees):
    page = Page().line(0, 0, "Gate 1 boarding I think").line(0, 30, "Platform 11 closed")
    layout = page.assert_is_read_as_written(degrees)
    np.testing.assert_allclose(np.degrees(layout.angles), degrees, atol=2)
    for line, own in zip(layout.lines.quads, layout.line_words, strict=True):
        assert min(cv2.pointPolygonTest(line, corner, True) for corner in np.vstack(layout.words.quads[own])) > -0.01


def test_text_of_another_size_or_direction_is_another_line():
    quads = Page().line(0, 0, "SALE", 60).line(140, 30, "today only").quads()
    x, y = quads[-1, 1] + (5, -40)
    upright = [[(x, y), (x + 18, y), (x + 18, y + 100), (x, y + 100)]]
    assert sorted(map(len, lay_out(certain([*quads, *upright])).line_words)) == [1, 1, 2]


def test_pieces_of_a_word_that_overlap_share_its_line():
    spans = [(0, 200), (20, 60), (120, 300), (308, 360)]
    layout = lay_out(certain([[(left, 0), (right, 0), (right, 20), (left, 20)] for left, right in spans]))
    np.testing.assert_allclose(layout.lines.quads, [[(0, 0), (360, 0), (360, 20), (0, 20)]], atol=1e-3)


@pytest.mark.parametrize("degrees", [0, 44, 90, 135, 180, 270])
def test_a_turned_page_is_read_from_its_first_word(degrees):
    image, quads = article(2, "long", width=400).drawn(degrees)
    layout = right_way_up(lay_out(certain(quads)), image)
    np.testing.assert_array_equal(layout.words.quads, quads)
    assert (np.cos(layout.angles - np.radians(degrees)) > 0.99).all()


@pytest.mark.parametrize("prose", [PROSE, PROSE.upper()])
def test_an_upright_page_that_is_flush_right_is_not_taken_for_upside_down(prose):
    page = Page()
    for row in range(12):
        text = " ".join(prose.split()[row : row + 3 + row % 3])
        page.line(400 - sum(extent(word, SIZE)[2] + 6 for word in text.split()), 28 * row, text)
    image, quads = page.drawn()
    np.testing.assert_array_equal(right_way_up(lay_out(certain(quads)), image).words.quads, quads)


@pytest.mark.parametrize(("name", "lines"), [("page_0", 17), ("two_columns", 16)])
def test_the_bundled_model_reads_a_page_in_its_labels_order(detector, name, lines):
    [sample] = (own for own in tfpipe.read_labels(Path(__file__).with_name("pages")) if name in own.name)
    layout = detector.layout(sample.image)
    assert_in_order(sample.quads, layout.words.quads)
    assert len(layout.line_words) == lines


@pytest.mark.parametrize(("columns", "degrees"), [(1, 90), (2, -10), (3, 10)])
def test_the_bundled_model_reads_drawn_columns_in_order(detector, columns, degrees):
    image, quads = article(columns, "centred", width=220, lines=8).drawn(degrees)
    assert_in_order(quads, detector(image).quads)
