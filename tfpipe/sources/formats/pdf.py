"""A PDF with a text layer: each page is drawn as an image, and its characters give the boxes of its words.

Until they are moved to the image's pixels, lengths are points and y runs upwards.
"""

import contextlib
import ctypes
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
import shapely
from numpy.typing import NDArray

from tfpipe.east.types import Image
from tfpipe.sources.images import PDF_DPI
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.pdf_file import draw, opened, sheet_of
from tfpipe.sources.problems import MAX_PDF_CHARACTERS, FileError, error, warning

type Doubles = NDArray[np.float64]

_MARGIN_CAPS = 0.15
_WIDEST_GAP_CAPS, _HIGHEST_STEP_CAPS = 0.8, 0.7
_LEAST_AGREEMENT = 0.9
"""The cosine of the angle between two letters of one word."""
_USUAL_CAP_EMS, _USUAL_BEARING_EMS = 0.7, 0.05
_FLAT_CAPITALS = list("BDEFHIKLMNPRTUVWXYZ")
_LEADER = re.compile(r"[.·…‥․]{3,}|…{2,}|_{2,}|-{3,}")  # noqa: RUF001
_LEADER_SIGNS = list("._·…")
_SQUARE = np.array([(-0.5, 0.5), (0.5, 0.5), (0.5, -0.5), (-0.5, -0.5)])
_SMALL_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_PICTURE_FONT = re.compile(rb"(?i)bar.?code|[23].?of.?[59]|code.?(39|93|128)|idautomation|dings|dingbat")
_LEAST_CONTRAST = 16
_LEAST_REGION_PX = 5
_LEAST_SEGMENTS_A_LETTER = 8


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


def read(file: Path) -> Iterator[Page]:
    with opened(file) as (document, count):
        for number in range(1, count + 1):
            page = Page(file, f"page {number}", f"{file.stem}-page{number}.png")
            try:
                with sheet_of(document, number, str(file)) as sheet:
                    _read_page(page, sheet)
            except FileError as failure:
                page.problems.append(failure.problem)
            yield page


def _read_page(page: Page, sheet: pdfium.PdfPage) -> None:
    with contextlib.closing(sheet.get_textpage()) as layer:
        if layer.count_chars() > MAX_PDF_CHARACTERS:
            message = f"has over {MAX_PDF_CHARACTERS:,} characters, the limit for a page; remove the page."
            page.problems.append(error("over-limit", page.file, page.where, message))
            return
        words = find_words(_characters(layer))
    image = _draw(sheet)
    to_pixels, ink = _to_pixels(sheet, image), _ink_of_text(sheet, image)
    words = [word for word in words if _shows(_moved(word.ink, to_pixels), ink)]
    quads = _moved(np.reshape([word.box for word in words], (-1, 4, 2)), to_pixels)
    centres = shapely.STRtree(shapely.points(quads.mean(axis=1)))
    pictures = _regions(sheet.get_objects([raw.FPDF_PAGEOBJ_IMAGE]), to_pixels, image)
    # A detection in an ignored region is not scored, so a word there could only ever count as missed.
    in_pictures = set(centres.query(shapely.polygons(pictures), "contains")[1])
    shapes = [
        Shape(quad.ravel().tolist(), word.text, box in in_pictures or not any(map(str.isalnum, word.text)))
        for box, (word, quad) in enumerate(zip(words, quads, strict=True))
    ]
    if all(shape.ignore for shape in shapes):
        message = "has no visible text layer outside its pictures, so it is left out; label it as an image to use it."
        page.problems.append(warning("no-text-layer", page.file, page.where, message))
        return
    drawings = _regions(filter(_may_be_lettering, sheet.get_objects([raw.FPDF_PAGEOBJ_PATH])), to_pixels, image)
    frames = centres.query(shapely.polygons(drawings), "contains")[0]
    shapes += [Shape(quad.ravel().tolist(), ignore=True) for quad in (*pictures, *np.delete(drawings, frames, axis=0))]
    # Some programs make bold by printing twice.
    distinct = {tuple(map(round, shape.points)): shape for shape in shapes}
    page.with_shapes([(page.where, shape) for shape in distinct.values()], lambda shape: shape)
    page.embedded_image = cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _SMALL_PNG)[1].tobytes()


