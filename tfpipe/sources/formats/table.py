"""Every label format: its name, its files, how it is recognised and who reads it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from tfpipe.errors import InputError
from tfpipe.sources.formats import (
    coco,
    coco_text,
    cvat,
    doctr,
    dota,
    funsd,
    icdar2013,
    icdar2015,
    label_studio,
    labelme,
    mlt,
    mmocr,
    object_detection,
    paddleocr,
    polygons,
    rctw,
    td500,
    voc,
    yolo,
)
from tfpipe.sources.parsing.label_file import Row
from tfpipe.sources.parsing.page import Page

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".gt")

_PATH_AND_LIST = r"""(?m)^\ufeff? *"?[^\s\ufeff"[\]{}][^\n"{]{0,1000}"?[ \t,;]"?\[\s*\{\s*["']|\.\w+\t\[\]"""
_RECORDS_ENDING = re.compile(r"(?i)\.(tfrec|(tf)?records?)(-\d+-of-\d+)?(\.gz)?$")


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path], Iterable[Page]]
    suffixes: tuple[str, ...] = TEXT_SUFFIXES
    one_file_an_image: bool = False
    mark: str = ""
    """A pattern that the start of such a file holds."""
    claims: Callable[[Row], bool] | None = None
    """For a format without a mark: whether a line looks like one of its boxes."""
    holds_images: bool = False
    """Its files need no images beside them."""


def _read_pdf(file: Path) -> Iterable[Page]:
    from tfpipe.sources.formats import pdf  # PDFium takes a while to load, and most runs never need it.

    return pdf.read(file)


def _key(*names: str) -> str:
    return rf'"(?:{"|".join(names)})"\s*:'


# The first format that fits a file or a line has it, so the particular stand before the general.
FORMATS = (
    Format("paddleocr", paddleocr.read, (*TEXT_SUFFIXES, ".json"), mark=_PATH_AND_LIST),
    Format("yolo", yolo.read, one_file_an_image=True, claims=yolo.claims),
    Format("td500", td500.read, one_file_an_image=True, claims=td500.claims),
    Format("mlt", mlt.read, one_file_an_image=True, claims=mlt.claims),
    Format("dota", dota.read, one_file_an_image=True, claims=dota.claims),
    Format("rctw", rctw.read, one_file_an_image=True, claims=rctw.claims),
    Format(
        "polygons",
        polygons.read,
        (*TEXT_SUFFIXES, ".xml"),
        one_file_an_image=True,
        mark=r"<Annotations>\s*<image\s+file=",
        claims=polygons.claims,
    ),
    Format("icdar2015", icdar2015.read, one_file_an_image=True, claims=icdar2015.claims),
    Format("icdar2013", icdar2013.read, one_file_an_image=True, claims=icdar2013.claims),
    Format("labelme", labelme.read, (".json",), one_file_an_image=True, mark=_key("shapes", "imagePath", "imageData")),
    Format("funsd", funsd.read, (".json",), one_file_an_image=True, mark=_key("form") + r"\s*\["),
    Format("mmocr", mmocr.read, (".json",), mark=_key("data_list")),
    Format("coco-text", coco_text.read, (".json",), mark=_key("anns", "imgs", "imgToAnns")),
    Format("label-studio", label_studio.read, (".json",), mark=_key("original_width", "completed_by", "file_upload")),
    Format("coco", coco.read, (".json",), mark=rf"(?s)\A[^[{{]*\{{.*?{_key('file_name', 'image_id')}"),
    Format("doctr", doctr.read, (".json",), mark=_key("polygons")),
    Format("cvat", cvat.read, (".xml",), mark=r"<annotations[\s>]"),
    Format("voc", voc.read, (".xml",), one_file_an_image=True, mark=r"<annotation[\s>]"),
    Format("pdf", _read_pdf, (".pdf",), holds_images=True),
    Format("tf-object-detection", object_detection.read, (".record",), holds_images=True),
)
LABEL_SUFFIXES = frozenset(suffix for format in FORMATS for suffix in format.suffixes)
WITH_IMAGES = {suffix: format for format in FORMATS if format.holds_images for suffix in format.suffixes}

_OTHER_NAMES = {
    "icdar": "icdar2015",
    "sroie": "icdar2015",
    "msra-td500": "td500",
    "total-text": "polygons",
    "ctw1500": "polygons",
    "ppocrlabel": "paddleocr",
    "textocr": "coco-text",
    "pascal-voc": "voc",
    "rolabelimg": "voc",
    "yolo-obb": "yolo",
    "tfrecord": "tf-object-detection",
}


def label_suffix(file: Path) -> str:
    """In lower case, and `.record` for all the ways in which TFRecord files are named."""
    return ".record" if _RECORDS_ENDING.search(file.name) else file.suffix.lower()


def format_named(name: str) -> Format:
    def bare(name: str) -> str:
        return re.sub(r"[\W_]", "", name.casefold())

    wanted = next((bare(usual) for other, usual in _OTHER_NAMES.items() if bare(other) == bare(name)), bare(name))
    for format in FORMATS:
        if bare(format.name) == wanted:
            return format
    raise InputError(f"there is no label format {name!r}; choose from {format_names()}.")


def format_names() -> str:
    return ", ".join(sorted(format.name for format in FORMATS))
