"""The arrays that every part agrees on."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Image = NDArray[np.uint8]
"""[height, width, 3], RGB, upright as a viewer shows it."""

type Quads = NDArray[np.float32]
"""[n, 4, 2] corners as (x, y) pixels, y down, clockwise on screen."""

type Flags = NDArray[np.bool_]
type FloatArray = NDArray[np.float32]
Geometry = Literal["RBOX", "QUAD"]

GEOMETRY_CHANNELS = {"RBOX": 5, "QUAD": 8}

STRIDE = 4
"""Cell (column c, row r) of a map stands at pixel (4c, 4r)."""

SIZE_MULTIPLE = 32
"""The network halves an image five times, so the sides of its input are multiples of this."""


class Maps(NamedTuple):
    """What the network is taught. Geometry is zero wherever the score is."""

    score: FloatArray
    """[h, w]: 1 in the core of a box."""
    geometry: FloatArray
    """[h, w, 5]: pixels to the top, right, bottom and left edges, then radians counter-clockwise on screen (RBOX);
    or [h, w, 8]: (x, y) offsets to the four corners (QUAD)."""
    mask: FloatArray
    """[h, w]: 0 where the loss must not look."""


class Detections(NamedTuple):
    quads: Quads
    scores: FloatArray

    @classmethod
    def joined(cls, parts: "Iterable[Detections]") -> "Detections":
        """The boxes of all the parts, of which there may be none."""
        nothing = np.empty((0, 4, 2), np.float32), np.empty(0, np.float32)
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))
