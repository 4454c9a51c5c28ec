import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
import pytest

import tfpipe
from tfpipe.east.quads import clockwise

LINES = ["Fresh bread every morning", "Market opens Sunday", "Coffee served upstairs"]


@pytest.fixture(scope="session")
def detector():
    return tfpipe.Detector()


@pytest.fixture(scope="session")
def sign():
    """A picture of ten words, and their quads in reading order."""
    image, font, quads = PIL.Image.new("RGB", (560, 240), (240, 236, 225)), PIL.ImageFont.load_default(32), []
    pen = PIL.ImageDraw.Draw(image)
    for row, line in enumerate(LINES):
        x = 30
        for word in line.split():
            pen.text((x, 25 + 70 * row), word, (20, 30, 60), font)
            left, top, right, bottom = pen.textbbox((x, 25 + 70 * row), word, font)
            quads.append([(left, top), (right, top), (right, bottom), (left, bottom)])
            x = right + 20
    return np.array(image), clockwise(quads)
