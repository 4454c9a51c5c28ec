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
