"""The ICDAR 2015 protocol (Karatzas et al., 2015).

A detection with more than half of its area inside one ignored box is set aside. Then, in order, each real box takes
the first free detection whose IoU with it is above 0.5. Counts are summed over all images and divided once.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from tfpipe.east.quads import clockwise
from tfpipe.east.types import Flags, Quads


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
    boxes, detections = _polygons(quads), _polygons(detected)
    box_numbers, detection_numbers = shapely.STRtree(detections).query(boxes)
    shared = shapely.area(shapely.intersection(boxes[box_numbers], detections[detection_numbers]))
    box_areas, detection_areas = shapely.area(boxes)[box_numbers], shapely.area(detections)[detection_numbers]

    counted = np.ones(len(detections), bool)
    counted[detection_numbers[ignore[box_numbers] & (shared > detection_areas / 2)]] = False
    close = (shared > (box_areas + detection_areas - shared) / 2) & ~ignore[box_numbers] & counted[detection_numbers]
    found, correct = np.zeros(len(boxes), bool), np.zeros(len(detections), bool)
    for box, detection in sorted(zip(box_numbers[close], detection_numbers[close], strict=True)):
        if not found[box] and not correct[detection]:
            found[box] = correct[detection] = True
    return Matches(found[~ignore], correct, counted)


def scores_from_counts(counts: Mapping[str, float]) -> dict[str, float]:
    """Summed `Matches.counts` -> precision, recall and their harmonic mean, F."""
    matched, boxes, detections = counts["matched"], counts["boxes"], counts["detections"]
    return {
        "precision": matched / max(detections, 1),
        "recall": matched / max(boxes, 1),
        "hmean": 2 * matched / max(boxes + detections, 1),
    }


def _polygons(quads: Quads) -> NDArray:
    return shapely.make_valid(shapely.polygons(clockwise(quads).astype(np.float64)))
