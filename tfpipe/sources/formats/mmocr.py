"""MMOCR 1.x: a `data_list` of images, each with its `instances`. Earlier versions wrote COCO."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, each_page, indexed
from tfpipe.sources.parsing.shapes import described, flat_points, numbers, rectangle


def read(file: Path) -> Iterator[Page]:
    return each_page(file, indexed("data_list", read_json(file)["data_list"]), _read_image)


def _read_image(page: Page, image: Any) -> Page:
    page.image = str(image["img_path"])
    page.with_size(image.get("height"), image.get("width"))
    return page.with_shapes(indexed(f"{page.where}.instances", image["instances"]), _read_instance)


def _read_instance(instance: Any) -> Shape:
    polygon = instance.get("polygon")
    return described(flat_points(polygon) if polygon else rectangle(*numbers(instance["bbox"], 4)), instance)
