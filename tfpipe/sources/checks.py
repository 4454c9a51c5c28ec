"""A page of labels and its image, checked against each other and made into a clean sample."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfpipe.east.quads import clockwise, enclosing_quad
from tfpipe.east.types import Flags, Quads
from tfpipe.sources.box_counts import are_degenerate, are_outside
from tfpipe.sources.images import Header, check_image
from tfpipe.sources.parsing.page import Page
from tfpipe.sources.problems import FileError, Problem, error, warning
from tfpipe.sources.sample import Sample

_SIZE_TOLERANCE_PX = 1
_SHAPE_TOLERANCE = 0.02
_LEAST_BOXES_OUTSIDE = 3
_NEXT_CORNER = [1, 2, 3, 0]


def check_page(page: Page, name: str, image: Path | bytes) -> tuple[Sample | None, list[Problem]]:
    """The sample, unless there is an error, and what is wrong with it."""
    try:
        header = check_image(image)
    except FileError as damaged:
        problem = damaged.problem if isinstance(image, Path) else replace(damaged.problem, file=str(page.file))
        return None, [*page.problems, problem]
    written = _written_quads(page, header.size)
    quads = clockwise(written)
    degenerate, outside = are_degenerate(quads), are_outside(quads, header.size)
    problems = list(page.problems)
    if mismatch := _mismatch(page, name, header, quads, outside):
        problems.append(error("size-mismatch", page.file, page.where, mismatch))
    if any(problem.severity == "error" for problem in problems):
        return None, problems
    problems += _box_warnings(page, written, quads, degenerate, outside, header.size)
    ignore = np.array([shape.ignore for shape in page.shapes], bool) | degenerate | outside
    sample = Sample(name, image, quads, ignore, tuple(shape.text for shape in page.shapes))
    return sample, [replace(problem, sample=name) for problem in problems]


def _written_quads(page: Page, size: tuple[int, int]) -> Quads:
    scale = size[::-1] if page.in_fractions else (1, 1)
    corners = [shape.points if len(shape.points) == 8 else [0.0] * 8 for shape in page.shapes]
    quads = (np.array(corners).reshape(-1, 4, 2) * scale).astype(np.float32)
    for box, shape in enumerate(page.shapes):
        if len(shape.points) != 8:
            quads[box] = enclosing_quad(np.reshape(shape.points, (-1, 2)) * scale)
    return quads


def _mismatch(page: Page, name: str, header: Header, quads: Quads, outside: Flags) -> str | None:
    """A sign that the labels were made for other pixels than these."""
    height, width = header.size
    actual, is_turned = f"{name} is {width}x{height}", header.orientation >= 5
    exif = "once its EXIF orientation is applied; if the boxes were drawn without that tag, remove it"
    if page.sizes:
        if not any(_agree(size, header.size, page.in_fractions) for size in page.sizes):
            finding = f"the labels are for a {page.sizes[0][1]:g}x{page.sizes[0][0]:g} image, but {actual}"
            if is_turned and _agree(page.sizes[0], (width, height), page.in_fractions):
                return f"{finding} {exif}, or else correct the size."
            return f"{finding}; use the image that was labelled."
    elif is_turned and _fit_only_unturned(quads, header.size):
        return f"the boxes fit a {height}x{width} image, but {actual} {exif}."
    elif (lost := np.count_nonzero(outside)) >= max(_LEAST_BOXES_OUTSIDE, len(quads) / 2):
        return f"{lost} of {len(quads)} boxes lie outside the image, as {actual}; use the image that was labelled."
    if not page.in_fractions and quads.size and 0 < quads.max() <= 1 and (quads % 1).any():
        return "its coordinates are fractions; they must be pixels."
    return None


def _agree(stated: tuple[float, float], actual: tuple[int, int], in_fractions: bool) -> bool:
    if in_fractions:
        return abs(stated[0] / stated[1] * actual[1] / actual[0] - 1) <= _SHAPE_TOLERANCE
    return max(abs(stated[0] - actual[0]), abs(stated[1] - actual[1])) <= _SIZE_TOLERANCE_PX


def _fit_only_unturned(quads: Quads, size: tuple[int, int]) -> bool:
    centres = quads.mean(axis=1)
    return bool((centres <= size).all() and not (centres <= size[::-1]).all())


def _box_warnings(
    page: Page, written: Quads, quads: Quads, degenerate: Flags, outside: Flags, size: tuple[int, int]
) -> Iterator[Problem]:
    first_box: dict[bytes, int] = {}
    for box, odd_turns in enumerate(_odd_turns(written).tolist()):
        twin = first_box.setdefault(quads[box].tobytes(), box)
        if page.shapes[box].doubt:
            kind, message = "doubtful-box", page.shapes[box].doubt
        elif degenerate[box]:
            kind, message = "degenerate", "the box has a corner twice or no area, so it is ignored; draw it again."
        elif outside[box]:
            kind, message = "outside", f"the box lies outside the {size[1]}x{size[0]} image, so it is ignored."
        elif odd_turns == 2:
            kind, message = "corner-order", "the corners cross over (Z order); the box that they span is used."
        elif odd_turns == 1:
            kind, message = "dented", "a corner lies inside the triangle of the other three; check its numbers."
        elif twin != box:
            first = page.places[twin]
            kind, message = "repeated-box", f"the box repeats {f'line {first}' if isinstance(first, int) else first}."
        else:
            continue
        yield replace(warning(kind, page.file, page.places[box], message), box=box)


def _odd_turns(quads: Quads) -> NDArray[np.intp]:
    """At how many of its corners each outline turns against the rest."""
    edges = quads[:, _NEXT_CORNER] - quads
    following = edges[:, _NEXT_CORNER]
    cross = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    return np.minimum((cross > 0).sum(axis=1), (cross < 0).sum(axis=1))
