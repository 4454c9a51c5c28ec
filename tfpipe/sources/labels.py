"""Labelled images from a folder or a label file, in any of the known formats."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tfpipe._common.files import PathLike, natural_key
from tfpipe._common.progress import progress
from tfpipe.errors import InputError
from tfpipe.sources.checks import check_page
from tfpipe.sources.classes import ClassChoice, Classes
from tfpipe.sources.finding.discovery import Locations, find_locations, recognise
from tfpipe.sources.finding.pairing import ImageIndex, ImageMatch
from tfpipe.sources.formats import object_detection
from tfpipe.sources.formats.table import WITH_IMAGES, Format, format_names, label_suffix
from tfpipe.sources.parsing.page import MALFORMED, Page, problem_from
from tfpipe.sources.problems import (
    MAX_EMBEDDED_BYTES,
    NoLabelsError,
    Problem,
    counted,
    error,
    listing,
    place,
    printable,
    quoted,
    warning,
)
from tfpipe.sources.sample import Sample
from tfpipe.splits import split_named

_EXAMPLES = 3
_RESULT_PREFIX = "res_"
_logger = logging.getLogger(__name__)
_ERRORS_OF_A_KIND, _NOTES_OF_A_KIND = 100, 3


class Survey(NamedTuple):
    format: str
    samples: list[Sample]
    """Those without an error, in natural name order."""
    problems: list[Problem]
    unusable: int
    """Images, and labels that lack an image, which an error keeps out of `samples`."""


def survey(
    source: PathLike, images: PathLike | None = None, format: str | None = None, classes: Classes = None
) -> Survey:
    """One pass over a source that gives its sound samples and all its problems."""
    locations = find_locations(source, images)
    recognised = recognise(locations.labels, format, Path(source))
    checker = _PageChecker(locations, recognised.format, ClassChoice(classes))
    with progress("Reading labels", len(recognised.files)) as advance:
        for file in recognised.files:
            checker.read(file)
            advance()
    for file in recognised.unsure:
        if checker.would_label_a_new_image(file):
            checker.read(file)
    if recognised.format.read is object_detection.read:
        checker.problems += object_detection.missing_files(source, recognised.files)
    if not checker.labelled and not checker.unpaired:
        if checker.problems:
            raise NoLabelsError(f"{source}: found no labelled images:\n{listing(checker.problems, _EXAMPLES)}")
        raise _nothing_found(source, locations, format)
    unlabelled = _unlabelled(checker.labelled.keys(), locations, recognised.format, Path(source))
    samples = sorted(checker.samples.values(), key=lambda sample: (natural_key(sample.name), sample.name))
    lacking_labels = sum(problem.severity == "error" for problem in unlabelled)
    unusable = len(checker.labelled) - len(samples) + checker.unpaired + lacking_labels
    problems = [
        *checker.problems,
        *unlabelled,
        *(() if format else _unread(locations, recognised.format, source)),
        *checker.classes.problems(source),
    ]
    return Survey(recognised.format.name, samples, problems, unusable)


class _FirstLabels(NamedTuple):
    """Where an image was first labelled, and with what."""

    place: str
    boxes_hash: int


class _PageChecker:
    """Checks each page as it is read, so that only its arrays stay in memory."""

    def __init__(self, locations: Locations, format: Format, classes: ClassChoice) -> None:
        self._locations, self._format, self._index = locations, format, ImageIndex(locations)
        self.labelled: dict[Path, _FirstLabels] = {}
        self.samples: dict[Path, Sample] = {}
        self.problems: list[Problem] = []
        self.classes = classes
        self.unpaired = self._embedded_bytes = 0

    def would_label_a_new_image(self, file: Path) -> bool:
        """A transcript or a receipt's fields often lie beside the labels, under the same name."""
        images = self._index.match(Page(file), by_file_name=True).images if self._format.one_file_an_image else []
        return any(image not in self.labelled for image in images)

    def read(self, file: Path) -> None:
        for page in _pages(self._format, file):
            if self._format.holds_images:
                self._add_embedded(page)
                continue
            match = self._index.match(page, by_file_name=self._format.one_file_an_image)
            if len(match.images) == 1:
                (image,) = match.images
                self._add(page, image, "/".join(image.parts[len(self._locations.image_root.parts) :]), image)
            elif page.embedded_image:
                name = file.relative_to(self._locations.label_root).with_suffix(Path(page.image).suffix or ".png")
                self._add(page, file, name.as_posix(), page.embedded_image)
            elif not (self._format.one_file_an_image and file.name.startswith(_RESULT_PREFIX)):
                self.unpaired += 1
                self.problems += page.problems
                if self._format.one_file_an_image or page.image or not page.problems:
                    self.problems.append(_pairing_error(page, match, self._locations))

    def _add_embedded(self, page: Page) -> None:
        if page.embedded_image:
            key = page.file.parent / page.image
            self._add(page, key, key.relative_to(self._locations.label_root).as_posix(), page.embedded_image)
        else:
            self.unpaired += any(problem.severity == "error" for problem in page.problems)
            self.problems += page.problems

    def _split(self, page: Page, name: str) -> str:
        """The split that the labels state, or else that of the image's folder, or else that of the label's path."""
        label = page.file.parts[len(self._locations.label_root.parts) :]
        # The name of one image's label file, or of a PDF, is no more than the name of that image.
        path = label[:-1] if self._format.one_file_an_image or self._format.name == "pdf" else label
        return split_named(page.split) or split_named(name.rpartition("/")[0]) or split_named("/".join(path))

    def _add(self, page: Page, key: Path, name: str, image: Path | bytes) -> None:
        self._embedded_bytes += len(image) if isinstance(image, bytes) else 0
        if self._embedded_bytes > MAX_EMBEDDED_BYTES:
            finding = f"the images inside this and the earlier files take over {MAX_EMBEDDED_BYTES >> 30} GiB"
            raise InputError(f"{page.file}: {finding}, the limit for one source; use fewer files at a time.")
        boxes = tuple((tuple(shape.points), shape.text, shape.ignore) for shape in page.shapes)
        these = _FirstLabels(place(page.file, page.where), hash(boxes))
        first = self.labelled.setdefault(key, these)
        if first is these:
            self.classes.apply(page)
            sample, problems = check_page(page, name, image)
            if sample:
                self.samples[key] = replace(sample, split=self._split(page, name))
            self.problems += problems
            return
        finding = f"{key} already has labels at {first.place}"
        self.problems += page.problems
        if first.boxes_hash == these.boxes_hash:
            self.problems.append(warning("labelled-twice", page.file, page.where, f"{finding}, the same as these."))
        else:
            self.problems.append(error("labelled-twice", page.file, page.where, f"{finding}; keep or give only one."))
            self.samples.pop(key, None)


