"""The ICDAR 2015 protocol (Karatzas et al., 2015).

A detection with more than half of its area inside one ignored box is set aside. Then, in order, each real box takes
the first free detection whose IoU with it is above 0.5. Counts are summed over all images and divided once.

Coverage asks only whether the text was found, and so can compare a finder of words with a finder of lines.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from tfpipe.east.quads import clockwise
from tfpipe.east.types import Detections, Flags, FloatArray, Quads


class Matches(NamedTuple):
    found: Flags
    """For each box that is not ignored: whether a detection matched it."""
    correct: Flags
    """For each detection: whether it matched a box."""
    counted: Flags
    """For each detection: False where it was set aside."""

    def counts(self) -> dict[str, int]:
        return {"matched": int(self.found.sum()), "boxes": len(self.found), "detections": int(self.counted.sum())}


def match(quads: Quads, ignore: Flags, detected: Quads) -> Matches:
    """One image's labels against its detections."""
    counted = np.ones(len(detected), bool)
    _, touching, shared, _, areas = _overlaps(quads[ignore], detected)
    counted[touching[shared > areas / 2]] = False
    found, correct = np.zeros(np.count_nonzero(~ignore), bool), np.zeros(len(detected), bool)
    for box, detection in sorted(zip(*same_boxes(quads[~ignore], detected), strict=True)):
        if counted[detection] and not found[box] and not correct[detection]:
            found[box] = correct[detection] = True
    return Matches(found, correct, counted)


class Coverage(NamedTuple):
    on_text: Flags
    """For each detection: whether a quarter of its area lies in legible boxes."""
    counted: Flags
    """For each detection: False where it is not on text, but a quarter of it lies in ignored boxes."""
    found_at: FloatArray
    """For each legible box: the highest threshold at which detections on text cover half of it, or -1."""


def cover(quads: Quads, ignore: Flags, detections: Detections) -> Coverage:
    """One image's labels against its detections. Area that two boxes share counts once."""
    legible, ignored, detected = map(_polygons, (quads[~ignore], quads[ignore], detections.quads))
    on_text = _covered_at(detected, legible, np.ones(len(legible)), 0.25) > 0
    counted = on_text.copy()
    counted[~on_text] = _covered_at(detected[~on_text], ignored, np.ones(len(ignored)), 0.25) < 0
    return Coverage(on_text, counted, _covered_at(legible, detected[on_text], detections.scores[on_text], 0.5))


def _covered_at(shapes: NDArray, covers: NDArray, scores: NDArray, share: float) -> FloatArray:
    """For each shape, the highest threshold at which the `covers` that reach it hide `share` of the shape, or -1."""
    numbers, cover_numbers = shapely.STRtree(covers).query(shapes, "intersects")
    order = np.lexsort((-scores[cover_numbers], numbers))
    numbers, cover_numbers = numbers[order], cover_numbers[order]
    ranks = np.arange(len(numbers)) - np.searchsorted(numbers, numbers)
    areas, uncovered, reached = shapely.area(shapes), shapes.copy(), np.full(len(shapes), -1, np.float32)
    # All shapes at once lose their best cover, then their second best, and so on.
    for rank in range(ranks.max(initial=-1) + 1):
        turn = (ranks == rank) & (reached[numbers] < 0)
        own, other = numbers[turn], cover_numbers[turn]
        uncovered[own] = shapely.difference(uncovered[own], covers[other])
        is_enough = (shapely.area(uncovered[own]) <= (1 - share) * areas[own]) & (areas[own] > 0)
        reached[own[is_enough]] = scores[other[is_enough]]
    return reached


def _polygons(quads: Quads) -> NDArray:
    return shapely.make_valid(shapely.polygons(clockwise(quads).astype(float)))


def same_boxes(first: Quads, second: Quads) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs whose IoU is above 0.5, as numbers in `first` and in `second`."""
    ones, others, shared, one_areas, other_areas = _overlaps(first, second)
    same = shared > (one_areas + other_areas - shared) / 2
    return ones[same], others[same]


def scores_from_counts(counts: Mapping[str, float]) -> dict[str, float]:
    """Summed `Matches.counts` -> precision, recall and their harmonic mean, F."""
    matched, boxes, detections = counts["matched"], counts["boxes"], counts["detections"]
    return {
        "precision": matched / max(detections, 1),
        "recall": matched / max(boxes, 1),
        "hmean": 2 * matched / max(boxes + detections, 1),
    }


def _overlaps(first: Quads, second: Quads) -> tuple[NDArray, NDArray, NDArray, NDArray, NDArray]:
    """For each pair that may touch: the two numbers, the area shared, and the two areas."""
    ones, others = _polygons(first), _polygons(second)
    one_numbers, other_numbers = shapely.STRtree(others).query(ones)
    ones, others = ones[one_numbers], others[other_numbers]
    return one_numbers, other_numbers, *map(shapely.area, (shapely.intersection(ones, others), ones, others))
