"""What the bundled model must find with no options. These are drawn apart from the scenes that it was trained on."""

import io
import math
from random import Random

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from tfpipe.east.quads import clockwise
from tfpipe.sources.synthetic.fonts import bundled_fonts
from tfpipe.tasks.east.scoreboard import Scoreboard

WORDS = "yellow travel that with window morning market forest letter between orange little river paper simple".split()  # noqa: SIM905
SEGMENTS = dict(zip("0123456789", "abcdef bc abdeg abcdg bcfg acdfg acdefg abc abcdefg abcdfg".split(), strict=True))  # noqa: SIM905


def font(size, name="NotoSans-Regular.ttf"):
    return ImageFont.truetype(next(path for path in bundled_fonts() if path.name == name), size)


class Picture:
    def __init__(self, width, height, ground="white", mode="RGB"):
        self.image, self.quads = Image.new(mode, (width, height), ground), []
        self.pen = ImageDraw.Draw(self.image)

    def mark(self, left, top, right, bottom):
        self.quads.append([(left, top), (right, top), (right, bottom), (left, bottom)])

    def write(self, place, word, face, fill="black", anchor="la"):
        self.pen.text(place, word, fill, face, anchor)
        self.mark(*self.pen.textbbox(place, word, face, anchor))
        return self

    def paragraph(self, left, top, width, lines, size):
        face, rng = font(size), Random(top + left)
        for line in range(lines):
            x = left
            while x + face.getlength(word := rng.choice(WORDS)) < left + width:
                self.write((x, top + round(1.5 * size) * line), word, face)
                x += face.getlength(word + " ")
        return self

    def turned(self, degrees):
        width, height = self.image.size
        self.image = self.image.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, 1)
        matrix[:, 2] += np.subtract(self.image.size, (width, height)) / 2
        self.quads = cv2.transform(np.float32(self.quads), matrix)
        return self

    def scores(self, detector, given=None):
        found = detector(self.image if given is None else given)
        return Scoreboard.of_image(clockwise(self.quads), np.zeros(len(self.quads), bool), found, 0).to_dict()


def known_miss(reason):
    """Strict, so that a model that gets it right has to keep it right."""
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)


def assert_matched(scores):
    assert scores["matched"] == scores["boxes"] >= scores["detections"] - 1


def assert_one_box_each(scores):
    assert scores["matched"] == scores["boxes"] == scores["detections"]


def test_the_length_of_a_screenshot_changes_nothing(detector):
    short, long = Picture(800, 500).paragraph(30, 100, 740, 6, 15), Picture(800, 16_000)
    for top in range(100, 16_000, 3900):
        long.paragraph(30, top, 740, 6, 15)
    for scores in (short.scores(detector), long.scores(detector)):
        assert scores["coverage_hmean"] > 0.99
        assert scores["hmean"] > 0.9


@pytest.mark.parametrize(("size", "least_f"), [(13, 0.85), (10, 0.65)])
def test_small_print_on_a_4k_screen_is_found(detector, size, least_f):
    screen = Picture(3840, 2160).paragraph(40, 40, 600, 6, size).paragraph(3000, 1900, 600, 6, size)
    scores = screen.scores(detector)
    assert scores["coverage_hmean"] > 0.97
    assert scores["hmean"] > least_f


@pytest.mark.parametrize(
    ("word", "size", "margin", "name"),
    [
        ("SALE", 180, 50, "NotoSans-Bold.ttf"),
        ("Harbour", 100, 8, "NotoSans-Regular.ttf"),
        ("OPEN", 406, 150, "NotoSans-Bold.ttf"),
        ("Donaudampfschifffahrtsgesellschaft", 48, 150, "NotoSans-Regular.ttf"),
    ],
)
def test_a_large_or_long_word_gets_one_box(detector, word, size, margin, name):
    left, top, right, bottom = font(size, name).getbbox(word)
    picture = Picture(right - left + 2 * margin, bottom - top + 2 * margin, "white" if margin != 50 else "gold")
    assert_one_box_each(picture.write((margin - left, margin - top), word, font(size, name)).scores(detector))


@pytest.mark.parametrize(("degrees", "least_f"), [(0, 0.9), (44, 0.87), (90, 0.9), (180, 0.8), (270, 0.8)])
def test_the_words_of_a_turned_page_are_found(detector, degrees, least_f):
    """A page that is set level may come out upside down, where more of its words are joined."""
    scores = Picture(560, 380).paragraph(30, 30, 500, 10, 21).turned(degrees).scores(detector)
    assert scores["coverage_hmean"] > 0.97
    assert scores["hmean"] > least_f


def test_stacked_letters_are_a_word(detector):
    picture = Picture(300, 500)
    for row, letter in enumerate("HOTEL"):
        picture.pen.text((150, 120 + 58 * row), letter, "navy", font(56, "NotoSans-Bold.ttf"), "ms")
    picture.mark(128, 79, 172, 353)
    assert_one_box_each(picture.scores(detector))


