import itertools
import math

import cv2
import numpy as np
import pytest
import shapely

import tfpipe
from tfpipe.east.decode import logit, sigmoid
from tfpipe.east.nms import overlapping_pairs
from tfpipe.east.quads import clockwise, enclosing_quad, fit_rectangles, signed_areas

GEOMETRIES = ["RBOX", "QUAD"]


def box(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def turned_box(centre, size, degrees):
    return cv2.boxPoints((centre, size, -degrees))


def iou(first, second):
    first, second = shapely.Polygon(first), shapely.Polygon(second)
    return first.intersection(second).area / first.union(second).area


def round_trip(quads, size, geometry="RBOX"):
    maps = tfpipe.make_maps(quads, None, size, geometry)
    return tfpipe.decode_maps(maps.score, maps.geometry).quads


def assert_same_boxes(found, expected, least_iou=0.95):
    assert len(found) == len(expected)
    for quad in expected:
        assert max(iou(quad, other) for other in found) >= least_iou


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("corners", [box(10, 10, 110, 40), [(10, 10), (110, 10), (110, 44), (12, 40)]])
def test_every_order_of_the_corners_gives_the_same_maps(corners, geometry):
    expected = tfpipe.make_maps([corners], [False], (64, 128), geometry)
    assert expected.score.any()
    for order in itertools.permutations(corners):
        for found, wanted in zip(tfpipe.make_maps([order], [False], (64, 128), geometry), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_a_cell_holds_its_distances_to_the_top_right_bottom_and_left():
    maps = tfpipe.make_maps([box(10, 10, 110, 40)], [False], (64, 128))
    assert maps.geometry[6, 10].tolist() == [14, 70, 16, 30, 0]
    assert (maps.score.shape, maps.mask.min()) == ((16, 32), 1)
    assert not maps.geometry[maps.score == 0].any()


def test_text_that_rises_to_the_right_has_a_positive_angle():
    rising = clockwise([[(0, 50), (100, 0), (110, 20), (10, 70)]])
    assert fit_rectangles(rising)[0, 4] == pytest.approx(math.atan(0.5))
    assert signed_areas(rising)[0] == pytest.approx(2500)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_a_box_at_every_angle_comes_back(geometry):
    for degrees in range(181):
        quad = turned_box((81, 79), (80, 20), degrees)
        assert -math.pi / 4 - 1e-6 <= fit_rectangles(clockwise([quad]))[0, 4] < math.pi / 4
        assert_same_boxes(round_trip([quad], (160, 160), geometry), [quad])


@pytest.mark.parametrize(
    "quads",
    [
        [box(20, 100, 1220, 130)],
        [box(20, 20, 100, 40), box(104, 20, 200, 40)],
        [box(20, 20, 300, 40), box(20, 40, 300, 60)],
        [box(20, 22, 300, 30), box(20, 30, 300, 38)],
        [box(20, 21, 1220, 27)],
    ],
    ids=["long line", "words 4 px apart", "lines that touch", "thin lines that touch", "line between two rows"],
)
def test_boxes_come_back_whole_and_apart(quads):
    assert_same_boxes(round_trip(quads, (160, 1280)), quads)


def test_each_of_two_thousand_words_has_geometry():
    words = [box(x, y, x + 30, y + 12) for x in range(4, 1604, 40) for y in range(4, 1004, 20)]
    found = round_trip(words, (1010, 1610))
    assert len(words) == 2000
    assert sorted(found.round().tolist()) == sorted(np.array(words, float).tolist())


def test_a_line_is_whole_though_no_cell_sees_its_far_end_and_its_score_dips():
    maps = tfpipe.make_maps([box(20, 100, 1220, 130)], None, (160, 1280))
    short_sighted = np.minimum(maps.geometry, 120)
    dipping = maps.score * (0.8 + 0.15 * np.cos(np.arange(320) / 4))
    assert_same_boxes(tfpipe.decode_maps(dipping, short_sighted).quads, [box(20, 100, 1220, 130)], 0.97)


def test_words_stay_apart_where_the_score_and_geometry_blur_across_their_gap():
    words = [box(20, 20, 100, 44), box(106, 20, 200, 44)]
    maps = tfpipe.make_maps(words, None, (64, 256))
    gap = np.arange(24, 29)
    for column, share in zip(gap, np.linspace(0.15, 0.85, 5), strict=True):
        left, right = 20 + share * 86, 100 + share * 100
        maps.score[7:10, column] = 0.7 + abs(share - 0.5) / 2
        maps.geometry[7:10, column] = maps.geometry[7:10, 10]
        maps.geometry[7:10, column, 1], maps.geometry[7:10, column, 3] = right - 4 * column, 4 * column - left
    assert_same_boxes(tfpipe.decode_maps(maps.score, maps.geometry).quads, words, 0.8)


@pytest.mark.parametrize(
    ("quad", "flag"),
    [
        (box(10, 10, 110, 40), True),
        (box(10, 10, 110, 13), False),
        ([(10, 10), (110, 10), (110, 40), (110, 40)], False),
        ([(10, 10), (40, 10), (70, 10), (110, 10)], False),
    ],
    ids=["flagged", "too small", "corner twice", "on a line"],
)
def test_a_box_that_cannot_be_taught_is_masked_and_costs_no_other(quad, flag):
    good = box(10, 60, 110, 90)
    maps, alone = tfpipe.make_maps([quad, good], [flag, False], (96, 128)), tfpipe.make_maps([good], None, (96, 128))
    assert maps.mask[3, 20] == 0
    assert maps.mask[14:].all()
    np.testing.assert_array_equal(maps.geometry, alone.geometry)


def test_every_unmasked_box_owns_a_cell_however_they_overlap():
    rng = np.random.default_rng(0)
    for _ in range(50):
        quads = [turned_box(rng.uniform(30, 70, 2), rng.uniform(6.5, 40, 2), rng.uniform(0, 180)) for _ in range(6)]
        maps = tfpipe.make_maps(quads, None, (100, 100))
        cells = maps.geometry[maps.score == 1]
        assert len(np.unique((cells[:, :2] + cells[:, 2:4]).round(2), axis=0)) >= len(quads)


def test_a_cell_decodes_as_in_opencv():
    score, geometry = np.zeros((32, 32)), np.zeros((32, 32, 5))
    score[10, 15], geometry[10, 15] = 0.9, (4, 30, 8, 10, 0.3)
    quads, scores = tfpipe.decode_maps(score, geometry)
    np.testing.assert_allclose(fit_rectangles(quads)[0], (70.14, 38.96, 40, 12, 0.3), atol=0.01)
    assert scores.tolist() == pytest.approx([0.9])


@pytest.mark.parametrize("reach_px", [1, 30, 500])
def test_the_noise_of_an_untrained_model_decodes_to_finite_boxes(reach_px):
    geometry = np.random.default_rng(0).random((92, 160, 5)) * [*[reach_px] * 4, 1.5] - [0, 0, 0, 0, 0.75]
    geometry[0, :3] = [[np.nan], [np.inf], [0]]
    quads, _ = tfpipe.decode_maps(np.full((92, 160), 0.9), geometry)
    assert len(quads)
    assert np.isfinite(quads).all()


def test_an_image_without_text_has_blank_maps_and_no_boxes():
    maps = tfpipe.make_maps([], [], (33, 1))
    assert maps.geometry.shape == (9, 1, 5)
    assert tfpipe.decode_maps(maps.score, maps.geometry).quads.shape == (0, 4, 2)


def test_a_polygon_becomes_the_rectangle_around_it():
    outline = [(0, 0), (50, 2), (100, 0), (100, 20), (50, 18), (0, 20)]
    np.testing.assert_allclose(enclosing_quad(outline), box(0, 0, 100, 20), atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tfpipe.make_maps([[1, 2, 3, 4]], None, (8, 8)), r"must be \[n, 4, 2\]"),
        (lambda: tfpipe.make_maps([box(0, 0, np.nan, 8)], None, (8, 8)), "not a finite number"),
        (lambda: tfpipe.make_maps([box(0, 0, 8, 8)], [], (8, 8)), "one flag a quad"),
        (lambda: tfpipe.make_maps([box(0, 0, 8, 8)], ["word"], (8, 8)), "not its text"),
        (lambda: tfpipe.make_maps([], [], (8, 8), "OVAL"), "RBOX or QUAD"),
        (lambda: tfpipe.decode_maps(np.zeros((8, 8)), np.zeros((5, 8, 9))), "one image's"),
    ],
)
def test_bad_arrays_are_named(call, message):
    with pytest.raises(tfpipe.InputError, match=message):
        call()


