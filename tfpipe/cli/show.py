"""`tfpipe show`"""

from pathlib import Path
from typing import Annotated

import typer

from tfpipe.cli.options import ClassesOption, FormatOption, GeometryOption, ImagesOption
from tfpipe.cli.output import JsonFlag, given, report


def command(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Labelled images, or shards.")],
    out: Annotated[Path, typer.Option(metavar="PICTURE", help="The .png or .jpg file to write.")],
    count: Annotated[int | None, typer.Option(metavar="N", help="How many samples to draw.")] = None,
    start: Annotated[int | None, typer.Option(metavar="N", help="Begin at this sample, and skip none.")] = None,
    augment: Annotated[bool, typer.Option(help="Draw a random crop of each, as training sees it.")] = False,
    size: Annotated[int | None, typer.Option(metavar="PX", help="The crops' side; implies --augment.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Of the crops.")] = None,
    geometry: GeometryOption = None,
    images: ImagesOption = None,
    format: FormatOption = None,
    classes: ClassesOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw samples with their quads and their score, geometry and mask maps."""
    from tfpipe.east.augment import Augmentation
    from tfpipe.tasks.east.show import show

    augmentation = Augmentation() if augment else None
    if size is not None:
        augmentation = Augmentation(sizes=(size,))
    options = given(
        count=count, start=start, seed=seed, geometry=geometry, images=images, format=format, classes=classes
    )
    names = show(data, out, augmentation=augmentation, **options)
    report({"picture": out, "samples": names}, f"{out}: {', '.join(names)}", as_json)
