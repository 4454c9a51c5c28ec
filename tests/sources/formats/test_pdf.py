"""A PDF's words are measured against the pixels that its pages are drawn with."""

import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import matplotlib as mpl
import numpy as np
import pypdfium2 as pdfium
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath

from tfpipe.errors import InputError
from tfpipe.sources.audit import audit
from tfpipe.sources.images import read_image
from tfpipe.sources.labels import read_labels, survey

CAP_PX = 24 * 0.729 * 150 / 72
"""Of DejaVu Sans at 24 points."""


def sheet(*lines, font_type=42, draw=None, **style):
    figure, content = Figure((4, 3)), io.BytesIO()
    for number, line in enumerate(lines):
        figure.text(0.5, 0.5 - 0.15 * number, line, **{"size": 24, "ha": "center", "va": "center"} | style)
    if draw:
        draw(figure)
    with mpl.rc_context({"pdf.fonttype": font_type}):
        figure.savefig(content, format="pdf")
    return content.getvalue()


def joined(*contents, change=None):
    document, content = pdfium.PdfDocument.new(), io.BytesIO()
    for part in contents:
        document.import_pages(pdfium.PdfDocument(part))
    if change:
        change(document[0])
    document.save(content)
    return content.getvalue()


def photo(figure):
    axes = figure.add_axes((0, 0.75, 0.5, 0.25), frameon=False, xticks=[], yticks=[])
    axes.imshow(np.eye(4), aspect="auto")


def margins(sample):
    """[n, 4]: the pixels between each side of a box and the ink in it. No ink may lie outside the boxes."""
    ink = np.argwhere(read_image(sample.image)[..., 0] < 128)[:, ::-1] + 0.5
    edges = np.roll(sample.quads, -1, axis=1) - sample.quads
    inwards = edges[..., ::-1] * (-1, 1) / np.linalg.norm(edges, axis=2, keepdims=True)
    depths = np.einsum("nspd,nsd->nsp", ink - sample.quads[:, :, None], inwards)
    inside = (depths > 0).all(axis=1)
    assert inside.any(axis=0).all()
    return np.array([depth[:, own].min(axis=1) for depth, own in zip(depths, inside, strict=True)])


@pytest.mark.parametrize(("degrees", "font_type"), [(0, 42), (0, 3), (20, 3), (45, 42), (90, 42), (180, 3), (-50, 42)])
def test_a_words_box_is_its_ink_and_a_margin_at_any_angle(files, degrees, font_type):
    (sample,) = read_labels(files({"a.pdf": sheet("Hungry Tom", rotation=degrees, font_type=font_type)}))
    assert (sample.name, sample.texts, sample.ignore.any()) == ("a-page1.png", ("Hungry", "Tom"), False)
    np.testing.assert_allclose(margins(sample), 0.15 * CAP_PX, atol=2.5)


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_boxes_follow_a_pages_rotation_and_crop_box(files, degrees):
    def change(page):
        page.set_cropbox(30, 85, 280, 200)
        page.set_rotation(degrees)

    (sample,) = read_labels(files({"a.pdf": joined(sheet("Hungry Tom", "", "cropped"), change=change)}))
    assert (sample.texts, sorted(read_image(sample.image).shape)) == (("Hungry", "Tom"), [3, 240, 521])
    np.testing.assert_allclose(margins(sample), 0.15 * CAP_PX, atol=2.5)


def test_a_word_of_small_letters_is_as_high_as_a_capital(files):
    (sample,) = read_labels(files({"a.pdf": sheet("HE warms")}))
    np.testing.assert_allclose(np.ptp(sample.quads[..., 1], axis=1), 1.3 * CAP_PX, atol=2)


def test_leaders_rules_and_lone_signs_are_no_words(files):
    (sample,) = read_labels(files({"a.pdf": sheet("Total......$5", "Name____ . . .", "& U.S.")}))
    assert dict(zip(sample.texts, sample.ignore.tolist(), strict=True)) == {
        "Total": False,
        "$5": False,
        "Name": False,
        "&": True,
        "U.S.": False,
    }


def test_what_is_set_in_a_bar_code_font_is_no_word(files):
    content = sheet("Seen", draw=lambda figure: figure.text(0.1, 0.1, "12345", family="DejaVu Serif"))
    (sample,) = read_labels(files({"a.pdf": content.replace(b"DejaVuSerif", b"Free3of9Ext")}))
    assert sample.ignore.tolist() == [False, True]


