"""docTR: a table by image name, whose `polygons` are a list, or a list for each class.

docTR-Labeler adds the lists `labels`, of texts, and `types`, of classes.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, each_page, indexed
from tfpipe.sources.parsing.shapes import described, flat_points, numbers, rectangle
from tfpipe.sources.problems import quoted


def read(file: Path) -> Iterator[Page]:
    return each_page(file, [(name, (name, image)) for name, image in read_json(file).items()], _read_image)


def _read_image(page: Page, entry: tuple[str, Any]) -> Page:
    page.image, image = entry
    # docTR never reads the size, so files have its two numbers in either order.
    sides = numbers(image.get("img_dimensions") or [0, 0])[:2]
    page.with_size(*sides).with_size(*sides[::-1])
    by_class = image["polygons"] if isinstance(image["polygons"], dict) else {"": image["polygons"]}
    polygons = []
    for category, of_class in by_class.items():
        entries = indexed(f"{page.where}.{category or 'polygons'}", of_class)
        texts, classes = (_beside(image, key, category, len(entries)) for key in ("labels", "types"))
        for (where, polygon), text, own_class in zip(entries, texts, classes, strict=True):
            polygons.append((where, (category or own_class, text, polygon)))
    return page.with_shapes(polygons, _read_polygon)


def _beside(image: Any, key: str, category: str, count: int) -> list[str]:
    values = image.get(key)
    values = values.get(category) if isinstance(values, dict) else values
    if values and (not isinstance(values, list) or len(values) != count):
        raise ValueError(f"found {quoted(values)} where {key!r} should have one entry for each of {count} polygons")
    return ["" if value is None else str(value) for value in values or [""] * count]


def _read_polygon(entry: tuple[str, str, Any]) -> Shape:
    category, text, polygon = entry
    points = flat_points(polygon)
    return described(rectangle(*points) if len(points) == 4 else points, {}, category, text)
