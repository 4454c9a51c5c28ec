"""An audit as a person reads it: as text, and as a sheet of the worst cases."""

import heapq
import math
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

import cv2
import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from tfpipe._common.files import PathLike
from tfpipe.east.quads import GREEN, GREY, RED, draw_quads
from tfpipe.east.scaling import averaged
from tfpipe.east.types import Image
from tfpipe.sources.audit.auditing import Audit, Entry, measures
from tfpipe.sources.box_counts import BoxKind, box_kinds
from tfpipe.sources.images import check_picture_name, read_image, refuse_to_overwrite, write_image
from tfpipe.sources.problems import counted, listing, place, printable

_TITLES = {
    "text_size_px": "Text size (short side, px)",
    "angle_degrees": "Angle (degrees counter-clockwise)",
    "aspect": "Aspect (long side over short)",
}
_BAR_CHARACTERS = 40
_COLUMNS = 4
_TILE_WIDTH, _TILE_HEIGHT, _CAPTION_HEIGHT, _GAP = 384, 256, 40, 8
_BACKGROUND = (32, 32, 32)
_MOST_FLAWS, _MOST_COPIES = 12, 2
_MOST_ZOOM = 6
_EXTREMES = (
    ("text_size_px", -1, "smallest text: {:.0f} px"),
    ("text_size_px", 1, "largest text: {:.0f} px"),
    ("aspect", 1, "longest box: {:.0f} to 1"),
    ("angle_degrees", 1, "most turned: {:.0f} degrees"),
)


def as_text(audit: Audit) -> str:
    summary = audit.summary()
    images = f"{counted(summary['images'], 'image')}, {summary['images_without_text']:,} without text"
    counts = [printable(f"{source}: read as {format}") for source, format in audit.formats.items()]
    counts.append(images + (f"; {audit.unusable:,} more cannot be used" if audit.unusable else ""))
    counts.append(f"{counted(audit.counts.total, 'box')}: {audit.counts}")
    sections = ["\n".join(counts)]
    if audit.counts.usable or audit.counts.too_small:
        sections += [_histogram(_TITLES[name], bins) for name, bins in audit.histograms.items()]
    # Errors come last, where a terminal leaves them in sight.
    for severity in ("warning", "error"):
        if problems := [problem for problem in audit.problems if problem.severity == severity]:
            sections.append(f"{counted(len(problems), severity)}:\n{listing(problems)}")
    return "\n\n".join(sections if audit.problems else [*sections, "No problems found."])


def _histogram(title: str, bins: list[dict[str, Any]]) -> str:
    most = max(1, *(bin["boxes"] for bin in bins))
    lines = [title]
    for bin in bins:
        span = f"{bin['from']:g} and up" if bin["to"] is None else f"{bin['from']:g} to {bin['to']:g}"
        bar = "#" * math.ceil(bin["boxes"] * _BAR_CHARACTERS / most)
        lines.append(f"  {span:>10} {bin['boxes']:>8,} {bar}".rstrip())
    return "\n".join(lines)


class _Case(NamedTuple):
    entry: Entry
    box: int | None
    """None for the whole image."""
    finding: str
    place: str


