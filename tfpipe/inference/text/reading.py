"""Images to text: the detector's boxes, read by a recogniser.

A line is read as one strip, since a recogniser reads a word better among its neighbours. CTC tells where each letter
stands, so the letters are then dealt out to the word boxes, whose gaps give the spaces.
"""

import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import shapely

from tfpipe._common.files import PathLike
from tfpipe._common.parallel import map_in_order
from tfpipe.east.quads import clockwise, enclosing_quad, thicknesses, upright_bounds
from tfpipe.east.types import Flags, FloatArray, Image, Quads
from tfpipe.errors import InputError
from tfpipe.inference.detector import Detector, map_images
from tfpipe.inference.text.crops import axes, facing, sides, straightened, with_margins
from tfpipe.inference.text.layout import Layout
from tfpipe.inference.text.recognizer import Letters, Recognizer
from tfpipe.sources.images import ImageLike, as_image

# Lengths are in heights of the text. They were chosen on a fifth of the forms, and on training photos.
_END_MARGIN, _WIDE_END_MARGIN, _SIDE_MARGIN = 0.7, 2.5, 0.15
"""A box often stops short of a word's first letter or its full stop."""
_BOX_RIM = 0.2
"""A letter this near to the end of a box is neither surely inside it nor surely outside."""
_SQUEEZE = 0.85
"""Narrower strips take less time, and are read as well."""
_LONGEST_STRIP, _THICKEST_STRIP = 40, 1.6
_LEAST_SPACE, _LEAST_SPACE_IN_CJK, _SPACE_SLACK = 0.15, 0.8, 0.5
_WIDEST_UNDERSCORE = 0.8
_LEAST_SPACE_PROBABILITY = 0.03
_WIDTH_MULTIPLE_PX = 8

# A reading's evidence is the sum of what its letters' confidences have above that of a guess.
_GUESS, _DOUBTFUL, _SURE = 0.7, 0.9, 0.97
_EVIDENCE_TO_TURN = 0.4
_STRIPS_THAT_VOTE = 4

_RIGHTWARDS = re.compile(r"[A-Za-z\d]+(?:[.,:/-][A-Za-z\d]+|(?<=[A-Za-z]) [A-Za-z]+)*")


class Texts(NamedTuple):
    """Boxes in reading order, and what they say."""

    quads: Quads
    scores: FloatArray
    texts: list[str]
    """Empty where nothing could be read."""
    confidences: FloatArray
    """The mean probability of a text's letters."""
    angles: FloatArray
    """The direction of each text, in radians counter-clockwise on screen."""


class Reading(NamedTuple):
    text: str
    """The page, with a newline after each row, and a tab between the lines that share a row."""
    words: Texts
    lines: Texts
    line_words: list[list[int]]
    """For each line, the numbers of its words."""


class TextReader:
    """`TextReader(model)(image)` gives the image's `.text`, and its `.words` and `.lines` with their boxes.

    `model` is a CTC recogniser of the PP-OCR kind: an ONNX file, its folder, or a Hugging Face repository. A line
    whose confidence is under `min_confidence` gets no text. Threads may share one reader, and it can be pickled.
    """

    def __init__(self, model: PathLike, detector: Detector | None = None, *, min_confidence: float = _GUESS) -> None:
        if not 0 <= min_confidence <= 1:
            raise InputError(f"min_confidence is {min_confidence}; it must be from 0 to 1.")
        self._recognizer, self._min_confidence = Recognizer(model), min_confidence
        self.detector = detector or Detector()

    def __call__(self, image: ImageLike) -> Reading:
        pixels = as_image(image)
        return self.read(pixels, self.detector.layout(pixels))

    def map(self, images: Iterable[ImageLike]) -> Iterator[Reading]:
        """Each image's reading, in order. Only a few images are taken ahead, so there may be any number of them."""
        return map_images(self, images, self.detector)

    def read(self, image: ImageLike, layout: Layout) -> Reading:
        """Reads boxes that have been found already."""
        page = _Page(as_image(image), layout, self._recognizer, self.detector.threads)
        if page.is_upside_down():
            page = _Page(page.image, layout.turned(), self._recognizer, self.detector.threads)
        return _assembled(page.layout, page.read(self._min_confidence), self.detector.upright)


