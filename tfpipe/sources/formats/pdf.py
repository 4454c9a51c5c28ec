"""A PDF with a text layer: each page is drawn as an image, and its characters give the boxes of its words."""

import contextlib
import ctypes
import math
import threading
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pypdfium2 as pdfium
import pypdfium2.raw as raw
import shapely

from tfpipe.east.types import Image
from tfpipe.sources.formats.pdf_words import Characters, Doubles, find_words
from tfpipe.sources.limits import MAX_PDF_CHARACTERS, MAX_PDF_PAGE_PIXELS, MAX_PDF_PAGES
from tfpipe.sources.page import Page, Shape
from tfpipe.sources.problems import FileError, error, warning

_PIXELS_A_POINT = 150 / 72
_SMALL_PNG = (cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)
_LEAST_CONTRAST = 16
_LEAST_PICTURE_PX = 5
"""Anything thinner is a rule, and can hold no text."""

# PDFium must not be entered from two threads at once, even for different documents.
_PDFIUM = threading.Lock()


def read(file: Path) -> Iterator[Page]:
    with _PDFIUM:
        document = _open(file)
        count = len(document)
    try:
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
    finally:
        with _PDFIUM:
            document.close()


def _open(file: Path) -> pdfium.PdfDocument:
    try:
        return pdfium.PdfDocument(file.open("rb"), autoclose=True)
    except OSError as failure:
        raise FileError("unreadable-file", file, None, f"cannot be opened ({failure.strerror}).") from None
    except pdfium.PdfiumError as failure:
        if failure.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise FileError("unreadable-file", file, None, "is encrypted; save a copy without the password.") from None
        raise FileError("syntax", file, None, "is damaged, or is no PDF; copy or export it again.") from None


def _read_page(page: Page, sheet: pdfium.PdfPage) -> None:
    with contextlib.closing(sheet.get_textpage()) as layer:
        if layer.count_chars() > MAX_PDF_CHARACTERS:
            message = f"has over {MAX_PDF_CHARACTERS:,} characters, the limit for a page; remove the page."
            page.problems.append(error("over-limit", page.file, page.where, message))
            return
        words = find_words(_characters(layer))
    scale = min(_PIXELS_A_POINT, math.sqrt(MAX_PDF_PAGE_PIXELS / math.prod(sheet.get_size())))
    image = _draw(sheet, scale)
    to_pixels = _to_pixels(sheet, image)
    pictures = [
        quad
        for picture in sheet.get_objects([raw.FPDF_PAGEOBJ_IMAGE])
        if _is_wide(quad := _quad(picture, to_pixels), image)
    ]
    in_pictures = shapely.union_all([shapely.Polygon(quad) for quad in pictures])
    ink = _ink_of_text(sheet, scale, image)
    shapes: dict[tuple[float, ...], Shape] = {}
    for word in words:
        quad = _moved(word.box, to_pixels)
        if _shows(_moved(word.ink, to_pixels), ink):
            # A detection in an ignored region is not scored, so a word there could only ever count as missed.
            is_ignored = not any(map(str.isalnum, word.text)) or in_pictures.contains(shapely.Point(quad.mean(axis=0)))
            shapes.setdefault(tuple(quad.round().flat), Shape(quad.ravel().tolist(), word.text, is_ignored))
    if all(shape.ignore for shape in shapes.values()):
        message = "has no visible text layer outside its pictures, so it is left out; label it as an image to use it."
        page.problems.append(warning("no-text-layer", page.file, page.where, message))
        return
    regions = [*shapes.values(), *(Shape(quad.ravel().tolist(), ignore=True) for quad in pictures)]
    page.with_shapes([(page.where, shape) for shape in regions], lambda shape: shape)
    page.embedded_image = cv2.imencode(".png", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), _SMALL_PNG)[1].tobytes()


def _characters(layer: pdfium.PdfTextPage) -> Characters:
    handle, matrix = layer.raw, raw.FS_MATRIX()
    left, right, bottom, top, x, y = (ctypes.c_double() for _ in range(6))
    letters, fonts, rows = [], [], []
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
        letters.append("-" if code == 2 else chr(code) if code <= 0x10FFFF else "\ufffd")  # 2 is a line's last hyphen.
    table = np.reshape(rows, (-1, 5, 2))
    return Characters("".join(letters), np.array(fonts), table[:, :2], table[:, 2], table[:, 3:])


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
    corners = [(0, 0), (width, 0), (0, height)]
    return np.linalg.solve([(*converter.to_page(*corner), 1) for corner in corners], corners)


def _moved(points: Doubles, transform: Doubles) -> Doubles:
    return points @ transform[:2] + transform[2]


def _quad(picture: pdfium.PdfObject, to_pixels: Doubles) -> Doubles:
    """A picture is a unit square, moved by its own matrix and by those of the forms around it."""
    corners = np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])
    part: pdfium.PdfObject | None = picture
    while part is not None:
        corners, part = _moved(corners, np.reshape(part.get_matrix().get(), (3, 2))), part.container
    return _moved(corners, to_pixels)


def _is_wide(quad: Doubles, image: Image) -> bool:
    visible = np.clip(quad, 0, image.shape[1::-1])
    return bool(np.ptp(visible, axis=0).min() >= _LEAST_PICTURE_PX)
