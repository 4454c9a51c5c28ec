"""COCO-Text (versions 1 and 2) and TextOCR: COCO's lists as tables by id, with legibility and text."""

from pathlib import Path
from typing import Any

from tfpipe.sources.formats.coco import join_by_image_id, upright_box
from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import described, flat_points


def read(file: Path) -> list[Page]:
    content = read_json(file)
    images, annotations = (
        [(f"{name}[{key}]", item) for key, item in content[name].items()] for name in ("imgs", "anns")
    )
    return join_by_image_id(file, images, annotations, _read_annotation)


def _read_annotation(annotation: Any) -> Shape:
    outline = annotation.get("mask") or annotation.get("polygon") or annotation.get("points")
    shape = described(flat_points(outline) if outline else upright_box(annotation), annotation)
    # TextOCR has no legibility, and writes a full stop for what cannot be read.
    return shape._replace(ignore=True) if shape.text == "." and "legibility" not in annotation else shape
