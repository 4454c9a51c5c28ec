"""Result files: what detections are written as, and `detect_files`, which writes them for files and folders."""

import base64
import errno
import itertools
import json
import logging
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from tfpipe._common.files import PathLike, real_path
from tfpipe._common.output_folder import Content, NotOursError, OutputFolder, file_digest
from tfpipe._common.parallel import map_in_order
from tfpipe._common.progress import progress
from tfpipe.east.quads import draw_quads
from tfpipe.east.types import Detections, FloatArray, Image
from tfpipe.errors import InputError
from tfpipe.inference.detector import IMAGES_AT_ONCE, Detector
from tfpipe.inference.model_file import DamagedModelError
from tfpipe.sources.images import CROPS_SUFFIX, PICTURE_SUFFIX, encode_image, find_images, page_count, read_pages

_logger = logging.getLogger(__name__)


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


class Outcome(NamedTuple):
    """The detections of an image or of one of its pages, or else why it has none, or why they were not written."""

    image: Path
    page: int | None
    detections: Detections | None
    error: str = ""


def detect_files(
    detector: Detector,
    inputs: Sequence[PathLike],
    out: PathLike,
    *,
    formats: Sequence[str] = ("icdar",),
    draw: bool = False,
    crops: bool = False,
) -> Iterator[Outcome]:
    """Each page's outcome, in order, as its files are written. Sub-folders are mirrored under `out`."""
    if unknown := [name for name in formats if name.lower() not in FORMATS]:
        raise InputError(f"there is no result format {unknown[0]!r}; choose from {', '.join(FORMATS)}.")
    wanted = [FORMATS[name.lower()] for name in formats]
    if draw:
        wanted.append(PICTURE)
    if crops:
        wanted.append(CROPS)
    output, lock = OutputFolder(out), threading.Lock()
    folders = _result_folders(inputs, output.path)

    def detect(path: Path) -> list[Outcome]:
        outcomes = []
        try:
            results = _ImageResults(output, folders[path], path, lock)
            results.remove_outdated()
            has_pages = page_count(path) > 1
            for number, image in enumerate(read_pages(path), 1):
                outcomes.append(_detect_page(detector, image, number if has_pages else None, results, wanted))
        except DamagedModelError:
            raise
        except InputError as error:
            outcomes.append(Outcome(path, None, None, str(error)))
        return outcomes

    with progress("detecting", len(folders)) as advance:
        for outcomes in map_in_order(detect, folders, IMAGES_AT_ONCE):
            advance()
            yield from outcomes


def _detect_page(
    detector: Detector, image: Image, page: int | None, results: "_ImageResults", wanted: Collection[ResultFile]
) -> Outcome:
    path, detections = results.image, None
    try:
        detections = detector(image)
        results.write(page, image, detections, wanted)
    except DamagedModelError:
        raise
    except NotOursError as error:
        return Outcome(path, page, detections, str(error))
    except InputError as error:
        return Outcome(path, page, None, f"{path}: {error}")
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return Outcome(path, page, detections, f"{path}: its results' names would be too long; shorten its name.")
    return Outcome(path, page, detections)


class _ImageResults:
    """One image's files in the output folder. They are its own if they were made from its path, or from its bytes."""

    def __init__(self, output: OutputFolder, folder: Path, image: Path, lock: threading.Lock) -> None:
        self.image, self._output, self._folder, self._lock = image, output, folder, lock
        try:
            # The path is relative, so that a project can be moved.
            self._source = {"path": self._path_from(output.path), "sha256": file_digest(image)}
        except OSError as error:
            raise InputError(f"{image}: cannot be opened ({error.strerror}); check the path.") from None

    def remove_outdated(self) -> None:
        """Removes the results of an image that was at this path before, which may have had other pages."""
        for page in itertools.chain([None], itertools.count(1)):
            sources = {name: source for name in self._names(page).values() if (source := self._output.source_of(name))}
            if page and not sources:
                return
            for name, source in sources.items():
                if source != self._source and source["path"] == self._source["path"] and self._output.owns(name):
                    self._output.remove(name)

    def write(self, page: int | None, image: Image, detections: Detections, wanted: Collection[ResultFile]) -> None:
        """Writes all of a page's files or none. Any that an earlier run left are renewed too, so that all agree."""
        names = self._names(page)
        present = {file for file, name in names.items() if os.path.lexists(self._output.path / name)}
        files, labels = {*wanted, *present}, FORMATS["labelme"]
        if labels in present and not self._output.owns(names[labels]):
            files.remove(labels)
        result = Result(self.image, self._path_from(self._output.path / self._folder), page, image, detections)
        contents = {name: file.content(result) for file, name in names.items() if file in files}
        # Another thread's image may be named like this page.
        with self._lock:
            for name in names.values():
                self._refuse_if_anothers(name)
            for name, content in contents.items():
                self._output.check(name, content)
            for name, content in contents.items():
                self._output.write(name, content, self._source)
        if labels in wanted and labels not in files:
            kept = self._output.path / names[labels]
            _logger.warning(
                "%s: kept as it is, since it may hold corrections; remove it to have it written anew.", kept
            )

    def _refuse_if_anothers(self, name: str) -> None:
        source, path = self._output.source_of(name), self._output.path / name
        if not source or not os.path.lexists(path):
            return
        if source["path"] != self._source["path"] and source["sha256"] != self._source["sha256"]:
            other = os.path.normpath(real_path(self._output.path) / source["path"])
            raise NotOursError(f"{path}: is a result of {other}, not of {self.image}; give each its own --out.")

    def _names(self, page: int | None) -> dict[ResultFile, str]:
        stem = stem_of(self.image, page)
        return {file: (self._folder / file.name.format(stem)).as_posix() for file in ALL}

    def _path_from(self, folder: Path) -> str:
        return Path(os.path.relpath(real_path(self.image), real_path(folder))).as_posix()


def _result_folders(inputs: Sequence[PathLike], out: Path) -> dict[Path, Path]:
    """Each image, and the folder for its results, relative to `out`."""
    folders: dict[Path, Path] = {}
    claimed: dict[str, Path] = {}
    for given in map(Path, inputs):
        if not given.exists():
            raise InputError(f"{given}: no such file or folder.")
        images = find_images(given) if given.is_dir() else [given]
        if not images:
            raise InputError(f"{given}: holds no image, such as a .jpg, .png or .tif file.")
        for image in images:
            folder = image.parent.relative_to(given) if given.is_dir() else Path()
            result = out / folder / FORMATS["icdar"].name.format(image.stem)
            # Letter case does not tell files apart on Windows and macOS.
            rival = claimed.setdefault(str(result).casefold(), image)
            if real_path(rival) != real_path(image):
                remedy = "rename one, or give each its own --out"
                raise InputError(f"{rival} and {image} would both write {result}; {remedy}.")
            folders[rival] = folder
    return folders
