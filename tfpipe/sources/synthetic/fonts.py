"""Font files, and their glyphs rendered once so that a line of any size is only a resampling."""

import functools
import importlib.util
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, features

from tfpipe._common.files import list_files
from tfpipe.errors import InputError

EM_PX = 80
GLYPH_MARGIN_PX = 12
"""Blank on each side of a glyph, so that resampling stays inside it at the smallest level."""

_SUFFIXES = (".ttf", ".otf", ".ttc")
_MATPLOTLIB_FONTS = ("DejaVuSans.ttf", "DejaVuS*-*.ttf", "DejaVuSansMono.ttf", "DejaVuSerif.ttf", "STIXGeneral*.ttf")
_MATPLOTLIB_TEX_FONTS = ("cmb10.ttf", "cmr10.ttf", "cmss10.ttf", "cmtt10.ttf")
# Icons, and a family without an open licence.
_NOT_FOR_TEXT = ("Font Awesome", "Fontin")
_UNASSIGNED_CHARACTER = "\U0010fffd"
_USUAL_CAP_HEIGHT = 0.72
# Threads share fonts, and a FreeType face holds one glyph at a time.
_FREETYPE = threading.RLock()

# A display's segments go clockwise from the top, and g is the middle one. Ends are in digit widths and half heights.
_ENDS = {
    "a": ((0, 0), (1, 0)),
    "b": ((1, 0), (1, 1)),
    "c": ((1, 1), (1, 2)),
    "d": ((0, 2), (1, 2)),
    "e": ((0, 1), (0, 2)),
    "f": ((0, 0), (0, 1)),
    "g": ((0, 1), (1, 1)),
}
_DIGITS = ("abcdef", "bc", "abdeg", "abcdg", "bcfg", "acdfg", "acdefg", "abc", "abcdefg", "abcdfg")
_LIT = {**dict(zip("0123456789", _DIGITS, strict=True)), "-": "g", " ": ""}
_DOT_HEIGHTS = {".": (1.0,), ":": (0.3, 0.7)}


