"""`tfpipe train`"""

import logging
import math
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from tfpipe._common.files import as_path
from tfpipe.cli.options import ClassesOption, FormatOption, ImagesOption, MaxStepsOption, MinutesOption, SkipBadFlag
from tfpipe.cli.output import JsonFlag, given, metrics_text, report
from tfpipe.errors import InputError
from tfpipe.networks.backbones.table import BACKBONES

*_OTHER_BACKBONES, _LAST_BACKBONE = (name for name, backbone in BACKBONES.items() if backbone.pruned_from is None)
_BACKBONE_HELP = f"{', '.join(_OTHER_BACKBONES)} or {_LAST_BACKBONE}; with -half, pruned from --init and taught by it."


def command(
    data: Annotated[list[str], typer.Argument(metavar="DATA[:WEIGHT]...", help="Shards, or labelled images.")],
    model_dir: Annotated[
        Path, typer.Option(help="Where the run is kept, locally or in a bucket. A run that is there is resumed.")
    ],
    val: Annotated[Path | None, typer.Option(help="Left out: the data's val split, or else its last tenth.")] = None,
    init: Annotated[str | None, typer.Option(help="bundled (the default), imagenet, none, or a trained model.")] = None,
    recipe: Annotated[Path | None, typer.Option(help="A TOML file of settings. Flags go over it.")] = None,
    max_steps: MaxStepsOption = None,
    epochs: Annotated[float | None, typer.Option(help="Train for this many passes over the first data set.")] = None,
    minutes: MinutesOption = None,
    backbone: Annotated[str | None, typer.Option(help=_BACKBONE_HELP)] = None,
    geometry: Annotated[str | None, typer.Option(help="RBOX or QUAD. Left out: the data's.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Records a batch, on each device.")] = None,
    size: Annotated[list[int] | None, typer.Option(help="The side of fresh crops in pixels. May be repeated.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak of the schedule.")] = None,
    augment: Annotated[bool | None, typer.Option(help="Train on fresh crops, or on the stored maps.")] = None,
    seed: Annotated[int | None, typer.Option(help="Of the first weights, the order and the crops.")] = None,
    images: ImagesOption = None,
    label_format: FormatOption = None,
    classes: ClassesOption = None,
    skip_bad: SkipBadFlag = False,
    data_service: Annotated[str | None, typer.Option(help="HOST:PORT of a tf.data service to read through.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a model, or resume its training."""
    lengths = given(max_steps=max_steps, epochs=epochs, minutes=minutes)
    if len(lengths) > 1:
        raise InputError("give only one of --max-steps, --epochs and --minutes.")
    from tfpipe.estimator import is_chief

    logger = logging.getLogger("tfpipe")
    if not is_chief():
        logger.setLevel(logging.WARNING)
    # Before the imports, which take seconds.
    logger.info("reading %s", ", ".join(data))
    from tfpipe.tasks.registry import task_type
    from tfpipe.tasks.training import train

    settings = given(
        init=init,
        backbone=backbone,
        geometry=geometry,
        batch_size=batch_size,
        augment=augment,
        seed=seed,
        augmentation=given(sizes=size) or None,
        optimizer=given(learning_rate=learning_rate) or None,
    )
    reading = given(images=images, format=label_format, classes=classes, skip_bad=skip_bad, data_service=data_service)
    result = train(
        dict(map(_weighted, data)), model_dir, val=val and as_path(val), recipe=recipe, **reading, **settings, **lengths
    )
    report(result, _summary(result, task_type(result["task"]).next_command), as_json)


def _summary(result: Mapping[str, Any], next_command: str) -> str:
    outcome = "already done at" if result["resumed_from"] == result["steps"] else "trained to"
    lines = [f"{outcome} step {result['steps']}"]
    if result["start"]:
        lines.append(f"before, on validation: {metrics_text(result['start'])}")
    lines.append(f"best on validation: {metrics_text(result['best'])}")
    if result["best"]["global_step"] == 0:
        lines.append(
            "no later step did better, so the starting weights are kept; "
            "if they are not good enough, check the labels or train for longer"
        )
    lines.append(f"model: {result['model_dir']}")
    if next_command:
        lines.append("next: " + next_command.format(model_dir=shlex.quote(str(result["model_dir"]))))
    return "\n".join(lines)


def _weighted(argument: str) -> tuple[Path, float]:
    """`DATA` or `DATA:WEIGHT`. A path that exists as typed keeps its colon."""
    path, _, weight = argument.rpartition(":")
    try:
        number = float(weight)
    except ValueError:
        return as_path(argument), 1.0
    if not path or as_path(argument).exists():
        return as_path(argument), 1.0
    if not 0 < number < math.inf:
        raise InputError(f"{argument}: a data set's weight must be above 0.")
    return as_path(path), number
