"""Text of every size, each word at the scale that suits it.

The network finds text roughly over a wide range of sizes, and well over a narrow one. So the whole image is searched
only at every second level of an image pyramid. The levels between, and the enlarged ones, are run only around boxes
whose size asks for them. Non-maximum suppression across the levels then keeps each word from its best one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfpipe.east.decode import logit, sigmoid
from tfpipe.east.nms import overlapping_pairs, survivors
from tfpipe.east.quads import signed_areas, thicknesses
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import Detections, FloatArray, Image, Quads
from tfpipe.inference.deskew import Deskew
from tfpipe.inference.regions import Region, detailed_regions, regions_around
from tfpipe.sources.images import MAX_PIXELS

Look = Callable[[Image, float], Detections]
"""The network's boxes for an image at a scale, in that image's pixels."""

_SEARCH_STEP = 4
_CUT_PX = 3
_MOST_PIXELS_OVER_DOUBLE = 2e6
_MOST_PIXELS_AT_OWN_SIZE = 4e6
_MOST_COVERED = 0.4
_NOISE_OVERLAP = 2
"""Boxes that cover an image this many times over come from an untrained network, and earn no closer look."""

# These are logits, chosen on the validation sets.
_SURE_ENOUGH_TO_ASK = 1.0
"""How far above the cell threshold a box must score to be looked at again."""
_DOUBT_IF_SMALL, _DOUBT_IF_LARGE = 1.5, 0.7
"""For each halving or doubling by which a box's size at its level misses the range."""
_DOUBT_IF_ALONE, _TRUST_IF_CONFIRMED = 0.5, 0.7
"""For a box that no other level sees, and for one that others see whole."""


class Level(NamedTuple):
    scale: float
    regions: list[Region]
    boxes: Detections


class Pyramid(NamedTuple):
    look: Look
    sizing: Sizing
    cell_threshold: float

    def detect(self, image: Image) -> Detections:
        first = self._search(image)
        # One scale alone is for a model that knows only its own photos' view.
        if self.sizing.min_scale == self.sizing.max_scale:
            return first.boxes
        deskew = Deskew.of(self._sure(first), image)
        if deskew is None:
            return self.merged(self.levels(image, first))
        upright = deskew.upright(image)
        quads, scores = self.merged(self.levels(upright, self._search(upright)))
        return Detections(deskew.restored(quads), scores)

    def _search(self, image: Image) -> Level:
        scale = self.sizing.scale_for(*image.shape[:2])
        regions = detailed_regions(image, scale)
        # The smallest print leaves no trace at half size, and a large screen that is mostly blank can afford its own.
        if scale < 1 <= self.sizing.max_scale and _area(regions) <= _MOST_PIXELS_AT_OWN_SIZE:
            scale = 1
        return self._run(image, scale, regions)

    def levels(self, image: Image, first: Level) -> list[Level]:
        height, width = image.shape[:2]
        scale, levels = first.scale, {first.scale: first}
        while min(height, width) * scale > self.sizing.max_text_px and scale > self.sizing.min_scale:
            scale = max(scale / _SEARCH_STEP, self.sizing.min_scale)
            levels[scale] = self._run(image, scale, [Region(0, 0, width, height)])

        # Upwards, since an enlarged level may find text that is still too small.
        while (scale := 2 * scale) <= self.sizing.max_scale:
            if scale in levels:
                continue
            regions = regions_around(self._asking_for(scale, levels), image, scale)
            if regions and _area(regions) * scale**2 <= (_MOST_PIXELS_OVER_DOUBLE if scale > 2 else MAX_PIXELS):
                levels[scale] = self._run(image, scale, regions)
        return list(levels.values())

    def _asking_for(self, scale: float, levels: dict[float, Level]) -> Quads:
        """The boxes that are too small at the level below, or too large at the level above."""
        asking = [np.empty((0, 4, 2), np.float32)]
        if scale / 2 in levels:
            quads = self._sure(levels[scale / 2])
            asking.append(quads[thicknesses(quads) * scale / 2 < self.sizing.min_text_px])
        if scale * 2 in levels:
            quads = self._sure(levels[scale * 2])
            asking.append(quads[thicknesses(quads) * scale * 2 > self.sizing.max_text_px])
        return np.concatenate(asking)

    def _sure(self, level: Level) -> Quads:
        quads = level.boxes.quads[self._above_threshold(level.boxes.scores) > _SURE_ENOUGH_TO_ASK]
        return quads[:0] if signed_areas(quads).sum() > _NOISE_OVERLAP * _area(level.regions) else quads

    def _above_threshold(self, scores: FloatArray) -> FloatArray:
        return logit(scores) - logit(self.cell_threshold)

    def _run(self, image: Image, scale: float, regions: list[Region]) -> Level:
        """A box that a region's edge cuts is left to the other levels."""
        height, width = image.shape[:2]
        slack = _CUT_PX / scale
        parts = [Detections(np.empty((0, 4, 2), np.float32), np.empty(0, np.float32))]
        for left, top, right, bottom in regions:
            quads, scores = self.look(image[top:bottom, left:right], scale)
            quads = quads + np.array((left, top), np.float32)
            lows = [edge + slack if edge > 0 else -math.inf for edge in (left, top)]
            highs = [edge - slack if edge < end else math.inf for edge, end in ((right, width), (bottom, height))]
            is_whole = ((quads >= lows) & (quads <= highs)).all(axis=(1, 2)) & (signed_areas(quads) > 0)
            parts.append(Detections(quads[is_whole], scores[is_whole]))
        return Level(scale, regions, _joined(parts))

    def merged(self, levels: list[Level]) -> Detections:
        quads, scores = _joined([level.boxes for level in levels])
        scales = np.repeat([level.scale for level in levels], [len(level.boxes.scores) for level in levels])
        seen_px = np.maximum(thicknesses(quads) * scales, 1e-3)
        too_small = np.log2(self.sizing.min_text_px / seen_px).clip(0)
        too_large = np.log2(seen_px / self.sizing.max_text_px).clip(0)
        logits = logit(scores) - _DOUBT_IF_SMALL * too_small - _DOUBT_IF_LARGE * too_large
        order = np.argsort(-logits, kind="stable")
        quads, scores, scales, logits = quads[order], scores[order], scales[order], logits[order]

        pairs, shared = overlapping_pairs(quads)
        across_levels = scales[pairs[:, 0]] != scales[pairs[:, 1]]
        pairs, shared = pairs[across_levels], shared[across_levels]
        confirmed = _confirmed_shares(quads, sigmoid(self._above_threshold(scores)), pairs, shared)
        logits += confirmed * _TRUST_IF_CONFIRMED - (1 - confirmed) * _DOUBT_IF_ALONE
        # By the sum of the stronger boxes, so that several words together replace a box round them all.
        keep = survivors(len(quads), pairs, shared / signed_areas(quads)[pairs[:, 0]], _MOST_COVERED)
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


def _joined(parts: list[Detections]) -> Detections:
    return Detections(*map(np.concatenate, zip(*parts, strict=True)))