class Glyph(NamedTuple):
    """A character, or a whole word where letters join. Lengths are pixels of the largest level."""

    levels: tuple[np.ndarray, ...]
    """Its coverage at full, half and quarter size, each flattened."""
    metrics: tuple[float, ...]
    """The largest level's width and height, the pen's x and y in it, and the advance."""

    @classmethod
    def of(cls, coverage: NDArray[np.uint8], left: float, top: float, advance: float) -> "Glyph":
        """`left` and `top` place `coverage` relative to the pen, which is on the baseline."""
        full = np.zeros([side + -side % 4 + 2 * GLYPH_MARGIN_PX for side in coverage.shape], np.uint8)
        full[GLYPH_MARGIN_PX:, GLYPH_MARGIN_PX:][: coverage.shape[0], : coverage.shape[1]] = coverage
        smaller = [cv2.resize(full, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for scale in (0.5, 0.25)]
        metrics = *full.shape[::-1], GLYPH_MARGIN_PX - left, GLYPH_MARGIN_PX - top, advance
        return cls(tuple(level.ravel() for level in (full, *smaller)), metrics)


class Font(Protocol):
    @property
    def cap_height(self) -> float: ...

    def has(self, character: str) -> bool: ...

    def glyph(self, text: str) -> Glyph: ...


class FontFile:
    def __init__(self, path: Path) -> None:
        self._path, self._known = path, {" ": True}
        font = _open(path)
        with _FREETYPE:
            self._unknown_box = font.getbbox(_UNASSIGNED_CHARACTER)
            self._unknown_mask = bytes(font.getmask(_UNASSIGNED_CHARACTER))
            self.cap_height = -font.getbbox("H", anchor="ls")[1] if self.has("H") else _USUAL_CAP_HEIGHT * EM_PX
            self.is_fixed_width = self.has("i") and font.getlength("i") == font.getlength("M")

    def has(self, character: str) -> bool:
        """False where it would come out blank, or as the font's sign for an unknown character."""
        if character not in self._known:
            font = _open(self._path)
            with _FREETYPE:
                box = font.getbbox(character)
                is_unknown = box == self._unknown_box and bytes(font.getmask(character)) == self._unknown_mask
            self._known[character] = box[1] != box[3] and not is_unknown
        return self._known[character]

    def glyph(self, text: str) -> Glyph:
        return _render(self._path, text)


@functools.cache
def load_font(path: Path) -> FontFile:
    return FontFile(path)


def can_shape() -> bool:
    """Whether Pillow can join and reorder letters, for which it needs the system's FriBiDi."""
    return bool(features.check("raqm"))


@functools.cache
def bundled_fonts() -> tuple[Path, ...]:
    matplotlib = _package_folder("matplotlib") / "mpl-data/fonts/ttf"
    paths = [path for pattern in _MATPLOTLIB_FONTS + _MATPLOTLIB_TEX_FONTS for path in matplotlib.glob(pattern)]
    paths += [
        path for path in _font_files(_package_folder("rendercv_fonts")) if not path.name.startswith(_NOT_FOR_TEXT)
    ]
    return tuple(sorted(paths, key=lambda path: path.name))


def find_fonts(folder: Path) -> tuple[Path, ...]:
    paths = tuple(_font_files(folder))
    if not paths:
        raise InputError(f"{folder}: holds no {', '.join(_SUFFIXES)} file; give a folder of fonts.")
    for path in paths:
        load_font(path)
    return paths


@functools.cache
def icons() -> list[NDArray[np.uint8]]:
    """Pictograms as square masks: things that sit beside text and look like it, but are not."""
    path = next(_package_folder("rendercv_fonts").glob("Font Awesome*/*Solid*"))
    lettered = {*range(0xF031, 0xF036), 0xF0CB, 0xF0CC, 0xF0CD, 0xF0D6, 0xF0FD, *range(0xF128, 0xF12D)}
    masks = []
    for code in range(0xF000, 0xF150):
        if code not in lettered and load_font(path).has(chr(code)):
            mask = Image.new("L", (100, 100))
            with _FREETYPE:
                ImageDraw.Draw(mask).text((50, 50), chr(code), fill=255, font=_open(path), anchor="mm")
            masks.append(np.array(mask))
    return masks


@functools.lru_cache(maxsize=32768)
def _render(path: Path, text: str) -> Glyph:
    font = _open(path, shaped=len(text) > 1)
    with _FREETYPE:
        left, top, right, bottom = map(round, font.getbbox(text, anchor="ls"))
        coverage = Image.new("L", (right - left, bottom - top))
        ImageDraw.Draw(coverage).text((-left, -top), text, fill=255, font=font, anchor="ls")
        advance = font.getlength(text)
    return Glyph.of(np.array(coverage), left, top, max(advance, EM_PX / 4) if text == " " else advance)


@functools.lru_cache(maxsize=512)
def _open(path: Path, shaped: bool = False) -> ImageFont.FreeTypeFont:
    try:
        layout = ImageFont.Layout.RAQM if shaped else ImageFont.Layout.BASIC
        return ImageFont.truetype(path, EM_PX, layout_engine=layout)
    except OSError as error:
        raise InputError(f"{path}: cannot be read as a font ({error}); remove or replace it.") from error


def _font_files(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if path.suffix.lower() in _SUFFIXES]


def _package_folder(name: str) -> Path:
    """Found without importing the package, which for Matplotlib is slow."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return Path(spec.origin).parent


@dataclass(frozen=True)
class SegmentFont:
    """The digits of a seven-segment display, as a font."""

    width: int
    stroke: int
    gap: int
    """Between the tips of two segments."""
    cap_height: int = 64

    def has(self, character: str) -> bool:
        return character in _LIT or character in _DOT_HEIGHTS

    def glyph(self, text: str) -> Glyph:
        coverage, half = np.zeros((self.cap_height + 1, self.width + 1), np.uint8), self.stroke / 2
        inner = np.array((self.width - self.stroke, (self.cap_height - self.stroke) / 2))
        for height in _DOT_HEIGHTS.get(text, ()):
            coverage[round(height * 2 * inner[1]) :][: self.stroke, : self.stroke] = 255
        for segment in _LIT.get(text, ""):
            start, end = np.array(_ENDS[segment]) * inner + half
            along = np.sign(end - start)
            start, end, across = start + along * self.gap, end - along * self.gap, along[::-1] * half
            first, last = start + along * half, end - along * half
            outline = np.array([start, first + across, last + across, end, last - across, first - across])
            cv2.fillConvexPoly(coverage, outline.round().astype(np.int32), 255, cv2.LINE_AA)
        advance = self.stroke + 4 if text in _DOT_HEIGHTS else self.width + 11
        return Glyph.of(coverage, 0, -self.cap_height, advance)
