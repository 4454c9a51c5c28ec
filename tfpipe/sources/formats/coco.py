"""COCO: lists of images and of annotations. `iscrowd` marks what is to be ignored."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, each_page, indexed
from tfpipe.sources.parsing.shapes import (
    clockwise_radians,
    described,
    flat_points,
    numbers,
    outline_of_runs,
    rectangle,
    unpacked_runs,
)
from tfpipe.sources.problems import FileError, Where, error, quoted

_STEPS = np.linspace(0, 1, 16)[:, None]
_CUBIC_WEIGHTS = (1, 3, 3, 1) * _STEPS ** np.arange(4) * (1 - _STEPS) ** np.arange(3, -1, -1)
_PRINTABLE_ASCII = 95


def read(file: Path) -> list[Page]:
    content = read_json(file)
    categories = {str(category["id"]): str(category["name"]) for category in content.get("categories") or []}

    def read_annotation(annotation: Any) -> Shape:
        attributes = annotation | (annotation.get("attributes") or {})
        # CVAT, which gives every shape the attribute `occluded`, sets `iscrowd` only to say that this is a mask.
        if isinstance(annotation.get("segmentation"), dict) and "occluded" in (annotation.get("attributes") or {}):
            attributes["iscrowd"] = 0
        category = str(annotation.get("category_id", ""))
        return described(_points(attributes), attributes, categories.get(category, category), _spelt(annotation))

    images, annotations = (indexed(name, content[name]) for name in ("images", "annotations"))
    return join_by_image_id(file, images, annotations, read_annotation)


def join_by_image_id(
    file: Path,
    images: Iterable[tuple[Where, Any]],
    annotations: Iterable[tuple[Where, Any]],
    read_annotation: Callable[[Any], Shape],
) -> list[Page]:
    by_image: dict[str, list[tuple[Where, Any]]] = {}
    for where, annotation in annotations:
        if not isinstance(annotation, dict) or "image_id" not in annotation:
            raise FileError("bad-entry", file, where, "has no 'image_id', so any image may lack a box; add it.")
        by_image.setdefault(str(annotation["image_id"]), []).append((where, annotation))
    pages_by_id: dict[str, Page] = {}

    def read_image(page: Page, image: Any) -> Page:
        page.image, image_id = str(image["file_name"]), str(image["id"])
        first = pages_by_id.setdefault(image_id, page)
        if first.image != page.image:
            message = f"two images have the id {quoted(image_id)}, so their boxes are mixed; give each its own."
            for sharer in (first, page):
                sharer.problems.append(error("bad-entry", file, sharer.where, message))
        page.split = str(image.get("set") or "")
        page.with_size(image.get("height"), image.get("width"))
        return page.with_shapes(by_image.get(image_id, []), read_annotation)

    pages = list(each_page(file, images, read_image))
    for image_id, ((where, _), *_) in by_image.items():
        if image_id not in pages_by_id:
            message = f"no image has the id {quoted(image_id)}; add the image or remove its annotations."
            pages.append(Page(file, where, problems=[error("bad-entry", file, where, message)]))
    return pages


def upright_box(annotation: Any) -> list[float]:
    left, top, width, height = numbers(annotation["bbox"], 4)
    if width < 0 or height < 0:
        raise ValueError(f"found the size {width:g}x{height:g}, where a bbox is [left, top, width, height]")
    return rectangle(left, top, left + width, top + height, clockwise_radians(annotation))


def _spelt(annotation: Any) -> str:
    """ABCNet's `rec` counts letters from the space on. The next number is an unknown letter, and the last pads."""
    codes = [int(code) for code in numbers(annotation["rec"])] if isinstance(annotation.get("rec"), list) else []
    if max(codes, default=0) > _PRINTABLE_ASCII + 1:
        return ""
    return "".join(
        chr(32 + code) if code < _PRINTABLE_ASCII else "\ufffd" for code in codes if code <= _PRINTABLE_ASCII
    )


def _points(annotation: Any) -> list[float]:
    """The closest outline that the annotation has."""
    parts = annotation.get("segmentation")
    if annotation.get("bezier_pts"):
        return (_CUBIC_WEIGHTS @ np.reshape(numbers(annotation["bezier_pts"], 16), (2, 4, 2))).ravel().tolist()
    if isinstance(parts, dict) and parts.get("counts"):
        runs = unpacked_runs(parts["counts"]) if isinstance(parts["counts"], str) else numbers(parts["counts"])
        # The runs go down the columns.
        return outline_of_runs(runs, *numbers(parts["size"], 2))[:, ::-1].ravel().tolist()
    if not isinstance(parts, list) or not any(parts):
        return upright_box(annotation)
    return [value for part in parts for value in flat_points(part)] if isinstance(parts[0], list) else numbers(parts)
