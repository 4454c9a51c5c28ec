import cv2
import numpy as np
import pytest

from tfpipe.east.augment import Augmentation, Photo, cut_boxes, random_crop
from tfpipe.east.quads import clockwise, thicknesses
from tfpipe.east.scaling import OWN_SIZE, PADDING_LEVEL, Sizing
from tfpipe.east.warp import warp
from tfpipe.errors import InputError


def boxes(*bounds):
    return clockwise(
        [[(left, top), (right, top), (right, bottom), (left, bottom)] for left, top, right, bottom in bounds]
    )


def photo_with_a_white_box():
    image = np.zeros((900, 1200, 3), np.uint8)
    image[400:448, 500:596] = 255
    return Photo.of(image, boxes((500, 400, 596, 448)), np.zeros(1, bool))


@pytest.mark.parametrize("scale", [0.2, 0.45, 1.0, 1.7])
def test_quads_follow_the_pixels_to_a_fraction_of_one(scale):
    settings = Augmentation(scales=(scale,), max_degrees=40, background_ratio=0, colour=0)
    checked = 0
    for seed in range(20):
        crop = random_crop(photo_with_a_white_box(), 256, np.random.default_rng(seed), settings, OWN_SIZE)
        quad = crop.quads[0]
        if quad.min() > 2 and quad.max() < 254:
            near = cv2.dilate(cv2.fillPoly(np.zeros((256, 256)), [quad.astype(np.int32)], 1), np.ones((7, 7)))
            moments = cv2.moments(crop.image[..., 0] * near)
            centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
            np.testing.assert_allclose(centre, quad.mean(axis=0), atol=0.2)
            checked += 1
    assert checked >= 3


@pytest.mark.parametrize(("background_ratio", "low", "high"), [(0, 1, 1), (0.5, 0.35, 0.65), (1, 0, 0.02)])
def test_the_background_ratio_is_the_share_of_crops_without_text(background_ratio, low, high):
    settings, photo = Augmentation(background_ratio=background_ratio), photo_with_a_white_box()
    crops = [random_crop(photo, 128, np.random.default_rng(seed), settings, OWN_SIZE) for seed in range(100)]
    assert low <= np.mean([len(crop.quads) for crop in crops]) <= high


def test_only_the_region_that_a_crop_needs_is_read():
    photo, sizes = photo_with_a_white_box(), []

    def read(region):
        sizes.append(photo.read(region).size)
        return photo.read(region)

    random_crop(photo._replace(read=read), 128, np.random.default_rng(0), Augmentation(), OWN_SIZE)
    assert len(sizes) == 1
    assert sizes[0] < 260 * 260 * 3


@pytest.mark.parametrize("shape", [(1, 1), (3, 4000), (33, 33)])
def test_any_image_gives_a_crop(shape):
    photo = Photo.of(np.zeros((*shape, 3), np.uint8), boxes(), np.zeros(0, bool))
    for seed in range(10):
        crop = random_crop(photo, 64, np.random.default_rng(seed), Augmentation(scales=(0.05, 4)), Sizing())
        assert crop.image.shape == (64, 64, 3)


def test_a_line_cut_at_its_end_is_shortened_and_other_cuts_are_flagged():
    whole, long_line, cut_lengthways, stub, outside, tiny = range(6)
    quads = boxes(
        (10, 10, 60, 30), (-300, 50, 400, 70), (10, 90, 60, 110), (90, 30, 190, 50), (200, 0, 260, 20), (5, 75, 50, 78)
    )
    moved, ignore, kept = cut_boxes(quads, np.zeros(6, bool), np.eye(2, 3), 100, 6)
    assert outside not in kept
    assert kept[ignore].tolist() == [cut_lengthways, stub, tiny]
    np.testing.assert_array_equal(moved[whole], quads[whole])
    np.testing.assert_allclose(moved[long_line], boxes((-4, 50, 104, 70))[0], atol=1e-3)


def test_text_is_doubled_or_halved_into_the_range_within_limits():
    sizing = Sizing(min_text_px=16, max_text_px=48, min_scale=0.1, max_scale=4)
    assert [sizing.scale_for_text(px) for px in (1, 7, 15, 16, 48, 49, 100, 5000)] == [4, 4, 2, 1, 1, 0.5, 0.25, 0.1]
    assert sizing.scale_for(600, 800) == sizing.scale_for(16_000, 800) == 1


@pytest.mark.parametrize("text_px", [7, 30, 300])
def test_crops_show_text_at_the_size_that_detection_does(text_px):
    quads = np.float32(
        [[(400, 400), (400 + 2 * text_px, 400), (400 + 2 * text_px, 400 + text_px), (400, 400 + text_px)]]
    )
    photo = Photo.of(np.zeros((1200, 1200, 3), np.uint8), quads, np.array([False]))
    plain = Augmentation(scales=(1,), max_stretch=1, background_ratio=0, min_crop_side_ratio=0)
    crop = random_crop(photo, 512, np.random.default_rng(0), plain, Sizing())
    assert Sizing.min_text_px <= thicknesses(crop.quads)[0] <= Sizing.max_text_px


@pytest.mark.parametrize("setting", [{"sizes": (100,)}, {"scales": (0,)}, {"background_ratio": 1.5}])
def test_impossible_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Augmentation(**setting)


@pytest.mark.parametrize("view", [np.s_[:], np.s_[5:60, 7:50], np.s_[::-1, ::2]], ids=["whole", "region", "strided"])
def test_the_warp_agrees_with_opencv_and_pads_with_grey(view):
    pixels = np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8)[view]
    matrix, colours = np.array([[1.1, 0.3, -20], [-0.3, 0.9, 4]]), np.eye(3, 4) * 1.1 + [0.05, 0, -0.1, -9]
    out, flags = np.empty((96, 96, 3), np.uint8), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warp(pixels, matrix, colours, out)
    expected = cv2.warpAffine(pixels.copy(), matrix, (96, 96), flags=flags, borderValue=(PADDING_LEVEL,) * 3)
    coverage = cv2.warpAffine(np.ones(pixels.shape[:2], np.float32), matrix, (96, 96), flags=flags)
    off_the_edge = (coverage == 0) | (coverage > 0.9999)
    narrower = np.empty((96, 91, 3), np.uint8)
    warp(pixels, matrix, colours, narrower)
    np.testing.assert_array_equal(narrower, out[:, :91])
    assert 0.1 < coverage.mean() < 0.9
    np.testing.assert_allclose(out[off_the_edge], cv2.transform(expected, colours)[off_the_edge], atol=4)