class _Strip(NamedTuple):
    """Neighbouring words of a line, and the direction in which to read them."""

    line: int
    words: tuple[int, ...]
    angle: float
    end_margin: float = _END_MARGIN


class _Attempt(NamedTuple):
    strip: _Strip
    quad: FloatArray
    """With its margins, and starting at the top left of the text."""
    read: Letters

    @property
    def confidence(self) -> float:
        return _mean(self.read.confidences[self.read.letters != " "])

    @property
    def evidence(self) -> float:
        return max(float((self.read.confidences[self.read.letters != " "] - _GUESS).sum()), 0.0)


class _Word(NamedTuple):
    boxes: list[int]
    """Several where the detector gave one word in overlapping pieces."""
    letters: str
    """From left to right."""
    is_spaced: bool
    """Whether a space follows."""
    confidences: FloatArray
    angle: float


class _Page:
    """The reading of one image, with its layout taken to be the right way up."""

    def __init__(self, image: Image, layout: Layout, recognizer: Recognizer, threads: int | None) -> None:
        self.image, self.layout, self._recognizer, self._threads = image, layout, recognizer, threads
        self._quads = layout.words.quads
        self._boxes = shapely.STRtree(shapely.polygons(self._quads))
        self._longest = recognizer.width / recognizer.height if recognizer.width else _LONGEST_STRIP
        self._strips = [
            strip
            for line, words in enumerate(layout.line_words)
            for strip in self._split(_Strip(line, tuple(words), float(layout.angles[line])))
        ]
        self._attempts: dict[_Strip, _Attempt] = {}

    def is_upside_down(self) -> bool:
        """Boxes cannot tell, so the longest lines are read both ways."""

        def gain(strip: _Strip) -> float:
            first = self._attempt(strip)
            return (self._attempt(_turned(strip, 2)).evidence if first.confidence < _SURE else 0) - first.evidence

        along = [strip for strip in self._strips if self._is_along(strip)]
        voters = sorted(along, key=lambda strip: np.divide(*sides(self._outline(strip))))[-_STRIPS_THAT_VOTE:]
        return sum(map_in_order(gain, voters, self._threads)) > _EVIDENCE_TO_TURN

    def read(self, min_confidence: float) -> list[list[_Word]]:
        """Each line's words."""
        lines = []
        attempts = map_in_order(self._whole_attempt, self._strips, self._threads)
        for line, group in itertools.groupby(attempts, lambda attempt: attempt.strip.line):
            own = list(group)
            if sum(math.cos(attempt.strip.angle - self.layout.angles[line]) for attempt in own) < 0:
                own.reverse()
            lines.append([word for attempt in own for word in self._words(attempt, min_confidence)])
        return lines

    def _split(self, strip: _Strip) -> list[_Strip]:
        """A line that bends, or is very long, is read in parts."""
        quads = self._quads[list(strip.words)]
        length, height = sides(self._outline(strip))
        if len(quads) == 1 or (height < _THICKEST_STRIP * thicknesses(quads).max() and length < self._longest * height):
            return [strip]
        centres, middle = quads.mean(axis=1) @ (1, -1j), len(quads) // 2
        first = _Strip(strip.line, strip.words[:middle], float(np.angle(centres[middle] - centres[0])))
        second = _Strip(strip.line, strip.words[middle:], float(np.angle(centres[-1] - centres[middle - 1])))
        return self._split(first) + self._split(second)

    def _outline(self, strip: _Strip) -> FloatArray:
        return facing(enclosing_quad(self._quads[list(strip.words)]), strip.angle)

    def _is_along(self, strip: _Strip) -> bool:
        return math.cos(2 * (strip.angle - self.layout.page_angle)) > 0

    def _whole_attempt(self, strip: _Strip) -> _Attempt:
        """Where a letter stands beyond the last box, the word may go on, so the strip is read again with more room."""
        attempt = self._best_attempt(strip)
        length, height = sides(self._outline(attempt.strip))
        places = attempt.read.places[[letter.isalnum() for letter in attempt.read.letters]]
        overhang = abs(places - 0.5).max(initial=0) * sides(attempt.quad)[0] - length / 2
        if overhang < _BOX_RIM * height or attempt.confidence < _DOUBTFUL:
            return attempt
        longer = self._attempt(attempt.strip._replace(end_margin=_WIDE_END_MARGIN))
        return longer if longer.evidence > attempt.evidence else attempt

    def _best_attempt(self, strip: _Strip) -> _Attempt:
        """A doubtful strip is read turned as well. One that runs across the page may as well run either way."""
        first, is_along = self._attempt(strip), self._is_along(strip)
        if first.confidence >= (_DOUBTFUL if is_along else _SURE):
            return first
        length, height = sides(self._outline(strip))
        quarters = (1, 2, 3) if len(strip.words) == 1 and height > length else (2,)
        other = max((self._attempt(_turned(strip, turn)) for turn in quarters), key=lambda attempt: attempt.evidence)
        return other if other.evidence > first.evidence + is_along * _EVIDENCE_TO_TURN else first

    def _attempt(self, strip: _Strip) -> _Attempt:
        if strip not in self._attempts:
            quad, height = with_margins(self._outline(strip), strip.end_margin, _SIDE_MARGIN), self._recognizer.height
            proportion = min(np.divide(*sides(quad)) * _SQUEEZE, 2 * self._longest)
            width = _WIDTH_MULTIPLE_PX * math.ceil(proportion * height / _WIDTH_MULTIPLE_PX)
            pixels = straightened(self.image, quad, min(width, self._recognizer.width or width), height)
            self._attempts[strip] = _Attempt(strip, quad, self._recognizer(pixels))
        return self._attempts[strip]

    def _words(self, attempt: _Attempt, min_confidence: float) -> list[_Word]:
        strip, quad, read = attempt
        along, (length, height) = axes(quad)[0], sides(quad)
        start, height = (quad[0] + quad[3]) / 2, height / (1 + 2 * _SIDE_MARGIN)
        # From here on, places are in heights of the text.
        corners = (self._quads[list(strip.words)] - start) @ along / (length * height)
        order = np.argsort(corners.mean(axis=1), kind="stable")
        boxes, spans = np.take(strip.words, order), np.sort(corners[order])[:, [0, -1]]
        places = read.places * length / height
        is_boxed = (abs(places[:, None] - spans.mean(axis=1)) < np.ptp(spans, axis=1) / 2 - _BOX_RIM).any(axis=1)
        # Outside the boxes, a loose underscore is a form's rule, and a letter in another box is that box's to read.
        kept = is_boxed.copy()
        points = start + read.places[~is_boxed, None] * along
        is_rule = (read.letters == "_") & ~_joins_a_name(read.letters)
        kept[~is_boxed] = ~is_rule[~is_boxed] & ~self._are_others(points, strip, height)
        read = Letters(read.letters[kept], places[kept], read.confidences[kept], read.spaces)
        angle = math.atan2(-along[1], along[0])
        if attempt.confidence < min_confidence:
            return [_Word([box], "", True, np.empty(0, np.float32), angle) for box in boxes.tolist()]
        return list(_dealt(read, length / height, boxes.tolist(), spans, angle))

    def _are_others(self, points: FloatArray, strip: _Strip, height: float) -> Flags:
        """[n]: whether each point lies in the box of a word that is not the strip's, and that spans no more rows."""
        inside, words = self._boxes.query(shapely.points(points), "within")
        heights = np.array([sides(facing(self._quads[word], strip.angle))[1] for word in words])
        is_other = ~np.isin(words, strip.words) & (heights < _THICKEST_STRIP * height)
        return np.isin(np.arange(len(points)), inside[is_other])


