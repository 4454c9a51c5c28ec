"""`tfpipe detect`"""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from tfpipe.cli.options import FlipFlag, ModelOption, PrecisionOption, ScalesOption, ThresholdOption
from tfpipe.cli.output import JsonFlag, given, report


def command(
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders of them.")],
    model: ModelOption = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("data/detections"),
    formats: Annotated[
        list[str] | None, typer.Option("--format", help="icdar (the default), json or labelme. May be repeated.")
    ] = None,
    draw: Annotated[bool, typer.Option("--draw", help="Also write each image with its boxes drawn.")] = False,
    crops: Annotated[bool, typer.Option("--crops", help="Also write each box as an upright image.")] = False,
    upright: Annotated[bool, typer.Option("--upright", help="Give axis-aligned boxes.")] = False,
    scales: ScalesOption = None,
    flip: FlipFlag = False,
    threshold: ThresholdOption = None,
    precision: PrecisionOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the text in images."""
    from tfpipe.errors import InputError
    from tfpipe.inference.detector import Detector
    from tfpipe.inference.results import as_lists, detect_files

    options = given(scales=scales, box_threshold=threshold, precision=precision)
    detector = Detector(model, flip=flip, upright=upright, **options)
    result: dict[str, Any] = {"images": 0, "boxes": 0, "out": out, "results": [], "unreadable": [], "unwritten": []}
    for image, page, detections, error in detect_files(
        detector, images, out, draw=draw, crops=crops, **given(formats=formats)
    ):
        entry = given(image=image, page=page)
        if error:
            logging.getLogger(__name__).warning("%s", error)
            result["unreadable" if detections is None else "unwritten"].append({**entry, "error": error})
        elif detections is not None:
            result["images"] += 1
            result["boxes"] += len(detections.quads)
            if as_json:
                result["results"].append({**entry, **as_lists(detections)})
    failures = [f"{kind}: {entry['image']}" for kind in ("unreadable", "unwritten") for entry in result[kind]]
    summary = f"boxes: {result['boxes']}, images: {result['images']}, results: {out}"
    report(result, "\n".join([summary, *failures]), as_json)
    if failures:
        raise typer.Exit(InputError.exit_code)
