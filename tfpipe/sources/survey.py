"""One pass over a source that gives its sound samples and all its problems."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from tfpipe.errors import InputError
from tfpipe.files import PathLike, natural_key
from tfpipe.progress import progress
from tfpipe.sources.checks import check_page
from tfpipe.sources.formats.table import Format, format_names
from tfpipe.sources.layout import Layout, find_layout
from tfpipe.sources.page import MALFORMED, Page, problem_from
from tfpipe.sources.pairing import ImageIndex, Match
from tfpipe.sources.problems import Problem, counted, error, place, printable, quoted, warning
from tfpipe.sources.recognise import Recognised, recognise
from tfpipe.sources.sample import Sample

_EXAMPLES = 3
_RESULT_PREFIX = "res_"


class Survey(NamedTuple):
    format: str
    samples: list[Sample]
    """Those without an error, in natural name order."""
    problems: list[Problem]
    unusable: int
    """Images, and labels that lack an image, which an error keeps out of `samples`."""


def survey(source: PathLike, images: PathLike | None = None, format: str | None = None) -> Survey:
    layout = find_layout(source, images)
    recognised = recognise(layout.labels, format, Path(source))
    pages_of, strays = _pair(recognised, layout)
    if not pages_of and not strays:
        raise _nothing_found(source, layout, format)
    samples, problems = [], [problem for page in strays for problem in page.problems]
    with progress("Checking labels", len(pages_of)) as advance:
        for image, pages in pages_of.items():
            sample, found = _check(image, pages, layout)
            samples += [sample] if sample else []
            problems += found
            advance()
    unlabelled = _unlabelled(pages_of, layout, recognised.format, Path(source))
    problems += [*unlabelled, *_class_warning(pages_of, source)]
    unusable = len(pages_of) - len(samples) + len(strays) + sum(problem.severity == "error" for problem in unlabelled)
    samples.sort(key=lambda sample: (natural_key(sample.name), sample.name))
    return Survey(recognised.format.name, samples, problems, unusable)


def _pair(recognised: Recognised, layout: Layout) -> tuple[dict[Path, list[Page]], list[Page]]:
    """The pages of each image, and those that have none. An embedded image goes by the path of its label file."""
    index, format = ImageIndex(layout), recognised.format
    files = recognised.files
    if format.one_file_an_image:
        files = files + [file for file in recognised.unsure if index.match(Page(file), by_file_name=True).images]
    pages_of: dict[Path, list[Page]] = {}
    strays = []
    for page in _read(files, format):
        match = index.match(page, format.one_file_an_image)
        if len(match.images) == 1 or page.embedded_image:
            pages_of.setdefault(match.images[0] if len(match.images) == 1 else page.file, []).append(page)
        elif not (format.one_file_an_image and page.file.name.startswith(_RESULT_PREFIX)):
            if format.one_file_an_image or page.image or not page.problems:
                page.problems.append(_pairing_error(page, match, layout))
            strays.append(page)
    return pages_of, strays


def _read(files: list[Path], format: Format) -> Iterator[Page]:
    with progress("Reading labels", len(files)) as advance:
        for file in files:
            try:
                yield from format.read(file)
            except MALFORMED as malformed:
                yield Page(file, problems=[problem_from(malformed, file, None)])
            advance()


def _pairing_error(page: Page, match: Match, layout: Layout) -> Problem:
    if match.images:
        message = f"could label {' or '.join(map(str, match.images[:_EXAMPLES]))}; rename one, or pass --images DIR."
        return error("ambiguous-image", page.file, page.where, message)
    wanted = f"the image {quoted(page.image[-58:])}" if page.image else "an image of this name"
    message = f"{wanted} is not in {layout.image_root}; put it there, or pass --images DIR."
    if match.of_another_split:
        other = match.of_another_split[0]
        message = f"{wanted} is only in another split; if {other} is meant, pass --images {other.parent}."
    return error("no-image", page.file, page.where, message)


def _check(image: Path, pages: list[Page], layout: Layout) -> tuple[Sample | None, list[Problem]]:
    page, *others = pages
    if image == page.file and page.embedded_image:
        name = image.relative_to(layout.label_root).with_suffix(PureWindowsPath(page.image).suffix or ".png")
        try:
            return check_page(page, name.as_posix(), page.embedded_image())
        except MALFORMED:
            return None, [error("bad-image", page.file, None, "its embedded image is damaged; save it again.")]
    problems = [problem for other in others for problem in other.problems]
    for other in others:
        finding = f"{image} already has labels at {place(page.file, page.where)}"
        if other.shapes == page.shapes:
            problems.append(warning("labelled-twice", other.file, other.where, f"{finding}, the same as these."))
        else:
            problems.append(error("labelled-twice", other.file, other.where, f"{finding}; keep or give only one."))
    page.problems += problems
    return check_page(page, "/".join(image.parts[len(layout.image_root.parts) :]), image)


def _unlabelled(pages_of: dict[Path, list[Page]], layout: Layout, format: Format, source: Path) -> list[Problem]:
    images = [image for image in layout.images if image not in pages_of]
    if images and layout.images_are_beside:
        folders = {image.parent for image in pages_of}
        images = [image for image in images if image.parent in folders]
    if not images or (format.one_file_an_image and source.is_file()):
        return []
    if format.one_file_an_image:
        message = (
            "has no label file, so its text would be taught as background; label it (an empty file means no text)."
        )
        return [error("no-labels", image, None, message) for image in images]
    examples = ", ".join(map(str, images[:_EXAMPLES]))
    message = f"the labels do not list {counted(len(images), 'image')}, which are left out, such as {examples}."
    return [warning("unlisted-images", source, None, message)]


def _class_warning(pages_of: dict[Path, list[Page]], source: PathLike) -> list[Problem]:
    classes = Counter(shape.category for pages in pages_of.values() for shape in pages[0].shapes if not shape.ignore)
    if len(classes) < 2:
        return []
    named = ", ".join(f"{quoted(name)} ({count:,})" for name, count in classes.most_common(10))
    message = f"boxes of all {len(classes)} classes are read as text: {named}; remove any class that is not text."
    return [warning("several-classes", source, None, message)]


def _nothing_found(source: PathLike, layout: Layout, format: str | None) -> InputError:
    found = f"{counted(len(layout.images), 'image')} but no labels for them" if layout.images else "no labelled images"
    if layout.labels:
        found += f" (looked at {', '.join(file.name for file in layout.labels[:_EXAMPLES])}"
        found += " and more)" if len(layout.labels) > _EXAMPLES else ")"
    return InputError(
        printable(f"{source}: found {found}. Looked for images (.jpg, .png, ...) with labels in .txt, .csv, .gt, ")
        + f".json or .xml files, such as gt_img_1.txt for img_1.jpg, as {format or 'one of ' + format_names()}."
    )
