"""The options of the commands that run a detector."""

from typing import Annotated

import typer

MODEL_HELP = "A training folder, an ONNX file or a bundled model's name. Left out: the bundled default."

ModelOption = Annotated[str | None, typer.Option(help=MODEL_HELP)]
ScalesOption = Annotated[
    list[float] | None,
    typer.Option("--scale", help="Scale images by this, not by the model's rule. Repeat it to combine several looks."),
]
FlipFlag = Annotated[bool, typer.Option("--flip", help="Also look at the mirror image, and combine the boxes.")]
ThresholdOption = Annotated[float | None, typer.Option(help="Drop boxes that score under this. Left out: the model's.")]
PrecisionOption = Annotated[str | None, typer.Option(help="float or int8, where the model has both.")]
