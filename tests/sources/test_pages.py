"""The pages of documents, as `detect` and `read_pages` see them."""

import io
import subprocess
import sys

import numpy as np
import PIL.Image
import pypdfium2 as pdfium
import pytest

import tfpipe

FILLED_FORM = b"""%PDF-1.4
1 0 obj << /Type /Catalog /Pages 2 0 R /AcroForm << /Fields [4 0 R] /NeedAppearances true
  /DR << /Font << /Helv << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >> >> >> >> endobj
2 0 obj << /Type /Pages /Kids [3 0 R] /Count 1 >> endobj
3 0 obj << /Type /Page /Parent 2 0 R /MediaBox [0 0 144 72] /Rotate 90 /Annots [4 0 R] >> endobj
4 0 obj << /Type /Annot /Subtype /Widget /FT /Tx /T (name) /V (Ada Lovelace) /DA (/Helv 18 Tf 0 g) /F 4
  /Rect [10 20 134 50] >> endobj
trailer << /Root 1 0 R >>
"""

# It runs in a new process, since a heap that other tests have left full of holes grows resident without a leak.
MEMORY_AT_EACH_PAGE = """
import sys, psutil, tfpipe
for _ in tfpipe.read_pages(sys.argv[1]):
    print(psutil.Process().memory_info().rss)
"""


def document(format, pages, **settings):
    first, *others = map(PIL.Image.fromarray, pages)
    first.save(content := io.BytesIO(), format, save_all=True, append_images=others, **settings)
    return content.getvalue()


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_pages_can_be_counted_picked_and_sliced(format):
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]
    pages = tfpipe.read_pages(document(format, [np.full((24, 48, 3), colour, np.uint8) for colour in colours]), dpi=72)
    assert (len(pages), pages[-1].shape) == (3, (24, 48, 3))
    np.testing.assert_allclose([page[9, 9] for page in pages[1:]], colours[1:], atol=3)


def test_a_pdf_is_drawn_as_a_viewer_shows_it_with_its_fields_filled_in():
    (page,) = tfpipe.read_pages(FILLED_FORM)
    assert page.shape == (300, 150, 3)
    assert (page < 64).all(axis=2).sum() > 500


def test_a_scanned_pdf_of_200_pages_is_read_in_flat_memory(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (500, 500), np.uint8)
    scan, book = pdfium.PdfDocument(document("PDF", [noise], quality=100, resolution=720)), pdfium.PdfDocument.new()
    for _ in range(200):
        book.import_pages(scan)
    book.save(tmp_path / "book.pdf")
    command = [sys.executable, "-c", MEMORY_AT_EACH_PAGE, tmp_path / "book.pdf"]
    used = list(map(int, subprocess.check_output(command).split()))
    assert len(used) == 200
    assert max(used[20:]) - used[20] < (tmp_path / "book.pdf").stat().st_size / 10


@pytest.mark.parametrize("format", ["PDF", "TIFF"])
def test_a_document_over_the_limit_of_pages_is_refused(format, monkeypatch):
    monkeypatch.setattr("tfpipe.sources.problems.MAX_PAGES", 2)
    with pytest.raises(tfpipe.InputError, match="has 3 pages, over the limit of 2"):
        tfpipe.read_pages(document(format, np.zeros((3, 8, 8), np.uint8)))


@pytest.mark.parametrize("dpi", [0, 1e5, float("nan")])
def test_a_resolution_that_makes_no_sense_is_refused(dpi):
    with pytest.raises(tfpipe.InputError, match="from 10 to 1200"):
        tfpipe.read_pages(FILLED_FORM, dpi=dpi)
