"""The search over scales, with a stand-in for the network that boxes dark blobs of the sizes that a real one sees."""

import cv2
import numpy as np
import pytest

from tfpipe.east.metric import same_boxes
from tfpipe.east.quads import clockwise, thicknesses
from tfpipe.east.scaling import OWN_SIZE, Sizing, upgraded
from tfpipe.east.types import Detections
from tfpipe.inference.pyramid import Pyramid


class Blobs:
    def __init__(self):
        self.pixels, self.heights = {}, None

    def __call__(self, image, scale):
        self.pixels[scale] = self.pixels.get(scale, 0) + image.shape[0] * image.shape[1] * scale**2
        outlines, _ = cv2.findContours((image[..., 0] < 60).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        quads = clockwise([cv2.boxPoints(cv2.minAreaRect(outline)) + 0.5 for outline in outlines])
        seen_px = thicknesses(quads) * scale
        quads = quads[(seen_px > 3) & (seen_px < 100)]
        self.heights = np.ptp(quads[..., 1], axis=1) if len(quads) else self.heights
        return Detections(quads, np.full(len(quads), 0.95, np.float32))


def search(shape, boxes, sizing=None):
    image, look = np.full((*shape, 3), 255, np.uint8), Blobs()
    quads = clockwise([cv2.boxPoints(box) for box in boxes])
    cv2.fillPoly(image, list(quads.round().astype(np.int32)), (0, 0, 0))
    return quads, Pyramid(look, sizing or Sizing(), 0.5).detect(image), look


def assert_each_found_once(quads, found):
    assert len(found.quads) == len(quads)
    assert sorted(same_boxes(quads, found.quads)[0]) == list(range(len(quads)))


def test_words_of_every_size_are_found_once_and_only_their_surroundings_are_enlarged():
    boxes = [
        ((100, 50), (40, 7), 0),
        ((400, 50), (120, 30), 0),
        ((900, 100), (300, 70), 0),
        ((800, 700), (1200, 600), 0),
    ]
    quads, found, look = search((1200, 1600), boxes)
    assert_each_found_once(quads, found)
    assert 0 < look.pixels[2] + look.pixels[4] < 0.05 * 1200 * 1600


@pytest.mark.parametrize(("shape", "print_px", "cost"), [((3508, 2480), 28, 0.6), ((1000, 760), 12, 3.2)])
def test_a_page_is_searched_once_at_the_scale_of_its_print_and_its_fine_print_closer(shape, print_px, cost):
    centres = np.mgrid[60 : shape[1] - 60 : 4 * print_px, 60 : shape[0] - 120 : 3 * print_px].reshape(2, -1).T
    footnote = ((300, shape[0] - 30), (2 * print_px, print_px / 2), 0)
    quads, found, look = search(
        shape, [(centre, (3 * print_px, print_px), 0) for centre in centres.tolist()] + [footnote]
    )
    assert_each_found_once(quads, found)
    assert sum(look.pixels.values()) < cost * shape[0] * shape[1]
    assert max(look.pixels) * print_px / 2 > 16


def test_a_pages_print_is_not_searched_again_at_half_its_scale():
    words = [((100 + 130 * column, 60 + 50 * row), (90, 28), 0) for column in range(12) for row in range(40)]
    quads, found, look = search((2200, 1700), words)
    assert_each_found_once(quads, found)
    start = max(look.pixels, key=look.pixels.get)
    assert start / 4 in look.pixels
    assert start / 2 not in look.pixels


def test_the_blank_part_of_a_long_image_costs_nothing_at_full_size():
    quads, found, look = search((16_000, 800), [((300, y), (120, 30), 0) for y in (20, 8000, 15_980)])
    assert_each_found_once(quads, found)
    assert look.pixels[1] < 0.03 * 16_000 * 800


@pytest.mark.parametrize("degrees", [44, -60, 90])
def test_a_turned_page_is_looked_at_upright_and_its_boxes_are_turned_back(degrees):
    centres = np.mgrid[-200:201:130, -150:151:60].reshape(2, -1).T
    turned = cv2.transform(centres[None].astype(np.float32), cv2.getRotationMatrix2D((0, 0), -degrees, 1))[0] + 400
    quads, found, look = search((800, 800), [(centre, (100, 26), degrees) for centre in turned.tolist()])
    assert_each_found_once(quads, found)
    assert look.heights.max() < 32


def test_a_model_of_one_scale_keeps_it_also_from_a_file_of_version_1():
    stored = {"min_megapixels": 0.5, "max_megapixels": 2.5, "min_scale": 1.0, "max_scale": 1.0}
    assert Sizing(**upgraded(stored)) == OWN_SIZE
    assert Sizing(**upgraded(stored | {"min_scale": 0.4, "max_scale": 2.0})) == Sizing()
    assert list(search((400, 400), [((200, 200), (40, 7), 0)], OWN_SIZE)[2].pixels) == [1]
