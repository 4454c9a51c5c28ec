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
    icdar2013,
    icdar2015,
    label_studio,
    labelme,
    mlt,
    mmocr,
    paddleocr,
    pdf,
    polygons,
    td500,
    voc,
    yolo,
)
from tfpipe.sources.page import Page
from tfpipe.sources.rows import Row

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".gt")


@dataclass(frozen=True)
class Format:
    name: str
    read: Callable[[Path], Iterable[Page]]
    suffixes: tuple[str, ...] = TEXT_SUFFIXES
    one_file_an_image: bool = False
    mark: str = ""
    """A pattern that the start of such a file holds."""
    claims: Callable[[Row], bool] | None = None
    """Or whether a line looks like one of its boxes."""
    holds_images: bool = False
    """Its files need no images beside them."""


def _key(*names: str) -> str:
    return rf'"(?:{"|".join(names)})"\s*:'


# The first format that fits a file or a line has it, so the particular stand before the general.
FORMATS = (
    Format("paddleocr", paddleocr.read, mark=r'\[\s*\{\s*["\']+(transcription|points|difficult)|\.\w+\t\[\]'),
    Format("yolo", yolo.read, one_file_an_image=True, claims=yolo.claims),
    Format("td500", td500.read, one_file_an_image=True, claims=td500.claims),
    Format("mlt", mlt.read, one_file_an_image=True, claims=mlt.claims),
    Format("polygons", polygons.read, one_file_an_image=True, claims=polygons.claims),
    Format("icdar2015", icdar2015.read, one_file_an_image=True, claims=icdar2015.claims),
    Format("icdar2013", icdar2013.read, one_file_an_image=True, claims=icdar2013.claims),
    Format("labelme", labelme.read, (".json",), one_file_an_image=True, mark=_key("shapes", "imagePath", "imageData")),
    Format("mmocr", mmocr.read, (".json",), mark=_key("data_list")),
    Format("coco-text", coco_text.read, (".json",), mark=_key("anns", "imgs", "imgToAnns")),
    Format("label-studio", label_studio.read, (".json",), mark=_key("original_width", "completed_by", "file_upload")),
    Format("coco", coco.read, (".json",), mark=rf"(?s)\A[^[{{]*\{{.*?{_key('file_name', 'image_id')}"),
    Format("doctr", doctr.read, (".json",), mark=_key("polygons")),
    Format("cvat", cvat.read, (".xml",), mark=r"<annotations[\s>]"),
    Format("voc", voc.read, (".xml",), one_file_an_image=True, mark=r"<annotation[\s>]"),
    Format("pdf", pdf.read, (".pdf",), holds_images=True),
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
}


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
