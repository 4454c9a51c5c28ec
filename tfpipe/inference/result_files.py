"""What a page's detections are written as: ICDAR text, JSON, LabelMe, a picture, and the cut-out words."""

import base64
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe.east.draw import draw_quads
from tfpipe.east.types import Detections, FloatArray, Image
from tfpipe.output_folder import Content
from tfpipe.sources.images import CROPS_SUFFIX, PICTURE_SUFFIX
from tfpipe.sources.pictures import encode_image


class Result(NamedTuple):
    source: Path
    link: str
    """The source, relative to the folder of its results."""
    page: int | None
    """From 1, where the source has several."""
    image: Image
    detections: Detections


class ResultFile(NamedTuple):
    name: str
    """With `{}` for the stem."""
    content: Callable[[Result], Content]


def stem_of(source: Path, page: int | None) -> str:
    return source.stem if page is None else f"{source.stem}.page{page}"


def _icdar(result: Result) -> bytes:
    rows = np.round(result.detections.quads).astype(int).reshape(-1, 8).tolist()
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def _json(result: Result) -> bytes:
    height, width = result.image.shape[:2]
    page = {"page": result.page} if result.page else {}
    content = {"image": str(result.source), **page, "height": height, "width": width, **as_lists(result.detections)}
    return json.dumps(content).encode()


def _labelme(result: Result) -> bytes:
    shapes = [
        {"label": "text", "points": quad, "group_id": None, "shape_type": "polygon", "flags": {}}
        for quad in as_lists(result.detections)["quads"]
    ]
    content = {
        "version": "5.0.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": result.link,
        "imageData": None,
        "imageHeight": result.image.shape[0],
        "imageWidth": result.image.shape[1],
    }
    if result.page:
        # A path cannot name a page, so the file holds its own.
        content["imagePath"] = f"{stem_of(result.source, result.page)}.png"
        content["imageData"] = base64.b64encode(encode_image(result.image, ".png")).decode()
    return json.dumps(content, indent=2).encode()


def _picture(result: Result) -> bytes:
    return encode_image(draw_quads(result.image, result.detections.quads), ".jpg")


def _crops(result: Result) -> dict[str, bytes]:
    """Numbered as the lines of the text file."""
    crops = (upright_crop(result.image, quad) for quad in result.detections.quads)
    return {f"{number:04}.png": encode_image(crop, ".png") for number, crop in enumerate(crops, 1)}


FORMATS = {
    "icdar": ResultFile("res_{}.txt", _icdar),
    "json": ResultFile("res_{}.json", _json),
    "labelme": ResultFile("{}.json", _labelme),
}
PICTURE, CROPS = ResultFile("{}" + PICTURE_SUFFIX, _picture), ResultFile("{}" + CROPS_SUFFIX, _crops)
ALL = (*FORMATS.values(), PICTURE, CROPS)


def as_lists(detections: Detections) -> dict[str, list]:
    return {
        "quads": detections.quads.astype(float).round(1).tolist(),
        "scores": detections.scores.astype(float).round(4).tolist(),
    }


def upright_crop(image: Image, quad: FloatArray) -> Image:
    """The pixels inside a clockwise [4, 2] quad, straightened for a recogniser."""
    top, right, bottom, left = np.linalg.norm(np.roll(quad, -1, axis=0) - quad, axis=1).tolist()
    width, height = max(round(max(top, bottom)), 1), max(round(max(left, right)), 1)
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)
    # Quads count from a pixel's corner, OpenCV from its centre.
    matrix = cv2.getPerspectiveTransform(quad - 0.5, corners - 0.5)
    return np.asarray(cv2.warpPerspective(image, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE))
