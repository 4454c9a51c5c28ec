"""Labelled images from a folder or a label file, in any of the known formats."""

import logging

from tfpipe.errors import InputError
from tfpipe.files import PathLike
from tfpipe.sources.classes import Classes
from tfpipe.sources.problems import counted, listing
from tfpipe.sources.sample import Sample
from tfpipe.sources.survey import Survey, survey

_logger = logging.getLogger(__name__)
_ERRORS_OF_A_KIND, _NOTES_OF_A_KIND = 100, 3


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
        sound = counted(len(found.samples), "sound image")
        remedy = f"Mend them, or use the {sound} alone: `train` and `gen-data` take --skip-bad."
        heading = f"{source}: {counted(len(errors), 'error')} in the labels, read as {found.format}:"
        raise InputError("\n".join([heading, listing(errors, _ERRORS_OF_A_KIND), remedy][: 3 if found.samples else 2]))
    if errors:
        total = counted(found.unusable + len(found.samples), "sample")
        _logger.warning("%s: skipped %d of %s:\n%s", source, found.unusable, total, listing(errors, _NOTES_OF_A_KIND))
    if warnings:
        flaws = counted(len(warnings), "flaw")
        _logger.warning("%s: %s in usable labels:\n%s", source, flaws, listing(warnings, _NOTES_OF_A_KIND))
    return found
