"""An endless, seeded series of labelled scenes."""

from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import get_args

from tfpipe.errors import InputError
from tfpipe.sources.pictures import encode_image
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic.fonts import bundled_fonts
from tfpipe.sources.synthetic.graphics import draw_graphic
from tfpipe.sources.synthetic.labelling import Level, label
from tfpipe.sources.synthetic.pages import draw_page, draw_receipt
from tfpipe.sources.synthetic.signs import draw_street
from tfpipe.sources.synthetic.stage import Stage

_KINDS = {
    "street": (draw_street, 50),
    "graphic": (draw_graphic, 28),
    "page": (draw_page, 11),
    "receipt": (draw_receipt, 11),
}
_SIZES_PX = range(128, 4097)


@dataclass(frozen=True)
class Scenes:
    """`scenes[i]` is scene number i, a function of these settings and i alone."""

    size: int = 512
    level: Level = "word"
    """What one quad encloses. It does not change the pictures."""
    seed: int = 0
    fonts: tuple[Path, ...] = field(default=(), repr=False)
    """Used beside the bundled fonts, and at least as often."""
    backgrounds: tuple[Path, ...] = field(default=(), repr=False)
    """Photos without text, used instead of generated backgrounds."""

    def __post_init__(self) -> None:
        if self.size not in _SIZES_PX:
            raise InputError(f"size is {self.size}; scenes are {_SIZES_PX[0]} to {_SIZES_PX[-1]} px a side.")
        if self.level not in get_args(Level):
            raise InputError(f"level is {self.level!r}; use 'word' or 'line'.")

    def __getitem__(self, number: int) -> Sample:
        rng = Random(f"{self.seed}/{number}")
        (kind,) = rng.choices(list(_KINDS), [share for _, share in _KINDS.values()])
        bundled = bundled_fonts()
        repeats = -(-len(bundled) // len(self.fonts)) if self.fonts else 0
        picture = _KINDS[kind][0](Stage(rng, self.size, bundled + self.fonts * repeats, self.backgrounds))
        encoded = encode_image(picture.image, ".jpg", picture.jpeg_quality)
        return Sample(f"scene_{number}_{kind}.jpg", encoded, *label(picture, self.level))
