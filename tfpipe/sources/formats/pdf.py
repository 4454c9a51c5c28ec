"""A PDF with a text layer: each page is drawn as an image, and its characters give the boxes of its words."""

import contextlib
import ctypes
import math
import re
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
import shapely

from tfpipe.east.types import Image
from tfpipe.sources.formats.pdf_words import Characters, Doubles, corners, find_words
from tfpipe.sources.limits import MAX_PDF_CHARACTERS, MAX_PDF_PAGE_PIXELS, MAX_PDF_PAGES
from tfpipe.sources.page import Page, Shape
from tfpipe.sources.problems import FileError, error, warning

_PIXELS_A_POINT = 150 / 72
_SMALL_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_PICTURE_FONT = re.compile(rb"(?i)bar.?code|[23].?of.?[59]|code.?(39|93|128)|idautomation|dings|dingbat")
_LEAST_CONTRAST = 16
_LEAST_REGION_PX = 5
_LEAST_SEGMENTS_A_LETTER = 8

# PDFium must not be entered from two threads at once, even for different documents.
_PDFIUM = threading.RLock()


def read(file: Path) -> Iterator[Page]:
    with _opened(file) as (document, count):
        if count > MAX_PDF_PAGES:
            message = f"has {count:,} pages, over the limit of {MAX_PDF_PAGES:,}; split it."
            raise FileError("over-limit", file, None, message)
        for number in range(1, count + 1):
            page = Page(file, f"page {number}", f"{file.stem}-page{number}.png")
            try:
                with _PDFIUM, contextlib.closing(document[number - 1]) as sheet:
                    _read_page(page, sheet)
            except pdfium.PdfiumError:
                page.problems.append(error("syntax", file, page.where, "is damaged; copy or export the PDF again."))
            yield page


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[tuple[pdfium.PdfDocument, int]]:
    """The document and its number of pages."""
    with contextlib.ExitStack() as stack:
        try:
            with _PDFIUM:
                document = pdfium.PdfDocument(stack.enter_context(file.open("rb")))
                count = len(document)
        except OSError as failure:
            raise FileError("unreadable-file", file, None, f"cannot be opened ({failure.strerror}).") from None
        except pdfium.PdfiumError as failure:
            if failure.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise FileError("unreadable-file", file, None, "is encrypted; save it without a password.") from None
            raise FileError("syntax", file, None, "is damaged, or is no PDF; copy or export it again.") from None
        try:
            yield document, count
        finally:
            with _PDFIUM:
                document.close()


def _read_page(page: Page, sheet: pdfium.PdfPage) -> None:
    with contextlib.closing(sheet.get_textpage()) as layer:
        if layer.count_chars() > MAX_PDF_CHARACTERS:
            message = f"has over {MAX_PDF_CHARACTERS:,} characters, the limit for a page; remove the page."
            page.problems.append(error("over-limit", page.file, page.where, message))
            return
        words = find_words(_characters(layer))
    scale = min(_PIXELS_A_POINT, math.sqrt(MAX_PDF_PAGE_PIXELS / math.prod(sheet.get_size())))
    image = _draw(sheet, scale)
    to_pixels, ink = _to_pixels(sheet, image), _ink_of_text(sheet, scale, image)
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


def _draw(sheet: pdfium.PdfPage, scale: float) -> Image:
    """Without comments and form fields, whose text is not in the text layer."""
    with contextlib.closing(sheet.render(scale, draw_annots=False, rev_byteorder=True)) as bitmap:
        return bitmap.to_numpy()[..., :3].copy()


def _ink_of_text(sheet: pdfium.PdfPage, scale: float, image: Image) -> Image:
    """[height, width]: how much each pixel changes when the text is taken away, which hidden text never does."""
    for text in sheet.get_objects([raw.FPDF_PAGEOBJ_TEXT]):
        raw.FPDFPageObj_SetIsActive(text, False)
    return np.asarray(cv2.cvtColor(cv2.absdiff(image, _draw(sheet, scale)), cv2.COLOR_RGB2GRAY), np.uint8)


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