def test_piled_up_boxes_are_compared_in_numbers_that_grow_with_the_cells_alone():
    """Thin boxes 2,000 px long at random angles, as an untrained network gives."""

    def comparisons_a_cell(rows, columns):
        rng = np.random.default_rng(0)
        centres = np.argwhere(np.ones((columns, rows))) * 4.0
        quads = clockwise([cv2.boxPoints((centre, (2000, 4), rng.uniform(0, 180))) for centre in centres.tolist()])
        return len(overlapping_pairs(quads)[0]) / len(quads)

    assert comparisons_a_cell(60, 80) < 1.2 * comparisons_a_cell(20, 30) < 200


def test_shifting_every_logit_changes_the_scores_and_no_box():
    rng = np.random.default_rng(0)
    maps = tfpipe.make_maps([cv2.boxPoints(((64, y), (90, 22), 5)) for y in (30, 70, 110)], None, (128, 128))
    logits = 8 * maps.score - 6 + rng.normal(0, 1, maps.score.shape)
    geometry = maps.geometry * rng.uniform(0.9, 1.1, maps.geometry.shape)

    plain, shifted = (
        tfpipe.decode_maps(sigmoid(logits + shift), geometry, cell_threshold=sigmoid(shift).item(), box_threshold=0)
        for shift in (0, -1.5)
    )

    assert len(plain.quads) == 3
    np.testing.assert_allclose(shifted.quads, plain.quads, atol=1e-3)
    np.testing.assert_allclose(logit(shifted.scores), logit(plain.scores) - 1.5, atol=1e-4)
