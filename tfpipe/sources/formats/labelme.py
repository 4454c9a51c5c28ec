"""LabelMe and X-AnyLabeling: a JSON file for each image, whose shapes' labels are their texts or their classes."""

import base64
import math
from pathlib import Path
from typing import Any

import numpy as np

from tfpipe.sources.images import read_image
from tfpipe.sources.parsing.label_file import read_json
from tfpipe.sources.parsing.page import Page, Shape, indexed
from tfpipe.sources.parsing.shapes import (
    centred_rectangle,
    described,
    flat_points,
    means_illegible,
    outline_of_pixels,
    outline_only,
    rectangle,
)

_REGIONS = ("polygon", "rectangle", "oriented_rectangle", "rotation", "quadrilateral", "circle", "mask")


def read(file: Path) -> list[Page]:
    content = read_json(file)
    page = Page(file, image=str(content.get("imagePath") or ""))
    page.embedded_image = base64.b64decode(content.get("imageData") or "")
    page.with_size(content.get("imageHeight"), content.get("imageWidth"))
    return [page.with_shapes(indexed("shapes", content["shapes"]), _read_shape)]


def _read_shape(written: Any) -> Shape:
    kind, points = str(written.get("shape_type") or "polygon").strip().casefold(), flat_points(written["points"])
    if kind == "mask" and written.get("mask"):
        ys, xs = np.nonzero(read_image(base64.b64decode(written["mask"]))[..., 0])
        points = (outline_of_pixels(xs, ys) + (min(points[::2]), min(points[1::2]))).ravel().tolist()  # noqa: RUF005
    elif kind in ("rectangle", "mask") and len(points) == 4:
        points = rectangle(*points)
    elif kind == "circle":
        diameter = 2 * math.dist(points[:2], points[2:])
        points = centred_rectangle(points[0], points[1], diameter, diameter)
    attributes = written | (written.get("flags") or {}) | (written.get("attributes") or {})
    # X-AnyLabeling, which alone writes `difficult`, keeps the text in the description.
    if "difficult" in written:
        attributes.setdefault("text", written.get("description"))
    label = "" if written.get("label") is None else str(written["label"])
    shape = described(points, attributes, label, label)
    if means_illegible(str(written.get("description"))):
        shape = shape._replace(ignore=True)
    return shape if kind in _REGIONS else outline_only(shape, kind)