def _pages(format: Format, file: Path) -> Iterator[Page]:
    try:
        yield from format.read(file)
    except MALFORMED as malformed:
        yield Page(file, problems=[problem_from(malformed, file, None)])


def _pairing_error(page: Page, match: ImageMatch, locations: Locations) -> Problem:
    if match.images:
        message = f"could label {' or '.join(map(str, match.images[:_EXAMPLES]))}; rename one, or pass --images DIR."
        return error("ambiguous-image", page.file, page.where, message)
    wanted = f"the image {quoted(page.image[-58:])}" if page.image else "an image of this name"
    message = f"{wanted} is not in {locations.image_root}; put it there, or pass --images DIR."
    if match.of_another_split:
        other = match.of_another_split[0]
        message = f"{wanted} is only in another split; if {other} is meant, pass --images {other.parent}."
    return error("no-image", page.file, page.where, message)


def _unlabelled(labelled: Collection[Path], locations: Locations, format: Format, source: Path) -> list[Problem]:
    images = [image for image in locations.images if image not in labelled]
    if images and locations.images_are_beside:
        folders = {image.parent for image in labelled}
        images = [image for image in images if image.parent in folders]
    if not images or ((format.one_file_an_image or format.holds_images) and source.is_file()):
        return []
    if format.one_file_an_image:
        message = (
            "has no label file, so its text would be taught as background; label it (an empty file means no text)."
        )
        return [error("no-labels", image, None, message) for image in images]
    examples = ", ".join(map(str, images[:_EXAMPLES]))
    message = f"the labels do not list {counted(len(images), 'image')}, left out for that reason: {examples}"
    message += ", ..." if len(images) > _EXAMPLES else "."
    return [warning("unlisted-images", source, None, message)]


def _unread(locations: Locations, format: Format, source: PathLike) -> Iterator[Problem]:
    for suffix, other in WITH_IMAGES.items():
        if other != format and (files := [file for file in locations.labels if label_suffix(file) == suffix]):
            finding = f"is read as {format.name}, which leaves out {counted(len(files), 'file')} such as {files[0]}"
            yield warning("other-format", source, None, f"{finding}; to read those, pass --format {other.name}.")


def _nothing_found(source: PathLike, locations: Locations, format: str | None) -> NoLabelsError:
    found = (
        f"{counted(len(locations.images), 'image')} but no labels for them"
        if locations.images
        else "no labelled images"
    )
    if locations.labels:
        found += f" (looked at {', '.join(file.name for file in locations.labels[:_EXAMPLES])}"
        found += " and more)" if len(locations.labels) > _EXAMPLES else ")"
    return NoLabelsError(
        printable(f"{source}: found {found}. Looked for PDFs, TFRecords, and images (.jpg, .png, ...) with labels in ")
        + ".txt, .csv, .gt, .json or .xml files, such as gt_img_1.txt for img_1.jpg, "
        + f"as {format or 'one of ' + format_names()}."
    )


def read_labels(
    source: PathLike,
    *,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Classes = None,
    skip_bad: bool = False,
) -> list[Sample]:
    """Clean samples in natural name order: quads are clockwise, and ignored if degenerate or outside their image.

    Where `classes` names those that are text, the boxes of other classes are background.
    One `InputError` lists the errors of all files; `skip_bad` leaves their images out instead, and logs how many.
    """
    return checked_survey(source, images=images, format=format, classes=classes, skip_bad=skip_bad).samples


def checked_survey(
    source: PathLike,
    *,
    images: PathLike | None = None,
    format: str | None = None,
    classes: Classes = None,
    skip_bad: bool = False,
) -> Survey:
    """The same as `read_labels`, with the format that was recognised and the count of what was skipped."""
    found = survey(source, images, format, classes)
    errors = [problem for problem in found.problems if problem.severity == "error"]
    warnings = [problem for problem in found.problems if problem.severity == "warning"]
    if errors and not (skip_bad and found.samples):
        lines = [
            f"{source}: {counted(len(errors), 'error')} in the labels, read as {found.format}:",
            listing(errors, _ERRORS_OF_A_KIND),
        ]
        if found.samples:
            sound = counted(len(found.samples), "sound image")
            lines.append(f"Mend them, or use the {sound} alone: `train` and `gen-data` take --skip-bad.")
        raise InputError("\n".join(lines))
    if errors:
        total = counted(found.unusable + len(found.samples), "sample")
        _logger.warning("%s: skipped %d of %s:\n%s", source, found.unusable, total, listing(errors, _NOTES_OF_A_KIND))
    if warnings:
        flaws = counted(len(warnings), "flaw")
        _logger.warning("%s: %s in usable labels:\n%s", source, flaws, listing(warnings, _NOTES_OF_A_KIND))
    return found
