"""`tfpipe evaluate`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tfpipe.cli.options import (
    ClassesOption,
    FlipFlag,
    FormatOption,
    ImagesOption,
    ModelOption,
    PrecisionOption,
    ScalesOption,
    ThresholdOption,
)
from tfpipe.cli.output import JsonFlag, given, report

LevelOption = Annotated[
    Literal["word", "line"] | None, typer.Option(metavar="word|line", help="Give words (the default) or whole lines.")
]


def command(
    data: Annotated[str, typer.Argument(help="Labelled images, or shards.")],
    model: ModelOption = None,
    results: Annotated[Path | None, typer.Option(help="Score this folder or zip of res_*.txt files instead.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw precision against recall into this picture.")] = None,
    images: ImagesOption = None,
    label_format: FormatOption = None,
    classes: ClassesOption = None,
    level: LevelOption = None,
    scales: ScalesOption = None,
    flip: FlipFlag = False,
    threshold: ThresholdOption = None,
    precision: PrecisionOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a detector, or its result files, by the ICDAR 2015 protocol."""
    from tfpipe.tasks.east.evaluation import evaluate

    options = given(model=model, scales=scales, flip=flip or None, box_threshold=threshold, precision=precision)
    options |= given(classes=classes, level=level)
    evaluation = evaluate(data, results=results, plot=plot, images=images, format=label_format, **options)
    report(evaluation.to_dict(), str(evaluation), as_json)
