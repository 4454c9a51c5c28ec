import cv2
import numpy as np
import pytest

from tfpipe.east.scaling import averaged


@pytest.mark.parametrize("shape", [(96, 160), (97, 160), (2, 64)])
@pytest.mark.parametrize("factor", [1, 2, 8, 32])
def test_shrinking_by_halves_gives_the_mean_of_the_pixels_covered(shape, factor):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    height, width = (max(side // factor, 1) for side in shape)
    expected = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(averaged(image, height, width).astype(int), expected, atol=2)


@pytest.mark.parametrize("factor", [2.5, 3, 6.4])
def test_shrinking_by_any_factor_keeps_a_thin_stroke_and_its_place(factor):
    side = round(192 / factor)
    for column in range(90, 102):
        image = np.zeros((192, 192, 3), np.uint8)
        image[:, column] = 255
        row = averaged(image, side, side)[0, :, 0].astype(float)
        assert row.sum() == pytest.approx(255 * side / 192, abs=2)
        assert np.average(np.arange(side) + 0.5, weights=row) == pytest.approx((column + 0.5) * side / 192, abs=0.5)
