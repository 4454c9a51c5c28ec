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


def fax(rng: Random, image: Image, cap_px: float) -> None:
    """Copies in black and white only, so that strokes swell and merge, or thin out and break, and dust shows."""
    height, width = image.shape[:2]
    fine: Image = np.asarray(cv2.resize(image, None, fx=2, fy=rng.choice((2, 2, 2, 1))))
    cv2.GaussianBlur(fine, (0, 0), max(cap_px * rng.uniform(0.03, 0.09), 0.4), dst=fine)
    add_grain(rng, fine, rng.uniform(4, 22), rng.uniform(1, 3))
    add_grain(rng, fine, rng.uniform(2, 12), rng.uniform(30, 200))
    grey = cv2.cvtColor(fine, cv2.COLOR_RGB2GRAY)
    dark, light = np.percentile(grey[::5, ::5], (0.7, 70))
    level = light - max(light - dark, 110) * rng.uniform(0.35, 0.7)
    copy = cv2.threshold(grey, level, 255, cv2.THRESH_BINARY)[1]
    for _ in range(round(log_uniform(rng, 1, 400))):
        centre = rng.randrange(copy.shape[1]), rng.randrange(copy.shape[0])
        cv2.circle(copy, centre, round(log_uniform(rng, 0.4, 3)), 0, cv2.FILLED)
    for _ in range(rng.choice((0, 0, 0, 1, 3))):
        lines = copy if rng.random() < 0.5 else copy.T
        lines[rng.randrange(len(lines)) :][: rng.randint(1, 2)] = rng.choice((0, 255))
    image[:] = cv2.resize(copy, (width, height), interpolation=cv2.INTER_AREA)[..., None]