def _turned(strip: _Strip, quarters: int) -> _Strip:
    return strip._replace(angle=strip.angle + quarters * math.pi / 2)


def _joins_a_name(letters: np.ndarray) -> Flags:
    """[n]: whether each is an underscore as in `max_size`, where the detector often sees two words."""
    is_alphanumeric = np.array([False, *(letter.isalnum() for letter in letters), False])
    return (letters == "_") & is_alphanumeric[:-2] & is_alphanumeric[2:]


def _dealt(read: Letters, length: float, boxes: list[int], spans: FloatArray, angle: float) -> Iterator[_Word]:
    """The letters of a strip among its boxes, whose [n, 2] `spans` run from left to right.

    Two boxes are parted where the recogniser finds a space likeliest, or else in the middle of their gap. Boxes that
    touch, with no trace of a space, are one word.
    """
    steps, centres = (np.arange(len(read.spaces)) + 0.5) * length / len(read.spaces), spans.mean(axis=1)
    is_wide = [unicodedata.east_asian_width(letter[:1] or " ") in "WF" for letter in read.letters]
    joins, first_box, first_letter = _joins_a_name(read.letters), 0, 0
    for box in range(1, len(boxes) + 1):
        if box == len(boxes):
            stop, is_spaced = len(read.letters), not any(is_wide[-1:])
        else:
            ends = spans[first_box:box, 1].max(), spans[box, 0]
            low, high = max(min(ends) - _SPACE_SLACK, centres[box - 1]), min(max(ends) + _SPACE_SLACK, centres[box])
            spaces = read.spaces * ((steps >= low) & (steps <= high))
            has_space, gap = spaces.max() > _LEAST_SPACE_PROBABILITY, ends[1] - ends[0]
            cut = steps[spaces.argmax()] if has_space else sum(ends) / 2
            stop = max(int(np.searchsorted(read.places, cut)), first_letter)
            if gap < _WIDEST_UNDERSCORE and joins[max(stop - 1, 0) : stop + 1].any():
                continue
            # Chinese and Japanese are written without spaces, wherever the boxes part.
            if stop and all(is_wide[stop - 1 : stop + 1]):
                is_spaced = gap > _LEAST_SPACE_IN_CJK
            elif not (is_spaced := bool(has_space or gap > _LEAST_SPACE)):
                continue
        letters, confidences = read.letters[first_letter:stop], read.confidences[first_letter:stop]
        text = " ".join("".join(letters).split())
        yield _Word(boxes[first_box:box], text, bool(is_spaced), confidences[letters != " "], angle)
        first_box, first_letter = box, stop


