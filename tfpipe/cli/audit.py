"""`tfpipe audit`"""

from pathlib import Path
from typing import Annotated

import typer

from tfpipe.cli.options import ClassesOption, FormatOption, ImagesOption
from tfpipe.cli.output import JsonFlag, report


def command(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="A folder of labelled images or a label file; or one for each split."),
    ],
    images: ImagesOption = None,
    format: FormatOption = None,
    classes: ClassesOption = None,
    out: Annotated[Path | None, typer.Option(metavar="PICTURE", help="Draw the worst cases into this picture.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Count and check labels, and list every problem. Exits with 1 if there are errors."""
    from tfpipe.sources.audit import audit
    from tfpipe.sources.audit.report import as_text, save_worst_cases
    from tfpipe.sources.images import check_picture_name

    if out:
        check_picture_name(out)
    found = audit(*sources, images=images, format=format, classes=classes)
    picture = out if found.entries else None
    if picture:
        save_worst_cases(found, picture)
    text = as_text(found) + (f"\n\nThe worst cases are drawn in {picture}" if picture else "")
    report(found.summary() | {"picture": picture}, text, as_json)
    raise typer.Exit(1 if found.errors else 0)