def _characters(layer: pdfium.PdfTextPage) -> Characters:
    handle, matrix = layer.raw, raw.FS_MATRIX()
    left, right, bottom, top, x, y = (ctypes.c_double() for _ in range(6))
    letters, fonts, rows = [], [], []
    is_picture_font: dict[int, bool] = {}
    for index in range(layer.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        # PDFium guesses line breaks, and wrongly in turned text.
        if code in (0x0A, 0x0D) and raw.FPDFText_IsGenerated(handle, index):
            continue
        raw.FPDFText_GetCharBox(handle, index, left, right, bottom, top)
        raw.FPDFText_GetCharOrigin(handle, index, x, y)
        raw.FPDFText_GetMatrix(handle, index, matrix)
        size = raw.FPDFText_GetFontSize(handle, index)
        axes = (size * matrix.a, size * matrix.b, size * matrix.c, size * matrix.d)
        rows.append((left.value, bottom.value, right.value, top.value, x.value, y.value, *axes))
        font = raw.FPDFTextObj_GetFont(raw.FPDFText_GetTextObject(handle, index))
        fonts.append(ctypes.addressof(font.contents) if font else 0)
        if fonts[-1] not in is_picture_font:
            name = ctypes.create_string_buffer(256)
            raw.FPDFFont_GetBaseFontName(font, name, len(name))
            is_picture_font[fonts[-1]] = bool(_PICTURE_FONT.search(name.value))
        letters.append(_letter(code, is_picture_font[fonts[-1]]))
    table = np.reshape(rows, (-1, 5, 2))
    return Characters("".join(letters), np.array(fonts), table[:, :2], table[:, 2], table[:, 3:])


def _letter(code: int, in_picture_font: bool) -> str:
    """Bar codes and dingbats are stored as letters, and are none. PDFium gives 2 for a hyphen that ends a line."""
    if code > 0x10FFFF or (in_picture_font and chr(code).isalnum()):
        return "\ufffd"
    return "-" if code == 2 else chr(code)


def _draw(sheet: pdfium.PdfPage) -> Image:
    """Without comments and form fields, whose text is not in the text layer."""
    return draw(sheet, PDF_DPI, annotations=False)


def _ink_of_text(sheet: pdfium.PdfPage, image: Image) -> Image:
    """[height, width]: how much each pixel changes when the text is taken away, which hidden text never does."""
    for text in sheet.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        raw.FPDFPageObj_SetIsActive(text, False)
    return np.asarray(cv2.cvtColor(cv2.absdiff(image, _draw(sheet)), cv2.COLOR_RGB2GRAY), np.uint8)


def _shows(quad: Doubles, ink: Image) -> bool:
    (left, top), (right, bottom) = (np.clip(ends, 0, ink.shape[::-1]) for ends in (quad.min(axis=0), quad.max(axis=0)))
    return bool((ink[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] >= _LEAST_CONTRAST).any())


def _to_pixels(sheet: pdfium.PdfPage, image: Image) -> Doubles:
    """[3, 2]: takes (x, y, 1) on the page to pixels, through the page's crop box and rotation."""
    height, width = image.shape[:2]
    converter = pdfium.PdfPosConv(sheet, (0, 0, width, height, 0))
    pixels = [(0, 0), (width, 0), (0, height)]
    return np.linalg.solve([(*converter.to_page(*pixel), 1) for pixel in pixels], pixels)


def _moved(points: Doubles, transform: Doubles) -> Doubles:
    return points @ transform[:2] + transform[2]


def _may_be_lettering(path: pdfium.PdfObject) -> bool:
    """Logos and headings are often drawn as filled outlines, which the text layer knows nothing of."""
    fill, stroke = ctypes.c_int(), ctypes.c_int()
    raw.FPDFPath_GetDrawMode(path, fill, stroke)
    return bool(fill.value) and raw.FPDFPath_CountSegments(path) >= _LEAST_SEGMENTS_A_LETTER


def _regions(parts: Iterable[pdfium.PdfObject], to_pixels: Doubles, image: Image) -> Doubles:
    """[n, 4, 2]: where they are in the image, but for those too thin to hold text."""
    quads = _moved(np.reshape([_corners_on_page(part) for part in parts], (-1, 4, 2)), to_pixels)
    return quads[np.ptp(np.clip(quads, 0, image.shape[1::-1]), axis=1).min(axis=1) >= _LEAST_REGION_PX]


def _corners_on_page(part: pdfium.PdfObject) -> Doubles:
    """PDFium gives an object's bounds within the form that holds it."""
    points = corners(*part.get_bounds())
    while (part := part.container) is not None:
        points = _moved(points, np.reshape(part.get_matrix().get(), (3, 2)))
    return points
