"""Text of every size, each word at the scale that suits it.

The network finds text roughly over a wide range of sizes, and well over a narrow one. So the whole image is searched
only at every second level of an image pyramid. The levels between, and the enlarged ones, are run only around boxes
whose size asks for them. Non-maximum suppression across the levels then keeps each word from its best one.

A page's text is nearly all of one size. A sample gives the scale that suits it, and the page is searched there once.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpipe.east.decode import logit, sigmoid
from tfpipe.east.nms import overlapping_pairs, survivors
from tfpipe.east.quads import signed_areas, thicknesses
from tfpipe.east.scaling import DOUBT_IF_LARGE, DOUBT_IF_SMALL, Sizing
from tfpipe.east.types import Detections, FloatArray, Image, Quads
from tfpipe.inference.deskew import Deskew
from tfpipe.inference.regions import Region, detailed_regions, regions_around, sample_of_page
from tfpipe.sources.images import MAX_PIXELS

Look = Callable[[Image, float], Detections]
"""The network's boxes for an image at a scale, in that image's pixels."""

_SEARCH_STEP = 4
_CUT_PX = 3
_MOST_PIXELS_OVER_DOUBLE = 2e6
_LEAST_SAMPLED_WORDS = 8
_FINE_PRINT = 0.6
"""On a page, only words under this share of `min_text_px` are enlarged."""
_SMALL_IMAGE_PIXELS, _SMALL_IMAGE_GAIN = 4e5, 1.5
"""A small image can afford to have its text seen larger, which gives tighter boxes."""
_NO_QUADS = np.empty((0, 4, 2), np.float32)
_MOST_COVERED = 0.4
_SAME_CENTRE = 0.2
_NOISE_OVERLAP = 2
"""Boxes that cover an image this many times over come from an untrained network, and earn no closer look."""

# These are logits, chosen on the validation sets.
_SURE_ENOUGH_TO_ASK = 1.0
"""How far above the cell threshold a box must score to be looked at again."""
_DOUBT_IF_ALONE, _TRUST_IF_CONFIRMED = 0.5, 0.7
"""For a box that no other level sees, and for one that others see whole."""


class _Level(NamedTuple):
    boxes: Detections
    sure: Quads
    """The boxes that are worth another look."""


class _Start(NamedTuple):
    """Where the search of one image begins."""

    scale: float
    level: _Level
    fits_print: bool
    """Whether the scale was chosen for a page's print, which then needs no second look."""


