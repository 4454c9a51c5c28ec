"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

MODEL_HELP = (
    "A training folder or an ONNX file, local or in a bucket, or a bundled model's name. Left out: the bundled default."
)

ModelOption = Annotated[str | None, typer.Option(help=MODEL_HELP)]
ScalesOption = Annotated[
    list[float] | None,
    typer.Option("--scale", help="Scale images by this, not by the model's rule. Repeat it to combine several looks."),
]
FlipFlag = Annotated[bool, typer.Option("--flip", help="Also look at the mirror image, and combine the boxes.")]
ThresholdOption = Annotated[float | None, typer.Option(help="Drop boxes that score under this. Left out: the model's.")]
PrecisionOption = Annotated[str | None, typer.Option(help="float or int8, where the model has both.")]

ImagesOption = Annotated[
    Path | None, typer.Option("--images", metavar="DIR", help="Where the images are, if not with the labels.")
]
FormatOption = Annotated[
    str | None,
    typer.Option(
        "--format", metavar="NAME", help="The label format, such as icdar2015 or coco, if it is not recognised."
    ),
]
ClassesOption = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME", help="A class that is text; repeat it for more. Left out: all classes."),
]

MaxStepsOption = Annotated[int | None, typer.Option(help="Train until this step.")]
MinutesOption = Annotated[float | None, typer.Option(help="Fit the whole schedule into this many minutes.")]

Shards = Annotated[
    list[str], typer.Argument(metavar="SHARDS...", help="A data set, a folder of splits, or TFRecord files or globs.")
]

GeometryOption = Annotated[
    Literal["RBOX", "QUAD"] | None,
    typer.Option(metavar="RBOX|QUAD", help="The kind of geometry map.", case_sensitive=False),
]
SkipBadFlag = Annotated[bool, typer.Option("--skip-bad", help="Leave out images that have errors.")]