def _assembled(layout: Layout, read: list[list[_Word]], upright: bool) -> Reading:
    line_texts = []
    for line in read:
        seen = "".join(word.letters + " " * word.is_spaced for word in line if word.letters).strip()
        line_texts.append(_as_written(seen))
        if _runs_leftwards(seen):
            line.reverse()
    words = [word for line in read for word in line]
    quads = clockwise([enclosing_quad(layout.words.quads[word.boxes]) for word in words])
    rows = itertools.groupby(zip(layout.rows.tolist(), line_texts, strict=True), lambda pair: pair[0])
    row_texts = ("\t".join(text for _, text in row if text) for _, row in rows)
    numbers = itertools.count()
    return Reading(
        "".join(f"{row}\n" for row in row_texts if row),
        Texts(
            upright_bounds(quads) if upright else quads,
            np.array([layout.words.scores[word.boxes].max() for word in words], np.float32),
            [_as_written(word.letters) for word in words],
            np.array([_mean(word.confidences) for word in words], np.float32),
            np.array([word.angle for word in words], np.float32),
        ),
        Texts(
            upright_bounds(layout.lines.quads) if upright else layout.lines.quads,
            layout.lines.scores,
            line_texts,
            np.array([_mean(np.concatenate([word.confidences for word in line])) for line in read], np.float32),
            np.array([line[len(line) // 2].angle for line in read], np.float32),
        ),
        [[next(numbers) for _ in line] for line in read],
    )


def _mean(confidences: FloatArray) -> float:
    return float(confidences.mean()) if len(confidences) else 0.0


def _runs_leftwards(seen: str) -> bool:
    kinds = [unicodedata.bidirectional(letter) for letter in seen]
    return kinds.count("R") + kinds.count("AL") > kinds.count("L")


def _as_written(seen: str) -> str:
    """CTC gives letters from left to right. Arabic and Hebrew start at the right, but not their numbers and Latin."""
    return _RIGHTWARDS.sub(lambda run: run[0][::-1], seen[::-1]) if _runs_leftwards(seen) else seen
