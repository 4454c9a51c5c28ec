import numpy as np
import pytest
import shapely

from tfpipe.east.metric import cover, match, scores_from_counts
from tfpipe.east.nms import overlap, overlap_scratch
from tfpipe.east.quads import clockwise
from tfpipe.east.types import Detections


def strips(*spans):
    return clockwise([[(left, 0), (right, 0), (right, 10), (left, 10)] for left, right in spans])


def counts(boxes, ignore, detections):
    return tuple(match(strips(*boxes), np.array(ignore, bool), strips(*detections)).counts().values())


def test_a_match_needs_more_than_half():
    assert counts([(0, 100)], [False], [(0, 51)]) == (1, 1, 1)
    assert counts([(0, 100)], [False], [(0, 50)]) == (0, 1, 1)


def test_a_box_takes_the_first_detection_and_a_second_is_false():
    matches = match(strips((0, 100)), np.zeros(1, bool), strips((0, 60), (0, 100)))
    assert matches.correct.tolist() == [True, False]


def test_a_detection_mostly_inside_one_ignored_box_is_set_aside():
    assert counts([(0, 100)], [True], [(80, 110)]) == (0, 0, 0)
    assert counts([(0, 40), (60, 100)], [True, True], [(0, 100)]) == (0, 0, 1)


def test_nothing_scores_zero_without_dividing_by_it():
    assert counts([], [], []) == (0, 0, 0)
    assert set(scores_from_counts({"matched": 0, "boxes": 0, "detections": 0}).values()) == {0}


def test_the_decoders_overlap_agrees_with_shapely():
    quads = clockwise(np.random.default_rng(0).uniform(0, 50, (400, 4, 2)))
    convex = [quad for quad in quads if shapely.Polygon(quad).equals(shapely.Polygon(quad).convex_hull)]
    for first, second in zip(convex, reversed(convex), strict=True):
        expected = shapely.Polygon(first).intersection(shapely.Polygon(second)).area
        assert overlap(first, second, overlap_scratch())[0] == pytest.approx(expected, abs=0.02)


def upright(*boxes):
    return np.float32([[(a, b), (c, b), (c, d), (a, d)] for a, b, c, d in boxes]).reshape(-1, 4, 2)


def test_coverage_credits_words_on_a_line_and_counts_shared_area_once():
    lines = upright((0, 0, 100, 10), (0, 20, 100, 30), (0, 40, 100, 50))
    words = [(0, 0, 30, 10), (40, 0, 70, 10), (0, 20, 30, 30), (1, 20, 31, 30), (0, 42, 50, 52), (95, 0, 195, 10)]
    found = Detections(upright(*words), np.float32([0.9, 0.6, 0.9, 0.9, 0.9, 0.9]))

    coverage = cover(lines, np.array([False, False, True]), found)

    assert coverage.on_text.tolist() == [True, True, True, True, False, False]
    assert coverage.counted.tolist() == [True, True, True, True, False, True]
    assert coverage.found_at.tolist() == pytest.approx([0.6, -1])