def test_text_that_cannot_be_seen_gives_no_box(files):
    def hide(figure):
        figure.text(0.1, 0.9, "white", color="white")
        figure.text(0.1, 0.8, "clear", alpha=0)
        figure.text(0.1, 0.1, "covered")
        figure.add_artist(mpl.patches.Rectangle((0, 0), 1, 0.2, color="black", zorder=9))

    assert read_labels(files({"a.pdf": sheet("Seen", draw=hide)}))[0].texts == ("Seen",)


def test_a_picture_and_drawn_lettering_are_ignored_regions(files):
    def draw(figure):
        photo(figure)
        figure.add_artist(PathPatch(TextPath((0.1, 0.1), "Logo", 0.1), color="black", linewidth=0))

    (sample,) = read_labels(files({"a.pdf": sheet("Seen", draw=draw)}))
    assert sample.ignore.tolist() == [False, True, True]
    np.testing.assert_allclose(sample.quads[1], [[0, 0], [300, 0], [300, 112.5], [0, 112.5]], atol=2)
    rest = cv2.fillPoly(read_image(sample.image), sample.quads.round().astype(int), (255,) * 3)
    assert (rest < 128).sum() < 0.01 * (read_image(sample.image)[300:] < 128).sum()


def test_a_page_without_a_text_layer_is_left_out(files):
    root = files({"a.pdf": joined(sheet(draw=photo), sheet("Seen"), sheet()), "scan.pdf": sheet(draw=photo)})
    found = audit(root / "a.pdf")
    assert [entry.sample.name for entry in found.entries] == ["a-page2.png"]
    assert [(problem.kind, problem.where) for problem in found.problems] == [
        ("no-text-layer", "page 1"),
        ("no-text-layer", "page 3"),
    ]
    with pytest.raises(InputError, match="has no visible text layer"):
        read_labels(root / "scan.pdf")


def test_damaged_encrypted_and_overlong_files_are_named_and_can_be_skipped(files):
    sound = sheet("Seen")
    lock = b"/Encrypt << /Filter /Standard /V 1 /R 2 /P -1 /O (%s) /U (%s) >> /Root" % (b"o" * 32, b"u" * 32)
    book, long = pdfium.PdfDocument.new(), io.BytesIO()
    for _ in range(2001):
        book.new_page(9, 9)
    book.save(long)
    root = files({"a.pdf": sound, "cut.pdf": sound[:500], "locked.pdf": sound.replace(b"/Root", lock)})
    with pytest.raises(InputError, match=r"cut\.pdf: is damaged.*\n.*locked\.pdf: is encrypted.*\n.*2,001 pages"):
        read_labels(files({"long.pdf": long.getvalue()}))
    assert [sample.name for sample in read_labels(root, skip_bad=True)] == ["a-page1.png"]


def test_a_huge_page_is_drawn_smaller_and_held_images_have_a_limit(files, monkeypatch):
    root = files({"a.pdf": joined(sheet("Seen"), change=lambda page: page.set_mediabox(0, 0, 14_400, 14_400))})
    (sample,) = read_labels(root)
    assert read_image(sample.image).shape == pytest.approx((4000, 4000, 3), abs=1)
    monkeypatch.setattr("tfpipe.sources.labels.MAX_EMBEDDED_BYTES", 100)
    with pytest.raises(InputError, match="the limit for one source"):
        read_labels(files({"a.pdf": sheet("Seen")}))


def test_a_pdf_among_labelled_images_does_not_take_their_place(files):
    root = files({"img/a.png": (200, 100), "img/paper.pdf": sheet("Seen"), "gt/a.txt": "10,10,110,10,110,40,10,40,x"})
    formats = [survey(root / source).format for source in (".", "img", "img/paper.pdf")]
    assert formats == ["icdar2015", "icdar2015", "pdf"]


def test_threads_may_read_at_once(files):
    root = files({"a.pdf": joined(*[sheet("Hungry Tom")] * 4)})
    with ThreadPoolExecutor(4) as pool:
        reads = [[(one.image, one.quads.tolist()) for one in samples] for samples in pool.map(read_labels, [root] * 4)]
    assert reads == [reads[0][:1] * 4] * 4
