"""The scale at which the network looks at text of each size. Training and detection share it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfpipe.errors import InputError

_LARGE_IMAGE_PX = 1600


@dataclass(frozen=True)
class Sizing:
    """Text whose box is between the two thicknesses keeps its size. Other text is doubled or halved until it is."""

    min_text_px: float = 16
    max_text_px: float = 48
    min_scale: float = 1 / 256
    max_scale: float = 4.0

    def __post_init__(self) -> None:
        if not (0 < 2 * self.min_text_px <= self.max_text_px and 0 < self.min_scale <= self.max_scale):
            raise InputError(
                f"{self}: sizes and scales must be positive, max_text_px at least twice min_text_px, and min_scale at "
                "most max_scale."
            )

    def scale_for_text(self, text_px: float) -> float:
        text_px = max(text_px, 1e-3)
        doublings = max(math.ceil(math.log2(self.min_text_px / text_px)), 0)
        halvings = max(math.ceil(math.log2(text_px / self.max_text_px)), 0)
        return self._allowed(2.0 ** (doublings - halvings))

    def scale_for(self, height: int, width: int) -> float:
        """The finest scale at which all of an image is searched. Its length changes nothing."""
        return self._allowed(0.5 if min(height, width) > _LARGE_IMAGE_PX else 1)

    def _allowed(self, scale: float) -> float:
        return min(max(scale, self.min_scale), self.max_scale)


OWN_SIZE = Sizing(min_scale=1.0, max_scale=1.0)


def upgraded(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a model file or a run of version 1, whose rule went by the image's area. A fixed scale stays."""
    if "min_megapixels" not in stored:
        return dict(stored)
    scales = {name: stored[name] for name in ("min_scale", "max_scale")}
    return scales if scales["min_scale"] == scales["max_scale"] else {}
