"""The scale at which the network looks at an image. Training and detection share it."""

import math
from dataclasses import dataclass

from tfpipe.errors import InputError


@dataclass(frozen=True)
class Sizing:
    """Images between the two sizes keep their own. Others are brought towards that range, within the two scales."""

    min_megapixels: float = 0.5
    max_megapixels: float = 2.5
    min_scale: float = 0.4
    max_scale: float = 2.0

    def __post_init__(self) -> None:
        if not (0 <= self.min_megapixels <= self.max_megapixels and 0 < self.min_scale <= self.max_scale):
            raise InputError(f"{self}: sizes and scales must be positive, and no minimum above its maximum.")

    def scale_for(self, height: int, width: int) -> float:
        megapixels = height * width / 1e6
        wanted = min(max(megapixels, self.min_megapixels), self.max_megapixels)
        return min(max(math.sqrt(wanted / megapixels), self.min_scale), self.max_scale)


OWN_SIZE = Sizing(min_scale=1.0, max_scale=1.0)
