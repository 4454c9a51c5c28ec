"""Opening a PDF and drawing its pages, for the label reader and for detection alike."""

import contextlib
import io
import math
import threading
from collections.abc import Iterator
from pathlib import Path

import pypdfium2 as pdfium
import pypdfium2.raw as raw

from tfpipe.east.types import Image
from tfpipe.sources.problems import MAX_PDF_PAGE_PIXELS, FileError, check_page_count, file_name

_POINTS_AN_INCH = 72

PDFIUM = threading.RLock()
"""PDFium must not be entered from two threads at once, even for different documents."""


@contextlib.contextmanager
def opened(source: Path | bytes) -> Iterator[tuple[pdfium.PdfDocument, int]]:
    """The document and its number of pages."""
    name = file_name(source)
    with contextlib.ExitStack() as stack:
        try:
            file = io.BytesIO(source) if isinstance(source, bytes) else stack.enter_context(source.open("rb"))
            with PDFIUM:
                document = pdfium.PdfDocument(file)
                count = len(document)
        except OSError as failure:
            raise FileError("unreadable-file", name, None, f"cannot be opened ({failure.strerror}).") from None
        except pdfium.PdfiumError as failure:
            if failure.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise FileError("unreadable-file", name, None, "is encrypted; save it without a password.") from None
            raise FileError("syntax", name, None, "is damaged, or is no PDF; copy or export it again.") from None
        try:
            check_page_count(name, count)
            yield document, count
        finally:
            with PDFIUM:
                document.close()


@contextlib.contextmanager
def sheet_of(document: pdfium.PdfDocument, number: int, name: str) -> Iterator[pdfium.PdfPage]:
    """A page by its number from 1. The block has PDFium to itself."""
    try:
        with PDFIUM, contextlib.closing(document[number - 1]) as sheet:
            yield sheet
    except pdfium.PdfiumError:
        raise FileError("syntax", name, f"page {number}", "is damaged; copy or export the PDF again.") from None


def draw(sheet: pdfium.PdfPage, dpi: float, *, annotations: bool) -> Image:
    """`annotations` are comments, stamps and form fields."""
    scale = min(dpi / _POINTS_AN_INCH, math.sqrt(MAX_PDF_PAGE_PIXELS / math.prod(sheet.get_size())))
    with contextlib.closing(sheet.render(scale, draw_annots=annotations, rev_byteorder=True)) as bitmap:
        return bitmap.to_numpy()[..., :3].copy()


def draw_page(source: Path | bytes, number: int, dpi: float) -> Image:
    """A page as a viewer shows it. The document is opened anew, since it keeps every picture that it has once drawn."""
    with opened(source) as (document, _):
        with PDFIUM:
            document.init_forms()
        with sheet_of(document, number, file_name(source)) as sheet:
            return draw(sheet, dpi, annotations=True)