def save_worst_cases(audit: Audit, path: PathLike) -> None:
    """Draws flawed boxes, repeated images, and the boxes least like the others, on one sheet.

    The box in question is red, other usable boxes are green, and ignored ones grey.
    """
    check_picture_name(path)
    refuse_to_overwrite(path, (entry.sample for entry in audit.entries))
    cases = [*_flaws(audit), *_copies(audit), *_extremes(audit), *_fullest(audit)]
    step_x, step_y = _TILE_WIDTH + _GAP, _TILE_HEIGHT + _CAPTION_HEIGHT + _GAP
    rows = math.ceil(len(cases) / _COLUMNS)
    sheet = PIL.Image.new("RGB", (_COLUMNS * step_x + _GAP, rows * step_y + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(14)
    for position, case in enumerate(cases):
        left, top = position % _COLUMNS * step_x + _GAP, position // _COLUMNS * step_y + _GAP
        sheet.paste(PIL.Image.fromarray(_tile(case)), (left, top))
        pen.text((left, top + _TILE_HEIGHT + 3), f"{case.finding}\n{printable(case.place)[-48:]}", "black", font)
    write_image(path, np.asarray(sheet))


def _flaws(audit: Audit) -> Iterator[_Case]:
    """A few of each kind, in turn."""
    by_kind: dict[str, list[_Case]] = {}
    for entry in audit.entries:
        for problem in entry.problems:
            if problem.box is not None:
                case = _Case(entry, problem.box, problem.kind, place(problem.file, problem.where))
                by_kind.setdefault(problem.kind, []).append(case)
    return islice((case for turn in zip_longest(*by_kind.values()) for case in turn if case), _MOST_FLAWS)


def _copies(audit: Audit) -> Iterator[_Case]:
    for original, copy in audit.copies[:_MOST_COPIES]:
        yield _Case(original, None, "has a duplicate", original.path)
        yield _Case(copy, None, "duplicate", copy.path)


def _extremes(audit: Audit) -> Iterator[_Case]:
    measured = [(entry, measures(entry.sample)) for entry in audit.entries if not entry.sample.ignore.all()]
    for name, sign, finding in _EXTREMES:
        ranked = []
        for entry, values in measured:
            ranks = np.where(entry.sample.ignore, -np.inf, sign * np.abs(values[name]))
            box = int(ranks.argmax())
            ranked.append((ranks[box], _Case(entry, box, finding.format(values[name][box]), entry.path)))
        yield from (case for _, case in heapq.nlargest(2, ranked, key=lambda pair: pair[0]))


def _fullest(audit: Audit) -> Iterator[_Case]:
    """Whole images, in which labels that were all misread in the same way show best."""
    for entry in heapq.nlargest(_COLUMNS, audit.entries, key=lambda entry: len(entry.sample.quads)):
        yield _Case(entry, None, f"most boxes: {len(entry.sample.quads):,}", entry.path)


def _tile(case: _Case) -> Image:
    sample, kinds = case.entry.sample, box_kinds(case.entry.sample.quads, case.entry.sample.ignore, case.entry.size)
    tile_size = np.array([_TILE_WIDTH, _TILE_HEIGHT])
    whole_image = np.array([(0, 0), case.entry.size[::-1]], np.float32)
    if case.box is None:
        shown, margin = whole_image, 1.02
    elif kinds[case.box] == BoxKind.OUTSIDE:
        # With the image, to tell how far off the box is.
        shown, margin = np.vstack([whole_image, sample.quads[case.box]]), 1.1
    else:
        shown, margin = sample.quads[case.box], 1.6
    zoom = min(_MOST_ZOOM, float((tile_size / (margin * np.ptp(shown, axis=0) + 1e-6)).min()))
    shift = tile_size / 2 - zoom * (shown.min(axis=0) + shown.max(axis=0)) / 2
    image = read_image(sample.image)
    # Warping alone would drop pixels where it shrinks, and thin strokes with them.
    shrunk = averaged(image, *(max(round(side * min(zoom, 1)), 1) for side in image.shape[:2]))
    stretch = zoom * np.divide(image.shape[1::-1], shrunk.shape[1::-1])
    matrix = np.column_stack([np.diag(stretch), shift + (stretch - 1) / 2])
    tile = np.asarray(cv2.warpAffine(shrunk, matrix, tile_size.tolist(), borderValue=_BACKGROUND), np.uint8)
    quads = (sample.quads * zoom + shift).astype(np.float32)
    chosen, usable = np.arange(len(quads)) == case.box, kinds == BoxKind.USABLE
    for boxes, colour in ((~chosen & ~usable, GREY), (~chosen & usable, GREEN), (chosen, RED)):
        tile = draw_quads(tile, quads[boxes], colour)
    return tile
