"""Images that show the same picture, also after resizing or saving again."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from tfpipe.east.types import Image

Thumbnail = NDArray[np.uint8]

_SIDE = 48
_BANDS = 8
_MOST_RIVALS = 64  # Pages of one form share their hashes, and comparing them all would take quadratic time.
_MOST_LEVELS_APART = 16
_MOST_MEAN_DIFFERENCE = 0.1  # As a share of the picture's contrast, so that two nearly blank pages stay apart.


def thumbnail(image: Image) -> Thumbnail:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.uint8)


def find_copies(thumbnails: Sequence[Thumbnail]) -> Iterator[tuple[int, int]]:
    """(original, copy) by position; the original is the first image to show the picture."""
    originals: dict[tuple[int, bytes], list[int]] = {}
    for position, picture in enumerate(thumbnails):
        keys = list(enumerate(_hashes(picture)))
        rivals = sorted({rival for key in keys for rival in originals.get(key, [])[-_MOST_RIVALS:]})
        original = next((rival for rival in rivals if _are_alike(thumbnails[rival], picture)), None)
        if original is None:
            for key in keys:
                originals.setdefault(key, []).append(position)
        else:
            yield original, position


def _hashes(picture: Thumbnail) -> list[bytes]:
    """Several hashes of the light and dark parts, at least one of which survives saving again, and one of it all."""
    coarse = cv2.resize(picture, (16, 16), interpolation=cv2.INTER_AREA).ravel()
    # A fixed scatter, so that no hash sees only a page's blank margin.
    bits = (coarse > coarse.mean())[np.arange(256) * 101 % 256]
    return [*(band.tobytes() for band in np.packbits(bits).reshape(_BANDS, -1)), picture.tobytes()]


def _are_alike(first: Thumbnail, second: Thumbnail) -> bool:
    if cv2.norm(first, second, cv2.NORM_INF) > _MOST_LEVELS_APART:
        return False
    return bool(cv2.norm(first, second, cv2.NORM_L1) / first.size <= _MOST_MEAN_DIFFERENCE * first.std())
