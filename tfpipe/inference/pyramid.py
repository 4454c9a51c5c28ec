"""Text of every size, each word at the scale that suits it.

The network finds text roughly over a wide range of sizes, and well over a narrow one. So the whole image is searched
only at every second level of an image pyramid. The levels between, and the enlarged ones, are run only around boxes
whose size asks for them. Non-maximum suppression across the levels then keeps each word from its best one.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfpipe.east.decode import logit, sigmoid
from tfpipe.east.nms import overlapping_pairs
from tfpipe.east.quads import signed_areas, thicknesses
from tfpipe.east.scaling import Sizing
from tfpipe.east.types import Detections, Image, Quads
from tfpipe.inference.regions import Region, detailed_regions, regions_around
from tfpipe.sources.images import MAX_PIXELS

Look = Callable[[Image, float], Detections]
"""The network's boxes for an image at a scale, in that image's pixels."""

_SEARCH_STEP = 4
_DOUBT_IF_SMALL, _DOUBT_IF_LARGE = 1.0, 1.0
_DOUBT_IF_ALONE = _DOUBT_IF_COARSE = _DOUBT_IF_FINE = 0.0
_PIECE = 0.4
_PIECE_LEAD = 0.0
_MOST_COVERED = 0.4
_CUT_PX = 3
_MOST_PIXELS_OVER_DOUBLE = 2e6


class Level(NamedTuple):
    scale: float
    regions: list[Region]
    boxes: Detections


def detect_at_every_size(image: Image, look: Look, sizing: Sizing) -> Detections:
    return merge_levels(run_levels(image, look, sizing), sizing)


def run_levels(image: Image, look: Look, sizing: Sizing) -> list[Level]:
    height, width = image.shape[:2]
    scale = finest = sizing.scale_for(height, width)
    levels = {scale: _run(image, look, scale, detailed_regions(image, scale))}
    while min(height, width) * scale > sizing.max_text_px and scale > sizing.min_scale:
        scale = max(scale / _SEARCH_STEP, sizing.min_scale)
        levels[scale] = _run(image, look, scale, [Region(0, 0, width, height)])

    # Upwards, since an enlarged level may find text that is still too small.
    while (scale := 2 * scale) <= sizing.max_scale:
        if scale not in levels:
            sources = [levels[near] for near in (scale / 2, scale * 2) if near in levels]
            asking = [_asking_for(scale, level, sizing) for level in sources if scale < finest or level.scale < scale]
            regions = regions_around(np.concatenate([np.empty((0, 4, 2), np.float32), *asking]), image, scale)
            pixels = sum((right - left) * (bottom - top) for left, top, right, bottom in regions) * scale**2
            if regions and pixels <= (_MOST_PIXELS_OVER_DOUBLE if scale > 2 else MAX_PIXELS):
                levels[scale] = _run(image, look, scale, regions)
    return list(levels.values())


def _asking_for(scale: float, level: Level, sizing: Sizing) -> Quads:
    seen_px = thicknesses(level.boxes.quads) * level.scale
    return level.boxes.quads[seen_px < sizing.min_text_px if scale > level.scale else seen_px > sizing.max_text_px]


def _run(image: Image, look: Look, scale: float, regions: list[Region]) -> Level:
    """A box that a region's edge cuts is left to the other levels."""
    parts = [Detections(np.empty((0, 4, 2), np.float32), np.empty(0, np.float32))]
    for left, top, right, bottom in regions:
        quads, scores = look(image[top:bottom, left:right], scale)
        quads = quads + np.array((left, top), np.float32)
        slack = _CUT_PX / scale
        lows = [edge + slack if edge else -math.inf for edge in (left, top)]
        highs = [
            edge - slack if edge < end else math.inf for edge, end in ((right, image.shape[1]), (bottom, len(image)))
        ]
        is_whole = ((quads >= lows) & (quads <= highs)).all(axis=(1, 2))
        parts.append(Detections(quads[is_whole], scores[is_whole]))
    return Level(scale, regions, Detections(*map(np.concatenate, zip(*parts, strict=True))))


def merge_levels(levels: list[Level], sizing: Sizing) -> Detections:
    if len(levels) == 1:
        return levels[0].boxes
    quads, scores = map(np.concatenate, zip(*(level.boxes for level in levels), strict=True))
    scales = np.repeat([level.scale for level in levels], [len(level.boxes.scores) for level in levels])
    text_px = np.maximum(thicknesses(quads), 1e-3)
    too_small, too_large = np.log2(
        [sizing.min_text_px / (text_px * scales), text_px * scales / sizing.max_text_px]
    ).clip(0)
    logits = logit(scores) - _DOUBT_IF_SMALL * too_small - _DOUBT_IF_LARGE * too_large
    order = np.argsort(-logits, kind="stable")
    quads, logits, scales, text_px = quads[order], logits[order], scales[order], text_px[order]

    pairs, shared = overlapping_pairs(quads)
    areas = signed_areas(quads)
    across = scales[pairs[:, 0]] != scales[pairs[:, 1]]
    pairs, shared = pairs[across], shared[across]
    weaker, stronger = pairs.T
    covered = np.zeros(len(quads))
    for box, rival, share in zip(weaker.tolist(), stronger.tolist(), (shared / areas[weaker]).tolist(), strict=True):
        if covered[rival] <= _MOST_COVERED:
            covered[box] += share
    keep = covered <= _MOST_COVERED
    is_piece = keep[weaker] & (shared > 0.7 * areas[stronger]) & (text_px[stronger] > _PIECE * text_px[weaker])
    keep[stronger[is_piece & (logits[weaker] > logits[stronger] - _PIECE_LEAD)]] = False
    agree = shared > (areas[weaker] + areas[stronger] - shared) / 2
    alone = np.ones(len(quads), bool)
    alone[pairs[agree].ravel()] = False
    logits = (
        logits
        - _DOUBT_IF_ALONE * alone
        - _DOUBT_IF_COARSE * alone * (scales < 1)
        - _DOUBT_IF_FINE * alone * (scales > 1)
    )
    return Detections(quads[keep], sigmoid(logits[keep]))
