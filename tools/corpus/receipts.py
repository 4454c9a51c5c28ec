"""SROIE's receipts with word boxes, made from their line boxes and transcripts.

A line of n words is cut at its n - 1 widest gaps in the ink. Where those gaps do not stand out, or the pieces do not
fit the words' lengths, the line is flagged instead, and so is neither taught as text nor as background.
"""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from tfpipe.east.quads import as_quads
from tfpipe.sources.images import read_image
from tfpipe.sources.labels import read_labels
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic.picture import box_corners

_MARGIN = 0.12
"""Beside a word's ink, in line heights."""


def receipts(sroie: Path, held_out: list[Path]) -> Iterator[Sample]:
    """`sroie` holds img, box and key. A receipt of a held-out one's shop, day or total is left out with it."""
    held_keys = [_key(sroie, path.stem) for path in held_out]
    for sample in read_labels(sroie / "box", images=sroie / "img", skip_bad=True):
        key = _key(sroie, Path(sample.name).stem)
        if not any(len(key & held) >= 2 for held in held_keys):
            yield _in_words(sample)


def _key(sroie: Path, stem: str) -> set[tuple[str, str]]:
    fields = json.loads((sroie / "key" / f"{stem}.json").read_text())
    return {(name, fields.get(name, "")) for name in ("company", "date", "total")}


def _in_words(sample: Sample) -> Sample:
    grey = cv2.cvtColor(read_image(sample.image), cv2.COLOR_RGB2GRAY)
    boxes, ignore, texts = [], [], []
    for quad, flagged, text in zip(sample.quads, sample.ignore, sample.texts, strict=True):
        left, top, right, bottom = np.concatenate([quad.min(axis=0), quad.max(axis=0)]).clip(0).astype(int).tolist()
        spans = None if flagged else _word_spans(grey[top:bottom, left:right], text.split())
        for word, (start, end) in zip(text.split(), spans, strict=True) if spans else [(text, (0, right - left))]:
            boxes.append((left + start, top, left + end, bottom))
            ignore.append(not spans or not any(map(str.isalnum, word)))
            texts.append(word)
    return Sample(sample.name, sample.image, as_quads(box_corners(np.array(boxes))), np.array(ignore), tuple(texts))


def _word_spans(line: np.ndarray, words: list[str]) -> list[tuple[float, float]] | None:
    height, width = line.shape
    if height < 8 or width < 4 or not words:
        return None
    # The middle rows alone, since the neighbouring lines reach into the box.
    middle = line[height // 5 : -(height // 5)]
    inked = np.flatnonzero(cv2.threshold(middle, 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU)[1].any(axis=0))
    if len(inked) <= len(words):
        return None
    gaps = np.diff(inked)
    widest = np.argsort(-gaps)
    cuts, runner_up = np.sort(widest[: len(words) - 1]), gaps[widest[len(words) - 1]]
    if runner_up > 0.6 * height or (len(cuts) and gaps[cuts].min() < max(1.05 * runner_up, 0.15 * height)):
        return None
    ends = [(inked[first + 1], inked[last] + 1) for first, last in itertools.pairwise([-1, *cuts, len(inked) - 1])]
    lengths, letters = np.diff(ends)[:, 0], np.array([len(word) for word in words])
    if (np.abs(lengths / lengths.sum() * letters.sum() - letters) > 0.9 + 0.2 * letters).any():
        return None
    return [(start - _MARGIN * height, end + _MARGIN * height) for start, end in ends]
