"""LabelMe and X-AnyLabeling: a JSON file for each image, whose shapes' labels are their texts."""

import base64
import math
from pathlib import Path
from typing import Any

from tfpipe.sources.label_file import read_json
from tfpipe.sources.page import Page, Shape, indexed
from tfpipe.sources.shapes import centred_rectangle, described, flat_points, outline_only, rectangle

_REGIONS = ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral", "circle", "mask")


def read(file: Path) -> list[Page]:
    content = read_json(file)
    page = Page(file, image=str(content.get("imagePath") or ""))
    page.embedded_image = base64.b64decode(content.get("imageData") or "")
    page.with_size(content.get("imageHeight"), content.get("imageWidth"))
    return [page.with_shapes(indexed("shapes", content["shapes"]), _read_shape)]


def _read_shape(written: Any) -> Shape:
    kind, points = str(written.get("shape_type") or "polygon").strip().casefold(), flat_points(written["points"])
    if kind in ("rectangle", "mask") and len(points) == 4:
        points = rectangle(*points)
    elif kind == "circle":
        diameter = 2 * math.dist(points[:2], points[2:])
        points = centred_rectangle(points[0], points[1], diameter, diameter)
    attributes = written | (written.get("flags") or {}) | (written.get("attributes") or {})
    # X-AnyLabeling, which alone writes `difficult`, keeps the text in the description.
    if "difficult" in written:
        attributes.setdefault("text", written.get("description"))
    label = written.get("label")
    shape = described(points, attributes, text="" if label is None else str(label))
    return shape if kind in _REGIONS else outline_only(shape, kind)
