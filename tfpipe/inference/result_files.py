"""One image's detections as files: ICDAR text, JSON, LabelMe, a picture, and the cut-out words."""

import json
import logging
import os
from pathlib import Path

import cv2
import numpy as np

from tfpipe.east.draw import draw_quads
from tfpipe.east.types import Detections, FloatArray, Image
from tfpipe.files import write_whole
from tfpipe.sources.images import CROPS_SUFFIX, PICTURE_SUFFIX
from tfpipe.sources.pictures import encode_image

_logger = logging.getLogger(__name__)


def icdar_name(stem: str) -> str:
    return f"res_{stem}.txt"


def write_icdar(folder: Path, source: Path, image: Image, detections: Detections) -> None:
    rows = np.round(detections.quads).astype(int).reshape(-1, 8).tolist()
    write_whole(folder / icdar_name(source.stem), "".join(",".join(map(str, row)) + "\n" for row in rows).encode())


def write_json(folder: Path, source: Path, image: Image, detections: Detections) -> None:
    content = {"image": str(source), "height": image.shape[0], "width": image.shape[1], **as_lists(detections)}
    write_whole(folder / f"res_{source.stem}.json", json.dumps(content).encode())


def write_labelme(folder: Path, source: Path, image: Image, detections: Detections) -> None:
    target = folder / f"{source.stem}.json"
    if target.exists():
        _logger.warning("%s: kept as it is, since it may hold corrections; remove it to have it written anew.", target)
        return
    shapes = [
        {"label": "text", "points": quad, "group_id": None, "shape_type": "polygon", "flags": {}}
        for quad in as_lists(detections)["quads"]
    ]
    content = {
        "version": "5.0.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": Path(os.path.relpath(source.resolve(), folder.resolve())).as_posix(),
        "imageData": None,
        "imageHeight": image.shape[0],
        "imageWidth": image.shape[1],
    }
    write_whole(target, json.dumps(content, indent=2).encode())


def write_picture(folder: Path, source: Path, image: Image, detections: Detections) -> None:
    write_whole(folder / f"{source.stem}{PICTURE_SUFFIX}", encode_image(draw_quads(image, detections.quads), ".jpg"))


def write_crops(folder: Path, source: Path, image: Image, detections: Detections) -> None:
    """Numbered as the lines of the text file. An earlier run's crops go, or they would pass for this one's."""
    crops = folder / f"{source.stem}{CROPS_SUFFIX}"
    for stale in crops.glob("[0-9][0-9][0-9][0-9].png"):
        stale.unlink()
    for number, quad in enumerate(detections.quads, 1):
        write_whole(crops / f"{number:04}.png", encode_image(upright_crop(image, quad), ".png"))


FORMATS = {"icdar": write_icdar, "json": write_json, "labelme": write_labelme}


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
