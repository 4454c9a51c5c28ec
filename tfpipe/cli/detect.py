"""`tfpipe detect`"""

import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from tfpipe.cli.evaluate import LevelOption
from tfpipe.cli.options import FlipFlag, ModelOption, PrecisionOption, ScalesOption, ThresholdOption
from tfpipe.cli.output import JsonFlag, given, report


def command(
    images: Annotated[list[Path], typer.Argument(help="Images, PDFs and TIFFs, or folders of them.")],
    model: ModelOption = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("data/detections"),
    read: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL",
            help="Read the text with this PP-OCR recogniser: an ONNX file, a folder or a Hugging Face repository.",
        ),
    ] = None,
    level: LevelOption = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="icdar (the default), json, labelme, or with --read text. May be repeated."),
    ] = None,
    draw: Annotated[bool, typer.Option("--draw", help="Also write each image with its boxes drawn.")] = False,
    crops: Annotated[bool, typer.Option("--crops", help="Also write each box as an upright image.")] = False,
    upright: Annotated[bool, typer.Option("--upright", help="Give axis-aligned boxes.")] = False,
    scales: ScalesOption = None,
    flip: FlipFlag = False,
    threshold: ThresholdOption = None,
    precision: PrecisionOption = None,
    dpi: Annotated[float | None, typer.Option(help="The resolution at which a PDF is drawn. Left out: 150.")] = None,
    threads: Annotated[int | None, typer.Option(help="Threads for the networks. Left out: every core.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the text in images and documents, and read it."""
    from tfpipe.errors import InputError
    from tfpipe.inference.detector import Detector
    from tfpipe.inference.results import detect_files
    from tfpipe.inference.text.reading import TextReader

    options = given(level=level, scales=scales, box_threshold=threshold, precision=precision, threads=threads)
    detector = Detector(model, flip=flip, upright=upright, **options)
    finder = detector if read is None else TextReader(read, detector)
    result: dict[str, Any] = {"images": 0, "boxes": 0, "out": out, "results": [], "unreadable": [], "unwritten": []}
    for image, page, found, error in detect_files(
        finder, images, out, draw=draw, crops=crops, **given(formats=formats, dpi=dpi)
    ):
        entry = given(image=image, page=page)
        if error:
            logging.getLogger(__name__).warning("%s", error)
            result["unreadable" if found is None else "unwritten"].append({**entry, "error": error})
        elif found is not None:
            result["images"] += 1
            result["boxes"] += len(found.boxes.quads)
            if as_json:
                result["results"].append({**entry, **found.as_json()})
    failures = [
        f"{kind}: {entry['image']}" + (f", page {entry['page']}" if "page" in entry else "")
        for kind in ("unreadable", "unwritten")
        for entry in result[kind]
    ]
    summary = f"boxes: {result['boxes']}, images: {result['images']}, results: {out}"
    report(result, "\n".join([summary, *failures]), as_json)
    if failures:
        raise typer.Exit(InputError.exit_code)
