"""Result files: what detections are written as, and `detect_files`, which writes them for files and folders."""

import base64
import errno
import functools
import itertools
import json
import logging
import operator
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfpipe._common.files import PathLike, real_path
from tfpipe._common.output_folder import Content, NotOursError, OutputFolder, file_digest
from tfpipe._common.parallel import map_in_order
from tfpipe._common.progress import progress
from tfpipe.east.quads import draw_quads
from tfpipe.east.types import Detections, Image
from tfpipe.errors import InputError
from tfpipe.inference.detector import Detector
from tfpipe.inference.model_file import DamagedModelError
from tfpipe.inference.text.crops import crop_boxes
from tfpipe.inference.text.layout import Level
from tfpipe.inference.text.reading import TextReader, Texts
from tfpipe.sources.images import (
    CROPS_SUFFIX,
    PDF_DPI,
    PICTURE_SUFFIX,
    Pages,
    check_dpi,
    encode_image,
    find_images,
    is_pdf,
    read_pages,
)
from tfpipe.sources.problems import MAX_PAGES, FileError, place

_logger = logging.getLogger(__name__)


class Found(NamedTuple):
    """What one page gave."""

    level: Level
    words: Detections | Texts
    lines: Detections | Texts
    line_words: list[list[int]]
    text: str | None = None
    """None unless the page was read."""

    @property
    def boxes(self) -> Detections | Texts:
        return self.lines if self.level == "line" else self.words

    def as_json(self) -> dict[str, Any]:
        """The boxes of the chosen level, and which words form each line."""
        words = {"words": _as_lists(self.words)} if self.level == "line" else {}
        text = {} if self.text is None else {"text": self.text}
        return {**_as_lists(self.boxes), **words, "lines": self.line_words, **text}


def _as_lists(boxes: Detections | Texts) -> dict[str, list]:
    return {
        name: values if name == "texts" else np.asarray(values, float).round(1 if name == "quads" else 4).tolist()
        for name, values in boxes._asdict().items()
    }


def _find(finder: Detector | TextReader, image: Image) -> Found:
    if isinstance(finder, TextReader):
        reading = finder(image)
        return Found(finder.detector.level, reading.words, reading.lines, reading.line_words, reading.text)
    layout = finder.layout(image)
    return Found(finder.level, finder.shaped(layout.words), finder.shaped(layout.lines), layout.line_words)


class Result(NamedTuple):
    source: Path
    link: str
    """The source, relative to the folder of its results."""
    page: int | None
    """From 1, where the source is a PDF or has several."""
    image: Image
    found: Found


class ResultFile(NamedTuple):
    name: str
    """With `{}` for the stem."""
    content: Callable[[Result], Content]


def stem_of(source: Path, page: int | None) -> str:
    return source.stem if page is None else f"{source.stem}.page{page}"


