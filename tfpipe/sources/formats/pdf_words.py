"""The characters of a PDF's page, joined into words with boxes. Lengths are points, and y runs upwards."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Doubles: TypeAlias = NDArray[np.float64]

_MARGIN_CAPS = 0.15
_WIDEST_GAP_CAPS, _HIGHEST_STEP_CAPS = 0.8, 0.7
_LEAST_AGREEMENT = 0.9
"""The cosine of the angle between two letters of one word."""
_USUAL_CAP_EMS, _USUAL_BEARING_EMS = 0.7, 0.05
_FLAT_CAPITALS = list("BDEFHIKLMNPRTUVWXYZ")
_LEADER = re.compile(r"[.·…‥․]{3,}|…{2,}|_{2,}|-{3,}")  # noqa: RUF001
_LEADER_SIGNS = list("._·…")
_SQUARE = np.array([(-0.5, 0.5), (0.5, 0.5), (0.5, -0.5), (-0.5, -0.5)])


class Characters(NamedTuple):
    text: str
    """One letter for each of the n characters."""
    fonts: NDArray[np.int_]
    bounds: Doubles
    """[n, 2, 2]: the lowest and highest (x, y) of the glyph's box, after its turn."""
    origins: Doubles
    """[n, 2]: where the glyph starts on its baseline."""
    axes: Doubles
    """[n, 2, 2]: one em along the baseline, and one em up the stems."""


class Word(NamedTuple):
    text: str
    ink: Doubles
    """[4, 2] corners around the glyphs."""
    box: Doubles
    """[4, 2]: the ink, at least from the baseline to the cap height, and a margin."""


def find_words(characters: Characters) -> list[Word]:
    """Dot leaders and rules of underscores part words, and are none themselves."""
    text = _LEADER.sub(lambda leader: " " * len(leader[0]), characters.text)
    has_ink = (characters.bounds[:, 1] > characters.bounds[:, 0]).all(axis=1) & (np.linalg.det(characters.axes) != 0)
    kept = np.flatnonzero(has_ink & np.array([not letter.isspace() for letter in text], bool))
    if not len(kept):
        return []
    letters, fonts = np.array(list(text))[kept], characters.fonts[kept]
    bounds, origins, axes = characters.bounds[kept], characters.origins[kept], characters.axes[kept]
    glyphs, frames = _glyph_boxes(bounds, origins, axes), _frames(axes)
    tops = np.einsum("nkd,nd->nk", glyphs - origins[:, None], frames[:, 1]).max(axis=1)
    caps = _cap_heights(letters, fonts, tops, np.einsum("nd,nd->n", axes[:, 1], frames[:, 1]))
    starts = np.flatnonzero((np.diff(kept) > 1) | _are_apart(glyphs, origins, frames, caps)) + 1
    is_leader = np.isin(letters, _LEADER_SIGNS)
    return [
        Word(_joined(letters[word]), *_boxes(glyphs[word], origins[word], frames[word], caps[word]))
        for word in np.split(np.arange(len(kept)), starts)
        if not is_leader[word].all()
    ]


def _glyph_boxes(bounds: Doubles, origins: Doubles, axes: Doubles) -> Doubles:
    """[n, 4, 2]: the turned rectangles whose upright bounds PDFium gives."""
    centres, spans, reach = bounds.mean(axis=1), bounds[:, 1] - bounds[:, 0], np.abs(axes)
    is_diagonal = np.abs(np.linalg.det(reach)) < 0.1 * np.abs(np.linalg.det(axes))
    sides = np.empty_like(spans)
    sides[~is_diagonal] = _in_terms_of(reach[~is_diagonal], spans[~is_diagonal])
    sides[is_diagonal] = _diagonal_sides(_in_terms_of(axes, centres - origins), spans, reach)[is_diagonal]
    return centres[:, None] + (_SQUARE * sides[:, None]) @ axes


