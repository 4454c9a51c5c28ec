"""Pascal VOC, as LabelImg, roLabelImg and CVAT write it: an XML file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from tfpipe.sources.parsing.label_file import line_of, read_xml
from tfpipe.sources.parsing.page import Page, Shape
from tfpipe.sources.parsing.shapes import centred_rectangle, clockwise_radians, described, numbers, rectangle
from tfpipe.sources.problems import MAX_IMAGE_LABEL_BYTES

_NO_FLAGS = ("name", "id", "text", "transcription", "type", "pose", "score", "confidence", "rotation")


def read(file: Path) -> list[Page]:
    root = read_xml(file, MAX_IMAGE_LABEL_BYTES)
    if root.tag != "annotation":
        raise ValueError(f"starts with <{root.tag}>, where Pascal VOC has <annotation>")
    page = Page(file, image=root.findtext("filename", "").strip())
    page.with_size(root.findtext("size/height", "").strip(), root.findtext("size/width", "").strip())
    # LabelMe's web tool keeps the objects that were deleted.
    objects = [element for element in root.iter("object") if element.findtext("deleted", "").strip() != "1"]
    return [page.with_shapes([(line_of(element), element) for element in objects], _read_object)]


def _read_object(element: Element) -> Shape:
    attributes = {child.tag: (child.text or "").strip() for child in element}
    name = attributes.get("name", "")
    flags = {tag: True for tag, value in attributes.items() if value == "1" and not tag.lower().endswith(_NO_FLAGS)}
    for attribute in element.iterfind("attributes/attribute"):
        attributes[attribute.findtext("name", "")] = attribute.findtext("value", "")
    return described(_points(element, clockwise_radians(attributes)), attributes | flags, name, name)


def _points(element: Element, radians: float) -> list[float]:
    if (box := element.find("robndbox")) is not None:
        return centred_rectangle(*_values(box, "cx", "cy", "w", "h", "angle"))
    if (polygon := element.find("polygon")) is not None:
        return numbers([leaf.text for leaf in polygon.iter() if leaf.tag[0] in "xy"])
    if (box := element.find("bndbox")) is not None:
        left, top, right, bottom = _values(box, "xmin", "ymin", "xmax", "ymax")
        return rectangle(left, top, right, bottom, radians)
    raise ValueError("the object has no <bndbox>, <robndbox> or <polygon>")


def _values(box: Element, *names: str) -> list[float]:
    written = {child.tag: child.text for child in box}
    return numbers([written[name] for name in names])
