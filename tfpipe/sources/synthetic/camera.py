"""What a lens, a sensor and a scanner do to a picture."""

import math
from random import Random

import cv2
import numpy as np

from tfpipe.east.types import Image
from tfpipe.sources.synthetic.backgrounds import add_grain
from tfpipe.sources.synthetic.clutter import log_uniform


def light_unevenly(rng: Random, image: Image, darkest: float) -> None:
    """Shades parts down to `darkest` of their brightness, under a slightly coloured light."""
    cast = [rng.uniform(0.88, 1) for _ in range(3)]
    light = np.array([rng.uniform(darkest, 1.15) for _ in range(9)]).reshape(3, 3, 1) * cast
    gains = cv2.resize((light * 200).astype(np.uint8), (image.shape[1], image.shape[0]))
    cv2.multiply(image, gains, dst=image, scale=1 / 200)


def add_glare(rng: Random, image: Image) -> None:
    """Veils parts of the picture in light, as glass and lamps do."""
    veil = np.array([rng.random() ** 3 * 140 for _ in range(16)], np.uint8).reshape(4, 4, 1).repeat(3, axis=2)
    light = cv2.resize(cv2.resize(veil, (32, 32), interpolation=cv2.INTER_CUBIC), (image.shape[1], image.shape[0]))
    cv2.bitwise_not(cv2.multiply(~image, cv2.bitwise_not(light), scale=1 / 255), dst=image)


def blur(rng: Random, image: Image, most_px: float) -> float:
    """Defocuses or shakes the picture in place. Returns the blur's deviation in pixels."""
    deviation = log_uniform(rng, 0.35, most_px)
    if deviation > 0.8 and rng.random() < 0.4:
        reach, angle = round(deviation * 1.7), rng.gauss(0, 0.6)
        dx, dy = round(reach * math.cos(angle)), round(reach * math.sin(angle))
        streak = np.zeros((2 * reach + 1, 2 * reach + 1), np.float32)
        cv2.line(streak, (reach - dx, reach - dy), (reach + dx, reach + dy), 1)
        cv2.filter2D(image, -1, streak / streak.sum(), dst=image)
    else:
        side = 2 * math.ceil(2 * deviation) + 1
        cv2.GaussianBlur(image, (side, side), deviation, dst=image)
    return deviation


def add_sensor_noise(rng: Random, image: Image) -> None:
    add_grain(rng, image, log_uniform(rng, 1, 8), rng.choice((1, 1, 1.7)), coloured=rng.random() < 0.5)
