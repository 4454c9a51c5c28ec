"""`tfpipe export`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from tfpipe.cli.options import MODEL_HELP
from tfpipe.cli.output import JsonFlag, report
from tfpipe.errors import InputError


def command(
    export_format: Annotated[str, typer.Option("--format", help="savedmodel, onnx, opencv or tflite.")],
    out: Annotated[str, typer.Option(help="The file, or for savedmodel the folder, to make.")],
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None,
    boxes: Annotated[
        bool, typer.Option("--boxes", help="onnx, savedmodel: give boxes for an image of any size, and not maps.")
    ] = False,
    int8: Annotated[
        Path | None, typer.Option(metavar="PHOTOS", help="onnx: quantise, calibrating on this folder of images.")
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="tflite: take only this size, as accelerators need.")
    ] = None,
    legacy_names: Annotated[
        bool, typer.Option("--legacy-names", help="opencv: name the outputs as frozen_east_text_detection.pb does.")
    ] = False,
    threshold: Annotated[
        float | None, typer.Option(help="onnx, or with --boxes: store this box threshold, not the model's.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a detector for another runtime, and check it there."""
    from tfpipe.inference.export.formats import export

    result = export(
        model,
        export_format,
        out,
        boxes=boxes,
        int8_photos=int8,
        size=None if size is None else _width_and_height(size),
        legacy_names=legacy_names,
        box_threshold=threshold,
    )
    outputs = "boxes" if boxes else "maps"
    text = f"{out}: {result['bytes'] / 1e6:.1f} MB; reloaded, its {outputs} differ by {result['difference']:.4%}"
    report(result, text, as_json)


def _width_and_height(size: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"(\d+)[xX](\d+)", size.strip())):
        raise InputError(f"--size is {size!r}; give the width and the height in pixels, such as 1280x736.")
    return int(sides[1]), int(sides[2])
