"""Files to text beside RapidOCR, with the same recogniser; and the memory that a long PDF takes."""

import collections
import importlib.util
import io
import os
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import shapely

import tfpipe
from tfpipe._common.machine import usable_cores
from tools.benchmarks import image_inputs as images
from tools.benchmarks.harness import Call, Command, Job, Table
from tools.benchmarks.workspace import Workspace, made_once

_RAPIDOCR_MODELS = {
    "Det": "PP-OCRv6_det_small.onnx",
    "Cls": "ch_ppocr_mobile_v2.0_cls_mobile.onnx",
    "Rec": "PP-OCRv6_rec_small.onnx",
}
_VALIDATION_PHOTOS = 100
_PDF_LENGTHS = (20, 200)

Read = tuple[Sequence, Sequence[str]]
"""An image's quads and their texts."""


def bag_of_words(samples: Sequence, results: Sequence[Read], exact: bool) -> str:
    """Each image's words are matched wherever they stand. Unless `exact`, case and outer punctuation do not count.

    An unmatched word is set aside if a quarter of its box lies in illegible ones.
    """

    def words(text: str) -> list[str]:
        return [word for part in text.split() if (word := part if exact else part.upper().strip(string.punctuation))]

    matched = false = missed = 0
    for sample, (quads, texts) in zip(samples, results, strict=True):
        left = collections.Counter(words(" ".join(np.array(sample.texts, object)[~sample.ignore])))
        illegible = shapely.union_all(shapely.make_valid(shapely.polygons(sample.quads[sample.ignore])))
        boxes = shapely.make_valid(shapely.polygons(np.reshape(quads, (-1, 4, 2))))
        excused = shapely.area(shapely.intersection(boxes, illegible)) >= shapely.area(boxes) / 4
        for is_excused, text in sorted(zip(excused, texts, strict=True)):
            for word in words(text):
                if left[word]:
                    left[word] -= 1
                    matched += 1
                elif not is_excused:
                    false += 1
        missed += left.total()
    precision, recall = matched / max(matched + false, 1), matched / max(matched + missed, 1)
    return f"F {2 * matched / max(2 * matched + false + missed, 1):.3f}, precision {precision:.3f}, recall {recall:.3f}"


def _packaged(model: str) -> str:
    return str(Path(importlib.util.find_spec("rapidocr").origin).with_name("models") / _RAPIDOCR_MODELS[model])


def ours() -> Callable[[Path], Read]:
    reader = tfpipe.TextReader(_packaged("Rec"))

    def read(path: Path) -> Read:
        words = reader(path).words
        return words.quads, words.texts

    return read


def rapidocr() -> Callable[[Path], Read]:
    from rapidocr import RapidOCR

    settings = {"Global.log_level": "error", "EngineConfig.onnxruntime.intra_op_num_threads": usable_cores()}
    engine = RapidOCR(params=settings | {f"{model}.model_path": _packaged(model) for model in _RAPIDOCR_MODELS})

    def read(path: Path) -> Read:
        result = engine(path)
        return (result.boxes, result.txts) if getattr(result, "txts", None) else ((), ())

    return read


def files_to_text(make: Callable[[], Callable[[Path], Read]], folder: Path, last: int, exact: bool) -> Job:
    """One image at a time, on the `last` of a folder or with 0 on all."""
    samples, read, results = tfpipe.read_labels(folder)[-last:], make(), []
    read(samples[0].image)

    def work() -> int:
        results[:] = (read(sample.image) for sample in samples)
        return len(samples)

    return Job(work, lambda: bag_of_words(samples, results, exact))


@made_once
def scanned_pdfs(folder: Path, workspace: Workspace) -> None:
    """A4 at 150 dpi. Each page holds a JPEG of its own, with a scanner's grain."""
    import pypdfium2 as pdfium
    from PIL import Image, ImageDraw, ImageFont

    page = Image.fromarray(np.random.default_rng(0).integers(225, 250, (1754, 1240), np.uint8))
    text = "The harbour market opens on Sunday morning\n" * 20
    ImageDraw.Draw(page).multiline_text((120, 120), text, 25, ImageFont.load_default(44), spacing=30)
    page.save(content := io.BytesIO(), "PDF", resolution=150, quality=85)
    for length in _PDF_LENGTHS:
        book = pdfium.PdfDocument.new()
        for _ in range(length):
            book.import_pages(pdfium.PdfDocument(content.getvalue()))
        book.save(folder / f"{length}.pdf")


def _beside_rapidocr(title: str, folder: str, last: int, exact: bool) -> Table:
    chains = {"`TextReader`": ours, "RapidOCR": rapidocr}
    arguments = (images.public_sets / folder, last, exact)
    # Both rows need the peer, which holds the recogniser.
    rows = [Call(name, files_to_text, make, *arguments, peer="rapidocr") for name, make in chains.items()]
    return Table(f"File to text, {title}", rows)


TABLES = [
    Table(
        "A scanned PDF",
        [
            Command(f"`detect --scale 0.5`, {length} pages", "detect", scanned_pdfs / f"{length}.pdf", "--scale", 0.5)
            for length in _PDF_LENGTHS
        ],
    )
]
if "TFPIPE_TEST_DATA" in os.environ:
    TABLES += [
        _beside_rapidocr("forms", "validation/forms", 0, True),
        _beside_rapidocr("street photos", "icdar2015/train", _VALIDATION_PHOTOS, False),
    ]
