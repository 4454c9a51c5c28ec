"""Changes to a crop beyond the product's own. A long run would otherwise learn the few real photos by heart."""

import math
from random import Random

import cv2
import numpy as np

from tfpipe.east.augment import Crop
from tfpipe.east.quads import as_quads, enclosing_quad
from tfpipe.east.types import Image
from tfpipe.sources.images import encode_image, read_image
from tfpipe.sources.synthetic import camera
from tfpipe.sources.synthetic.clutter import log_uniform


def recoloured(rng: Random, image: Image) -> Image:
    if rng.random() < 0.3:
        image = cv2.transform(image, np.eye(3)[rng.sample(range(3), 3)])
    elif rng.random() < 0.1:
        image = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    levels = (np.arange(256) / 255) ** (log_uniform(rng, 0.55, 1.7) if rng.random() < 0.4 else 1)
    return cv2.LUT(image, np.round(255 * (1 - levels if rng.random() < 0.07 else levels)).astype(np.uint8))


def through_another_camera(rng: Random, image: Image) -> Image:
    if rng.random() < 0.15:
        camera.blur(rng, image, most_px=1.0)
    elif rng.random() < 0.25:
        gain = rng.uniform(0.4, 1.8)
        image = cv2.addWeighted(image, 1 + gain, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.8, 2)), -gain, 0)
    if rng.random() < 0.15:
        camera.light_unevenly(rng, image, darkest=0.5)
    if rng.random() < 0.2:
        camera.add_sensor_noise(rng, image)
    return read_image(encode_image(image, ".jpg", rng.randint(35, 90))) if rng.random() < 0.2 else image


def bent(rng: Random, crop: Crop) -> Crop:
    """Along a wave that dies out at the top and bottom. It makes curved text of real lettering."""
    size, length, phase = len(crop.image), rng.uniform(200, 700), rng.uniform(0, math.tau)
    height = min(rng.uniform(0.2, 0.7) * length / math.tau, size / 8)

    def shift(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return height * np.sin(math.tau * x / length + phase) * np.sin(math.pi * np.clip(y / size, 0, 1))

    places = np.arange(size, dtype=np.float32)
    rows = places[:, None] + shift(places, places[:, None])
    image = cv2.remap(crop.image, np.tile(places, (size, 1)), rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    corners, shares = crop.quads[:, :, None], np.linspace(0, 1, 7)[:, None]
    x, y = np.moveaxis(corners + (np.roll(corners, -1, axis=1) - corners) * shares, -1, 0)
    moved = y
    for _ in range(5):  # `shift` says where a pixel comes from, and this inverts it.
        moved = y - shift(x, moved)
    return crop._replace(image=image, quads=as_quads([enclosing_quad(each) for each in np.stack([x, moved], -1)]))