def _icdar(result: Result) -> bytes:
    boxes = result.found.boxes
    rows = np.round(boxes.quads).astype(int).reshape(-1, 8).tolist()
    if isinstance(boxes, Texts):
        rows = [[*row, text or "###"] for row, text in zip(rows, boxes.texts, strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows).encode()


def _json(result: Result) -> bytes:
    height, width = result.image.shape[:2]
    page = {"page": result.page} if result.page else {}
    content = {"image": str(result.source), **page, "height": height, "width": width, **result.found.as_json()}
    return _dumped(content)


def _dumped(content: dict[str, Any], indent: int | None = None) -> bytes:
    """Texts stay legible. A file name that is not UTF-8 gets the escapes that JSON would give it."""
    return json.dumps(content, ensure_ascii=False, indent=indent).encode(errors="backslashreplace")


def _text(result: Result) -> bytes:
    return (result.found.text or "").encode()


def _labelme(result: Result) -> bytes:
    boxes = _as_lists(result.found.boxes)
    shapes = [
        {"label": "text", "points": quad, "group_id": None, "shape_type": "polygon", "flags": {}}
        for quad in boxes["quads"]
    ]
    # The label is the class. X-AnyLabeling keeps the text in the description, and its files are known by `difficult`.
    for shape, text in zip(shapes, boxes.get("texts", ()), strict=False):
        shape.update(description=text, difficult=False)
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
    return _dumped(content, indent=2)


def _picture(result: Result) -> bytes:
    return encode_image(draw_quads(result.image, result.found.boxes.quads), ".jpg")


def _crops(result: Result) -> dict[str, bytes]:
    """Numbered as the lines of the ICDAR file."""
    boxes = result.found.boxes
    crops = crop_boxes(result.image, boxes.quads, angles=boxes.angles if isinstance(boxes, Texts) else None)
    return {f"{number:04}.png": encode_image(crop, ".png") for number, crop in enumerate(crops, 1)}


FORMATS = {
    "icdar": ResultFile("res_{}.txt", _icdar),
    "json": ResultFile("res_{}.json", _json),
    "labelme": ResultFile("{}.json", _labelme),
    "text": ResultFile("res_{}.text", _text),  # A .txt file beside an image would be taken for its labels.
}
PICTURE, CROPS = ResultFile("{}" + PICTURE_SUFFIX, _picture), ResultFile("{}" + CROPS_SUFFIX, _crops)
ALL = (*FORMATS.values(), PICTURE, CROPS)


class Outcome(NamedTuple):
    """What an image or one of its pages gave, or else why it gave nothing, or why that was not written."""

    image: Path
    page: int | None
    found: Found | None
    error: str = ""


def detect_files(
    finder: Detector | TextReader,
    inputs: Sequence[PathLike],
    out: PathLike,
    *,
    formats: Sequence[str] = ("icdar",),
    draw: bool = False,
    crops: bool = False,
    dpi: float = PDF_DPI,
) -> Iterator[Outcome]:
    """Each page's outcome, in order, as its files are written. Sub-folders are mirrored under `out`."""
    if unknown := [name for name in formats if name.lower() not in FORMATS]:
        raise InputError(f"there is no result format {unknown[0]!r}; choose from {', '.join(FORMATS)}.")
    wanted = [FORMATS[name.lower()] for name in formats] + [PICTURE] * draw + [CROPS] * crops
    if FORMATS["text"] in wanted and not isinstance(finder, TextReader):
        raise InputError("the format text needs a recogniser; name one with --read.")
    check_dpi(dpi)
    output, lock = OutputFolder(out), threading.Lock()
    folders = _result_folders(inputs, output.path)

    def jobs() -> Iterator[Callable[[], Outcome]]:
        for path, folder in folders.items():
            try:
                results = _ImageResults(output, folder, path, lock)
                results.remove_outdated()
                pages = read_pages(path, dpi=dpi)
            except InputError as error:
                yield functools.partial(Outcome, path, None, None, str(error))
                continue
            for index in range(len(pages)):
                yield functools.partial(_detect_page, finder, pages, index, results, wanted)

    detector = finder.detector if isinstance(finder, TextReader) else finder
    with progress("detecting", len(folders)) as advance:
        outcomes = map_in_order(operator.call, jobs(), detector.images_at_once)
        for _, own in itertools.groupby(outcomes, lambda outcome: outcome.image):
            for outcome in own:
                advance(0, f"{outcome.image.name}, page {outcome.page}" if outcome.page else outcome.image.name)
                yield outcome
            advance()


def _detect_page(
    finder: Detector | TextReader, pages: Pages, index: int, results: "_ImageResults", wanted: Collection[ResultFile]
) -> Outcome:
    path, page, found = results.image, index + 1 if pages.is_document else None, None
    try:
        image = pages[index]
        found = _find(finder, image)
        results.write(page, image, found, wanted)
    except DamagedModelError:
        raise
    except (NotOursError, FileError) as error:
        return Outcome(path, page, found, str(error))
    except InputError as error:
        return Outcome(path, page, None, f"{place(path, page and f'page {page}')}: {error}")
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return Outcome(path, page, found, f"{path}: its results' names would be too long; shorten its name.")
    return Outcome(path, page, found)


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
        has_changed = False
        for page in (None, *range(1, MAX_PAGES + 1)):
            sources = {name: source for name in self._names(page).values() if (source := self._output.source_of(name))}
            # Once the file is known to have changed, the search goes on past a page that could not be read.
            if page and not sources and not has_changed:
                return
            for name, source in sources.items():
                if source != self._source and source["path"] == self._source["path"] and self._output.owns(name):
                    self._output.remove(name)
                    has_changed = has_changed or bool(page)

    def write(self, page: int | None, image: Image, found: Found, wanted: Collection[ResultFile]) -> None:
        """Writes all of a page's files or none. Any that an earlier run left are renewed too, so that all agree."""
        names = self._names(page)
        present = {file for file, name in names.items() if os.path.lexists(self._output.path / name)}
        files, labels = {*wanted, *present}, FORMATS["labelme"]
        if labels in present and not self._output.owns(names[labels]):
            files.remove(labels)
        if found.text is None:  # The page's text is still its text, whatever the boxes.
            files.discard(FORMATS["text"])
        result = Result(self.image, self._path_from(self._output.path / self._folder), page, image, found)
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
        images = find_images(given, pdfs=True) if given.is_dir() else [given]
        if not images:
            raise InputError(f"{given}: holds no image or document, such as a .jpg, .png, .tif or .pdf file.")
        for image in images:
            folder = image.parent.relative_to(given) if given.is_dir() else Path()
            result = out / folder / FORMATS["icdar"].name.format(stem_of(image, 1 if is_pdf(image) else None))
            # Letter case does not tell files apart on Windows and macOS.
            rival = claimed.setdefault(str(result).casefold(), image)
            if real_path(rival) != real_path(image):
                remedy = "rename one, or give each its own --out"
                raise InputError(f"{rival} and {image} would both write {result}; {remedy}.")
            folders[rival] = folder
    return folders
