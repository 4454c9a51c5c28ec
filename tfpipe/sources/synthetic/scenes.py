"""An endless, seeded series of labelled scenes."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import get_args

from tfpipe.errors import InputError
from tfpipe.sources.images import encode_image
from tfpipe.sources.sample import Sample
from tfpipe.sources.synthetic.backgrounds import BackgroundPhoto
from tfpipe.sources.synthetic.graphics import draw_graphic
from tfpipe.sources.synthetic.pages import draw_form, draw_page, draw_receipt
from tfpipe.sources.synthetic.picture import LabelLevel, SceneContext, label
from tfpipe.sources.synthetic.signs import draw_street
from tfpipe.sources.synthetic.vocabulary import Script, scripts_for

_KINDS = {
    "street": (draw_street, 52),
    "graphic": (draw_graphic, 21),
    "page": (draw_page, 7),
    "form": (draw_form, 14),
    "receipt": (draw_receipt, 6),
}
_SIZES_PX = range(128, 4097)


@dataclass(frozen=True)
class Scenes:
    """`scenes[i]` is scene number i, a function of these settings and i alone."""

    size: int = 512
    level: LabelLevel = "word"
    """What one quad encloses. It does not change the pictures."""
    seed: int = 0
    fonts: tuple[Path, ...] = field(default=(), repr=False)
    """Used beside the bundled fonts, and at least as often."""
    backgrounds: tuple[BackgroundPhoto, ...] = field(default=(), repr=False)
    """Used instead of generated backgrounds: photos without text, or labelled ones, whose boxes are kept."""
    words: tuple[str, ...] = field(default=(), repr=False)
    """In any scripts, used instead of English and invented words."""
    kinds: tuple[str, ...] = ()
    """Only these kinds of scene, where not all are wanted."""

    def __post_init__(self) -> None:
        if self.size not in _SIZES_PX:
            raise InputError(f"size is {self.size}; scenes are {_SIZES_PX[0]} to {_SIZES_PX[-1]} px a side.")
        if self.level not in get_args(LabelLevel):
            raise InputError(f"level is {self.level!r}; use 'word' or 'line'.")
        if unknown := set(self.kinds) - set(_KINDS):
            raise InputError(f"there is no kind of scene {min(unknown)!r}; choose from {', '.join(_KINDS)}.")

    @functools.cached_property
    def scripts(self) -> list[Script]:
        """Raises `InputError` where the fonts and the words do not go together."""
        return scripts_for(self.words, self.fonts)

    def __getitem__(self, number: int) -> Sample:
        rng = Random(f"{self.seed}/{number}")
        kinds = [kind for kind in _KINDS if kind in self.kinds or not self.kinds]
        (kind,) = rng.choices(kinds, [_KINDS[kind][1] for kind in kinds])
        (script,) = rng.choices(self.scripts, [script.share for script in self.scripts])
        usual = max(self.scripts, key=lambda script: script.share)
        picture = _KINDS[kind][0](SceneContext(rng, self.size, script, usual, self.backgrounds))
        encoded = encode_image(picture.image, ".jpg", picture.jpeg_quality)
        return Sample(f"scene_{number}_{kind}.jpg", encoded, *label(picture, self.level))