def test_each_digit_of_a_grid_is_found(detector):
    picture, rng = Picture(580, 580), Random(0)
    for place in range(20, 561, 60):
        picture.pen.line((20, place, 560, place), "black", 3 if place % 180 == 20 else 1)
        picture.pen.line((place, 20, place, 560), "black", 3 if place % 180 == 20 else 1)
    for number, cell in enumerate(rng.sample(range(81), 27)):
        picture.write((50 + cell % 9 * 60, 50 + cell // 9 * 60), str(1 + number % 9), font(36), anchor="mm")
    scores = picture.scores(detector)
    assert (scores["coverage_recall"], scores["coverage_precision"], scores["detections"]) == (1, 1, 27)


def test_dot_matrix_words_are_found_whole(detector):
    picture, face = Picture(900, 420, (218, 212, 196)), ImageFont.load_default_imagefont()
    for top, pitch, line in ((30, 3, "EXP 12/2031 LOT 4471"), (130, 5, "BEST 08.2030"), (260, 8, "LOT 90352")):
        left = 40
        for word in line.split():
            mask = face.getmask(word)
            dots = np.argwhere(np.reshape(mask, mask.size[::-1]))[:, ::-1] * pitch + (left, top)
            for x, y in dots.tolist():
                picture.pen.ellipse((x, y, x + 0.75 * pitch, y + 0.75 * pitch), (40, 40, 40))
            picture.mark(*dots.min(axis=0), *(dots.max(axis=0) + pitch))
            left += (mask.size[0] + 6) * pitch
    assert_one_box_each(picture.scores(detector))


def seven_segments():
    picture = Picture(900, 500, (168, 181, 156))
    for left, top, height, number in (
        (60, 50, 100, "1284"),
        (520, 70, 70, "0735"),
        (60, 300, 60, "2961"),
        (480, 280, 100, "110"),
    ):
        width, half, stroke = 0.52 * height, height / 2, round(height / 10)
        for place, digit in enumerate(number):
            x = left + place * 0.72 * height
            bars = {"a": 0, "g": half, "d": height}
            posts = {"f": (0, 0), "b": (width, 0), "e": (0, half), "c": (width, half)}
            for segment in SEGMENTS[digit]:
                across, down = posts.get(segment) or (0, bars[segment])
                length = (0, half) if segment in posts else (width, 0)
                ends = np.linspace((x + across, top + down), np.add((x + across, top + down), length), 9)[[1, -2]]
                picture.pen.line(ends.ravel().tolist(), (25, 30, 25), stroke)
        start = left + (width if number[0] == "1" else 0) - stroke / 2
        picture.mark(start, top - stroke / 2, x + width + stroke / 2, top + height + stroke / 2)
    return picture


def test_seven_segment_numbers_get_a_box_each(detector):
    assert_one_box_each(seven_segments().scores(detector))


@known_miss("the first one of 110 is cut off")
def test_seven_segment_numbers_keep_their_leading_one(detector):
    picture = seven_segments()
    lefts = np.sort(detector(picture.image).quads[:, :, 0].min(axis=1))
    assert (lefts < np.sort(np.array(picture.quads)[:, 0, 0]) + 5).all()


@pytest.mark.parametrize("check", [assert_matched, pytest.param(assert_one_box_each, marks=known_miss("one is split"))])
def test_a_chinese_phrase_is_a_word(detector, check):
    picture = Picture(700, 400)
    for row, phrase in enumerate(
        ("明天下午可能会下雨", "图书馆", "我们在学校门口等你的朋友", "出口", "请不要在这里停车")
    ):
        picture.write((40, 30 + 66 * row), phrase, font(32, "NotoSansSC-Regular.ttf"))
    check(picture.scores(detector))


def test_the_words_round_a_seal_are_covered(detector):
    picture, face, angle = Picture(700, 700), font(54, "NotoSans-Bold.ttf"), -2.2
    picture.pen.ellipse((40, 40, 660, 660), outline="firebrick", width=6)
    for word in ("WESTERN", "RAILWAY", "PARCEL", "OFFICE"):
        ink = Image.new("L", (700, 700))
        for letter in word:
            step, tile = (face.getlength(letter) + 2) / 245, Image.new("L", (700, 700))
            ImageDraw.Draw(tile).text((350, 105), letter, 255, face, "ms")
            ink.paste(255, mask=tile.rotate(-math.degrees(angle + step / 2), Image.Resampling.BICUBIC))
            angle += step
        picture.image.paste("firebrick", mask=ink)
        picture.quads.append(cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(np.array(ink)))))
        angle += 0.1
    assert picture.write((350, 350), "PAID", face, "firebrick", "mm").scores(detector)["coverage_hmean"] == 1


@pytest.mark.parametrize("ink", ["white", "black"])
def test_a_word_on_transparency_is_found_in_any_ink(detector, ink):
    picture, file = Picture(480, 160, (0, 0, 0, 0), "RGBA").write((60, 40), "Harbour", font(60), ink), io.BytesIO()
    picture.image.save(file, "PNG")
    assert_one_box_each(picture.scores(detector, file.getvalue()))
