"""CVAT for images 1.1: one XML file, with a shape's text and flags among its attributes."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from tfpipe.sources.parsing.label_file import line_of, read_xml
from tfpipe.sources.parsing.page import Page, Shape, each_page
from tfpipe.sources.parsing.shapes import (
    centred_rectangle,
    clockwise_radians,
    described,
    numbers,
    outline_of_runs,
    outline_only,
    rectangle,
)
from tfpipe.sources.problems import FileError


def read(file: Path) -> Iterator[Page]:
    root = read_xml(file)
    if (track := root.find("track")) is not None:
        raise FileError("bad-entry", file, line_of(track), "holds video tracks; export as 'CVAT for images'.")
    return each_page(file, [(line_of(image), image) for image in root.iterfind("image")], _read_image)


def _read_image(page: Page, image: Element) -> Page:
    # A project's export puts each subset's images in a folder of that name.
    page.image = "/".join(filter(None, (image.get("subset"), image.attrib["name"])))
    page.with_size(image.get("height"), image.get("width"))
    shapes = [(line_of(shape), shape) for shape in image if shape.tag != "tag"]
    return page.with_shapes(shapes, _read_shape)


def _read_shape(element: Element) -> Shape:
    attributes = {child.get("name", ""): child.text for child in element.iterfind("attribute")}
    shape = described(_points(element), attributes, element.get("label", ""))
    return shape if element.tag in ("box", "polygon", "ellipse", "mask") else outline_only(shape, element.tag)


def _points(element: Element) -> list[float]:
    def values(*names: str) -> list[float]:
        return numbers([element.attrib[name] for name in names])

    radians = clockwise_radians(element.attrib)
    if element.tag == "box":
        left, top, right, bottom = values("xtl", "ytl", "xbr", "ybr")
        return rectangle(left, top, right, bottom, radians)
    if element.tag == "ellipse":
        x, y, across, down = values("cx", "cy", "rx", "ry")
        return centred_rectangle(x, y, 2 * across, 2 * down, radians)
    if element.tag == "mask":
        left, top, width, height = values("left", "top", "width", "height")
        outline = outline_of_runs(numbers(element.attrib["rle"].split(",")), width, height)
        return np.add(outline, (left, top)).ravel().tolist()
    if element.tag == "skeleton":
        return [value for joint in element.iterfind("points[@points]") for value in _points(joint)]
    if "points" not in element.attrib:
        raise ValueError(f"a <{element.tag}> shape is not read; draw a box or a polygon.")
    return numbers(re.split("[,;]", element.attrib["points"]))
