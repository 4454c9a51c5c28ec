"""Which boxes can be learnt from, and why the others cannot."""

from dataclasses import astuple, dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from tfpipe.east.maps import MIN_TEXT_PX
from tfpipe.east.quads import clockwise, signed_areas, thicknesses
from tfpipe.east.types import Flags, Quads

_LEAST_AREA_PX = 0.5


class BoxKind(IntEnum):
    """In the order of the fields of `BoxCounts`."""

    USABLE = 0
    FLAGGED = 1
    DEGENERATE = 2
    TOO_SMALL = 3
    OUTSIDE = 4


@dataclass(frozen=True)
class BoxCounts:
    usable: int = 0
    flagged: int = 0
    degenerate: int = 0
    too_small: int = 0
    outside: int = 0

    @property
    def total(self) -> int:
        return sum(astuple(self))

    @property
    def ignored(self) -> int:
        return self.total - self.usable

    def __add__(self, other: "BoxCounts") -> "BoxCounts":
        return BoxCounts(*(count + vars(other)[kind] for kind, count in vars(self).items()))

    def __str__(self) -> str:
        reasons = {
            "flagged illegible": self.flagged,
            "degenerate": self.degenerate,
            "too small": self.too_small,
            "outside the image": self.outside,
        }
        return ", ".join([f"{self.usable:,} usable", *(f"{count:,} {why}" for why, count in reasons.items() if count)])


def count_boxes(quads: Quads, ignore: Flags, size: tuple[int, int], min_text_px: float = MIN_TEXT_PX) -> BoxCounts:
    """The boxes of one image of this (height, width), each counted once."""
    return BoxCounts(*np.bincount(box_kinds(quads, ignore, size, min_text_px), minlength=len(BoxKind)).tolist())


def box_kinds(quads: Quads, ignore: Flags, size: tuple[int, int], min_text_px: float = MIN_TEXT_PX) -> NDArray[np.intp]:
    """[n] `BoxKind`s. Reading flags what is degenerate or outside, so those reasons come before the flag."""
    quads = clockwise(quads)
    kinds = np.zeros(len(quads), np.intp)
    kinds[thicknesses(quads) < min_text_px] = BoxKind.TOO_SMALL
    kinds[np.asarray(ignore, bool)] = BoxKind.FLAGGED
    kinds[are_outside(quads, size)] = BoxKind.OUTSIDE
    kinds[are_degenerate(quads)] = BoxKind.DEGENERATE
    return kinds


def are_degenerate(quads: Quads) -> Flags:
    """Clockwise quads that have a corner twice, or no area."""
    return (quads == quads[:, [1, 2, 3, 0]]).all(axis=2).any(axis=1) | (signed_areas(quads) < _LEAST_AREA_PX)


def are_outside(quads: Quads, size: tuple[int, int] | NDArray[np.int_]) -> Flags:
    """Quads that lie wholly beyond an edge of an image of this (height, width), or of one such size each."""
    return ((quads.max(axis=1) <= 0) | (quads.min(axis=1) >= np.flip(size, axis=-1))).any(axis=1)
