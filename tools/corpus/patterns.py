"""Hard negatives: walls of slots, windows, railings and icons that a model takes for text.

The scenes have such patterns too, but few crops show one that fools a trained model.
"""

from collections.abc import Iterator
from pathlib import Path
from random import Random

import cv2
import numpy as np

from tfpipe.east.quads import as_quads
from tfpipe.east.types import Image
from tfpipe.inference.detector import Detector
from tfpipe.sources.images import encode_image
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic import camera, clutter, colours
from tfpipe.sources.synthetic.picture import box_corners
from tfpipe.sources.synthetic.surface import Surface

_TRIES = 5000
_SIDE_PX = 320
_FOOLED_SCORE = 0.25


def patterns(model: Path) -> Iterator[Sample]:
    detector, rng = Detector(model, scales=1, box_threshold=_FOOLED_SCORE), Random(0)
    for number in range(_TRIES):
        encoded = encode_image(_wall(rng), ".jpg", rng.randint(50, 92))
        if len(detector(encoded).scores):
            yield Sample(f"{number}.jpg", encoded, as_quads([]), np.empty(0, bool), ())


def _wall(rng: Random) -> Image:
    """A band of one pattern on a plain ground, at any angle and somewhat from the side."""
    side, ground = 2 * _SIDE_PX, rng.choice((colours.muted_colour, colours.any_colour))(rng)
    wall = Surface(np.full((side, side, 3), ground[:3], np.uint8))
    across, down = (round(_SIDE_PX * clutter.log_uniform(rng, least, 1)) for least in (0.15, 0.06))
    band = _SIDE_PX - across, _SIDE_PX - down, _SIDE_PX + across, _SIDE_PX + down
    clutter.pattern(rng, wall, band, colours.contrasting(rng, colours.tones_of(ground)))

    view = box_corners(np.array((0, 0, _SIDE_PX, _SIDE_PX)))
    turn = cv2.getRotationMatrix2D((_SIDE_PX,) * 2, rng.uniform(-90, 90) * rng.random(), rng.uniform(0.6, 1.4))
    seen = view + _SIDE_PX / 2 + [(rng.gauss(0, 25), rng.gauss(0, 25)) for _ in range(4)]
    to_view = cv2.getPerspectiveTransform(cv2.transform(seen[None], turn).astype(np.float32), view)
    image = np.asarray(cv2.warpPerspective(wall.pixels, to_view, (_SIDE_PX,) * 2, borderMode=cv2.BORDER_REPLICATE))
    camera.light_unevenly(rng, image, darkest=0.6)
    camera.blur(rng, image, most_px=1.8)
    camera.add_sensor_noise(rng, image)
    return image
