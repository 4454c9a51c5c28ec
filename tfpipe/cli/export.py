"""`tfpipe export`"""

from pathlib import Path
from typing import Annotated

import typer

from tfpipe.cli.options import MODEL_HELP
from tfpipe.cli.output import JsonFlag, report


def command(
    export_format: Annotated[str, typer.Option("--format", help="savedmodel, onnx, opencv or tflite.")],
    out: Annotated[Path, typer.Option(help="The file, or for savedmodel the folder, to make.")],
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP)] = None,
    int8: Annotated[
        Path | None, typer.Option(metavar="PHOTOS", help="onnx: quantise, calibrating on this folder of images.")
    ] = None,
    legacy_names: Annotated[
        bool, typer.Option("--legacy-names", help="opencv: name the outputs as frozen_east_text_detection.pb does.")
    ] = False,
    threshold: Annotated[float | None, typer.Option(help="onnx: store this box threshold, not the model's.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a detector for another runtime, and check it there."""
    from tfpipe.inference.export.formats import export

    result = export(model, export_format, out, int8_photos=int8, legacy_names=legacy_names, box_threshold=threshold)
    text = f"{out}: {result['bytes'] / 1e6:.1f} MB; reloaded, its maps differ by {result['difference']:.4%}"
    report(result, text, as_json)
