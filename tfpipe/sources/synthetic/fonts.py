"""Font files, and their glyphs rendered once so that a line of any size is only a resampling."""

import functools
import importlib.util
import logging
import math
import string
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from tfpipe.errors import InputError
from tfpipe.sources.folders import list_files
from tfpipe.sources.synthetic.words import CHARACTERS

_logger = logging.getLogger(__name__)

_EM_PX = 80
_GAP_PX = 16  # Keeps a glyph's neighbours out of reach at the smallest level.
_SUFFIXES = (".ttf", ".otf", ".ttc")
_MATPLOTLIB_FONTS = ("DejaVuSans.ttf", "DejaVuS*-*.ttf", "DejaVuSansMono.ttf", "DejaVuSerif.ttf", "STIXGeneral*.ttf")
_MATPLOTLIB_TEX_FONTS = ("cmb10.ttf", "cmr10.ttf", "cmss10.ttf", "cmtt10.ttf")
# Icons; a family without an open licence; and large Asian fonts whose Latin letters repeat Source Sans.
_NOT_FOR_TEXT = ("Font Awesome", "Fontin", "NotoSansJP", "NotoSansKR", "NotoSansSC")
_UNASSIGNED_CHARACTER = "\U0010fffd"


@dataclass(frozen=True, eq=False)
class Glyphs:
    """One font's characters side by side on a strip. Lengths are pixels of the full-size strip."""

    strips: tuple[NDArray[np.uint8], ...]
    """At full, half and quarter size."""
    metrics: NDArray[np.float32]
    """[128, 6] by character code: the ink's left, top, right and bottom on the strip, the pen's x, the advance."""
    baseline: int
    cap_height: float
    missing: dict[int, None]
    """The punctuation that the font lacks, as a `str.translate` table that drops it."""


@functools.cache
def bundled_fonts() -> tuple[Path, ...]:
    matplotlib = _package_folder("matplotlib") / "mpl-data/fonts/ttf"
    paths = [path for pattern in _MATPLOTLIB_FONTS + _MATPLOTLIB_TEX_FONTS for path in matplotlib.glob(pattern)]
    paths += [
        path for path in _font_files(_package_folder("rendercv_fonts")) if not path.name.startswith(_NOT_FOR_TEXT)
    ]
    return tuple(sorted(paths, key=lambda path: path.name))


def find_fonts(folder: Path) -> tuple[Path, ...]:
    """The fonts under `folder` that have Latin letters and digits."""
    paths = _font_files(folder)
    usable = tuple(path for path in paths if not _lacking(_open(path), string.ascii_letters + string.digits))
    if not usable:
        raise InputError(
            f"{folder}: found no font with Latin letters and digits among {len(paths)} {', '.join(_SUFFIXES)} files; "
            "give a folder that holds some."
        )
    if len(usable) < len(paths):
        _logger.info("%s: left out %d fonts without Latin letters and digits", folder, len(paths) - len(usable))
    return usable


@functools.lru_cache(maxsize=256)
def load_glyphs(path: Path) -> Glyphs:
    font = _open(path)
    missing = _lacking(font, CHARACTERS)
    boxes = {character: font.getbbox(character, anchor="ls") for character in CHARACTERS if character not in missing}
    baseline = _GAP_PX - math.floor(min(box[1] for box in boxes.values()))
    height = baseline + max(box[3] for box in boxes.values()) + _GAP_PX
    width = sum(box[2] - box[0] + _GAP_PX for box in boxes.values()) + _GAP_PX
    strip = Image.new("L", (4 * math.ceil(width / 4), 4 * math.ceil(height / 4)))
    draw, x = ImageDraw.Draw(strip), float(_GAP_PX)
    metrics = np.zeros((128, 6), np.float32)
    for character, (left, top, right, bottom) in boxes.items():
        pen = x - left
        draw.text((pen, baseline), character, fill=255, font=font, anchor="ls")
        metrics[ord(character)] = x, baseline + top, pen + right, baseline + bottom, pen, font.getlength(character)
        x = pen + right + _GAP_PX
    metrics[ord(" "), 5] = max(font.getlength(" "), _EM_PX / 4)
    full = np.array(strip)
    smaller = [cv2.resize(full, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for scale in (0.5, 0.25)]
    return Glyphs((full, *smaller), metrics, baseline, -boxes["H"][1], dict.fromkeys(map(ord, missing)))


@functools.cache
def icons() -> list[NDArray[np.uint8]]:
    """Pictograms as square masks: things that sit beside text and look like it, but are not."""
    path = next(_package_folder("rendercv_fonts").glob("Font Awesome*/*Solid*"))
    font = _open(path)
    lettered = {*range(0xF031, 0xF036), 0xF0CB, 0xF0CC, 0xF0CD, 0xF0D6, 0xF0FD, *range(0xF128, 0xF12D)}
    characters = "".join(chr(code) for code in range(0xF000, 0xF150) if code not in lettered)
    masks = []
    for character in sorted(set(characters) - set(_lacking(font, characters))):
        mask = Image.new("L", (100, 100))
        ImageDraw.Draw(mask).text((50, 50), character, fill=255, font=font, anchor="mm")
        masks.append(np.array(mask))
    return masks


def _open(path: Path) -> ImageFont.FreeTypeFont:
    try:
        # The basic layout is in every build of Pillow, so scenes do not depend on which is installed.
        return ImageFont.truetype(path, _EM_PX, layout_engine=ImageFont.Layout.BASIC)
    except OSError as error:
        raise InputError(f"{path}: cannot be read as a font ({error}); remove or replace it.") from error


def _lacking(font: ImageFont.FreeTypeFont, characters: str) -> list[str]:
    """The characters that would come out blank or as the font's sign for an unknown one."""
    unknown = font.getbbox(_UNASSIGNED_CHARACTER)
    return [
        character
        for character in characters
        if (box := font.getbbox(character))[1] == box[3]
        or (box == unknown and bytes(font.getmask(character)) == bytes(font.getmask(_UNASSIGNED_CHARACTER)))
    ]


def _font_files(folder: Path) -> list[Path]:
    return [path for path in list_files(folder) if path.suffix.lower() in _SUFFIXES]


def _package_folder(name: str) -> Path:
    """Found without importing the package, which for Matplotlib is slow."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return Path(spec.origin).parent