def _diagonal_sides(centres: Doubles, spans: Doubles, reach: Doubles) -> Doubles:
    """[n, 2] ems. Near 45 degrees the bounds tell only the sum of width and height, and the centre must tell the rest.

    A glyph is taken to stand on its baseline, unless that gives it a width that does not fit its centre.
    """
    total, (along, up) = spans.sum(axis=1), reach.sum(axis=2).T
    standing, usual = (total - 2 * centres[:, 1] * up) / along, 2 * (centres[:, 0] - _USUAL_BEARING_EMS)
    widths = np.where(abs(standing - usual) < 4 * _USUAL_BEARING_EMS, standing, usual)
    return np.stack([widths, (total - widths * along) / up], axis=1)


def _in_terms_of(axes: Doubles, vectors: Doubles) -> Doubles:
    return np.asarray(np.linalg.solve(axes.mT, vectors[..., None])[..., 0], np.float64)


def _frames(axes: Doubles) -> Doubles:
    """[n, 2, 2]: unit vectors along the baseline and square to it, towards the tops of the letters."""
    along = axes[:, 0] / np.linalg.norm(axes[:, 0], axis=1, keepdims=True)
    return np.stack([along, along[:, ::-1] * (-1, 1) * np.sign(np.linalg.det(axes))[:, None]], axis=1)


def _cap_heights(letters: NDArray[np.str_], fonts: NDArray[np.int_], tops: Doubles, ems: Doubles) -> Doubles:
    """PDFium does not tell a font's cap height, so it is measured on the capitals that the page has."""
    caps, heights, is_capital = np.empty(len(ems)), tops / ems, np.isin(letters, _FLAT_CAPITALS)
    for font in np.unique(fonts):
        own = fonts == font
        tallest = heights[own].max()
        # A bitmap font may be drawn at any multiple of its stated size.
        guess = _USUAL_CAP_EMS if tallest < 2 else tallest
        caps[own] = np.median(heights[own & is_capital]) if (own & is_capital).any() else guess
    return caps * ems


def _are_apart(glyphs: Doubles, origins: Doubles, frames: Doubles, caps: Doubles) -> NDArray[np.bool_]:
    """[n - 1]: whether a character lies too far from the next, on either side, for the two to be in one word."""
    along, up, cap = frames[:-1, 0], frames[:-1, 1], np.maximum(caps[:-1], caps[1:])
    first, second = (np.einsum("nkd,nd->nk", boxes, along) for boxes in (glyphs[:-1], glyphs[1:]))
    gap = np.maximum(second.min(axis=1) - first.max(axis=1), first.min(axis=1) - second.max(axis=1))
    step = np.abs((np.diff(origins, axis=0) * up).sum(axis=1))
    agreement = (along * frames[1:, 0]).sum(axis=1)
    return (gap > _WIDEST_GAP_CAPS * cap) | (step > _HIGHEST_STEP_CAPS * cap) | (agreement < _LEAST_AGREEMENT)


def _boxes(glyphs: Doubles, origins: Doubles, frames: Doubles, caps: Doubles) -> Iterator[Doubles]:
    frame, tallest = frames[len(frames) // 2], caps.argmax()
    ink = glyphs.reshape(-1, 2) @ frame.T
    (left, bottom), (right, top) = ink.min(axis=0), ink.max(axis=0)
    yield corners(left, bottom, right, top) @ frame
    baseline, margin = origins[tallest] @ frame[1], _MARGIN_CAPS * caps[tallest]
    bottom, top = min(bottom, baseline), max(top, baseline + caps[tallest])
    yield corners(left - margin, bottom - margin, right + margin, top + margin) @ frame


def corners(left: float, bottom: float, right: float, top: float) -> Doubles:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])


def _joined(letters: NDArray[np.str_]) -> str:
    """PDFium gives a letter beyond U+FFFF as two surrogates."""
    return "".join(letters).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