class Pyramid(NamedTuple):
    look: Look
    sizing: Sizing
    cell_threshold: float

    def detect(self, image: Image) -> Detections:
        start = self._start(image)
        # One scale alone is for a model that knows only its own photos' view.
        if self.sizing.min_scale == self.sizing.max_scale:
            return start.level.boxes
        deskew = Deskew.of(start.level.sure, image)
        if deskew is None:
            return self._search(image, start)
        upright = deskew.upright(image)
        quads, scores = self._search(upright, self._start(upright))
        return Detections(deskew.restored(quads), scores)

    def _start(self, image: Image) -> _Start:
        usual = self.sizing.scale_for(*image.shape[:2])
        regions = detailed_regions(image, usual)
        print_px = self._print_px(image) if usual < self.sizing.max_scale else None
        scale = self.sizing.first_scale(usual, _area(regions), print_px)
        return _Start(scale, self._run(image, scale, regions), print_px is not None)

    def _print_px(self, image: Image) -> float | None:
        """The usual thickness of a page's words, from a sample of it. None for any other kind of image."""
        sample = sample_of_page(image)
        words = self._run(image, 1, [sample]).sure if sample else _NO_QUADS
        return float(np.median(thicknesses(words))) if len(words) >= _LEAST_SAMPLED_WORDS else None

    def _search(self, image: Image, start: _Start) -> Detections:
        height, width = image.shape[:2]
        scale, levels = start.scale, {start.scale: start.level}
        while min(height, width) * scale > self.sizing.max_text_px and scale > self.sizing.min_scale:
            scale = max(scale / _SEARCH_STEP, self.sizing.min_scale)
            levels[scale] = self._run(image, scale, [Region(0, 0, width, height)])

        least_px, most_px = self._best_sizes(image, start)
        # Upwards, since an enlarged level may find text that is still too small.
        while (scale := 2 * scale) <= self.sizing.max_scale:
            if scale in levels:
                continue
            # Reduced levels cost little, so they also give a second opinion on boxes that are the right size.
            under_px, over_px = (
                (most_px, least_px) if scale < start.scale and not start.fits_print else (least_px, most_px)
            )
            below, above = (levels[own].sure if own in levels else _NO_QUADS for own in (scale / 2, scale * 2))
            if start.fits_print and scale < start.scale:
                # A coarse level sees a page's lines as small text, and the first look has read those already.
                below = below[thicknesses(below) * start.scale > most_px]
            asking = below[thicknesses(below) * scale / 2 < under_px], above[thicknesses(above) * scale * 2 > over_px]
            regions = regions_around(np.concatenate(asking), image, scale)
            if regions and _area(regions) * scale**2 <= (_MOST_PIXELS_OVER_DOUBLE if scale > 2 else MAX_PIXELS):
                levels[scale] = self._run(image, scale, regions)
        return self._merged(levels, start, least_px, most_px)

    def _best_sizes(self, image: Image, start: _Start) -> tuple[float, float]:
        """The thicknesses between which a box needs no other scale."""
        least_px, most_px = self.sizing.min_text_px, self.sizing.max_text_px
        if start.fits_print:
            return _FINE_PRINT * least_px, most_px
        if image.shape[0] * image.shape[1] <= _SMALL_IMAGE_PIXELS:
            return _SMALL_IMAGE_GAIN * least_px, _SMALL_IMAGE_GAIN * most_px
        return least_px, most_px

    def _above_threshold(self, scores: FloatArray) -> FloatArray:
        return logit(scores) - logit(self.cell_threshold)

    def _run(self, image: Image, scale: float, regions: list[Region]) -> _Level:
        """A box that a region's edge cuts is left to the other levels."""
        height, width = image.shape[:2]
        slack = _CUT_PX / scale
        parts = []
        for left, top, right, bottom in regions:
            quads, scores = self.look(image[top:bottom, left:right], scale)
            quads = quads + np.array((left, top), np.float32)
            lows = [edge + slack if edge > 0 else -math.inf for edge in (left, top)]
            highs = [edge - slack if edge < end else math.inf for edge, end in ((right, width), (bottom, height))]
            is_whole = ((quads >= lows) & (quads <= highs)).all(axis=(1, 2)) & (signed_areas(quads) > 0)
            parts.append(Detections(quads[is_whole], scores[is_whole]))
        boxes = Detections.joined(parts)
        sure = boxes.quads[self._above_threshold(boxes.scores) > _SURE_ENOUGH_TO_ASK]
        return _Level(boxes, sure[:0] if signed_areas(sure).sum() > _NOISE_OVERLAP * _area(regions) else sure)

    def _merged(self, levels: dict[float, _Level], start: _Start, least_px: float, most_px: float) -> Detections:
        quads, scores = Detections.joined(level.boxes for level in levels.values())
        scales = np.repeat(list(levels), [len(level.boxes.scores) for level in levels.values()])
        text_px = thicknesses(quads)
        seen_px = np.maximum(text_px * scales, 1e-3)
        too_small, too_large = np.log2(least_px / seen_px).clip(0), np.log2(seen_px / most_px).clip(0)
        logits = logit(scores) - DOUBT_IF_SMALL * too_small - DOUBT_IF_LARGE * too_large
        order = np.argsort(-logits, kind="stable")
        quads, scores, scales, logits, text_px = (each[order] for each in (quads, scores, scales, logits, text_px))

        pairs, shared = overlapping_pairs(quads)
        across_levels = scales[pairs[:, 0]] != scales[pairs[:, 1]]
        pairs, shared = pairs[across_levels], shared[across_levels]
        confirmed = _confirmed_shares(quads, sigmoid(self._above_threshold(scores)), pairs, shared)
        confirmed[start.fits_print & (scales == start.scale)] = 1
        logits += confirmed * _TRUST_IF_CONFIRMED - (1 - confirmed) * _DOUBT_IF_ALONE
        # By the sum of the stronger boxes, so that several words together replace a box round them all.
        covered = shared / signed_areas(quads)[pairs[:, 0]]
        # A coarse level boxes a lone digit so loosely that the tight box in its middle covers little of it.
        apart = np.linalg.norm(np.subtract(*quads.mean(axis=1)[pairs.T]), axis=1)
        covered[apart < _SAME_CENTRE * text_px[pairs[:, 0]]] *= 2
        keep = survivors(len(quads), pairs, covered, _MOST_COVERED)
        return Detections(quads[keep], sigmoid(logits[keep]))


def _confirmed_shares(quads: Quads, weights: FloatArray, pairs: NDArray, shared: NDArray) -> NDArray[np.float64]:
    """How much of each quad lies in others of a like thickness, by their weights. Text shows at more than one scale,
    and a pattern that passes for text seldom does."""
    weaker, stronger = pairs.T
    text_px = thicknesses(quads)
    alike = shared * (
        np.maximum(text_px[weaker], text_px[stronger]) < 2 * np.minimum(text_px[weaker], text_px[stronger])
    )
    areas = np.bincount(pairs.ravel(), (alike[:, None] * weights[pairs[:, ::-1]]).ravel(), len(quads))
    return np.minimum(areas / signed_areas(quads), 1)


def _area(regions: list[Region]) -> int:
    return sum((right - left) * (bottom - top) for left, top, right, bottom in regions)
