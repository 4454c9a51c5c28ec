"""Weighted box fusion for test-time augmentation: the boxes from several passes over one image, combined."""

from collections.abc import Sequence

import numpy as np

from tfpipe.east.decode import without_repeats
from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import direction, first_corner
from tfpipe.east.types import Detections

_DOUBT_IF_ALONE = 0.2


def fuse_boxes(looks: Sequence[Detections]) -> Detections:
    """Each look is one pass's boxes. Those that agree are averaged, and one that some passes missed loses at most
    `_DOUBT_IF_ALONE` of its score, since text of a size may show at one scale only."""
    if len(looks) == 1:
        return looks[0]
    quads, scores = Detections.joined(looks)
    supporters, supported = same_boxes(quads, quads)
    support = np.bincount(supported, scores[supporters], minlength=len(quads))
    leaders = without_repeats(Detections(quads, scores), support.astype(np.float32)).quads
    sums = np.zeros_like(leaders)
    weights, votes = np.zeros(len(leaders), np.float32), np.zeros(len(leaders), np.float32)
    for leader, box in zip(*same_boxes(leaders, quads), strict=True):
        start = first_corner(quads[box], *direction(leaders[leader], 0))
        sums[leader] += scores[box] * np.roll(quads[box], -start, axis=0)
        weights[leader] += scores[box]
        votes[leader] += 1
    seen = weights > 0
    missed = np.maximum(1 - votes[seen] / len(looks), 0)
    combined = weights[seen] / votes[seen] * (1 - _DOUBT_IF_ALONE * missed)
    return Detections(sums[seen] / weights[seen, None, None], combined)
