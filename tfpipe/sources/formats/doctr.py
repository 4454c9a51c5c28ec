"""docTR: a table by image name, whose `polygons` are a list, or a list for each class."""

from pathlib import Path
from typing import Any

from tfpipe.sources.label_file import read_json
from tfpipe.sources.page import Page, Shape, each_page, indexed
from tfpipe.sources.shapes import described, flat_points, numbers, rectangle


def read(file: Path) -> list[Page]:
    return each_page(file, [(name, (name, image)) for name, image in read_json(file).items()], _read_image)


def _read_image(page: Page, entry: tuple[str, Any]) -> Page:
    page.image, image = entry
    # docTR never reads the size, so files have its two numbers in either order.
    sides = numbers(image.get("img_dimensions") or [0, 0])[:2]
    page.with_size(*sides).with_size(*sides[::-1])
    by_class = image["polygons"] if isinstance(image["polygons"], dict) else {"": image["polygons"]}
    polygons = [
        (where, (category, polygon))
        for category, of_class in by_class.items()
        for where, polygon in indexed(f"{page.where}.{category or 'polygons'}", of_class)
    ]
    return page.with_shapes(polygons, _read_polygon)


def _read_polygon(entry: tuple[str, Any]) -> Shape:
    category, polygon = entry
    points = flat_points(polygon)
    return described(rectangle(*points) if len(points) == 4 else points, {}, category)
