"""`tfpipe gen-data`"""

import dataclasses
import difflib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tfpipe.cli.options import ClassesOption, FormatOption, GeometryOption, ImagesOption, SkipBadFlag
from tfpipe.cli.output import JsonFlag, given, report
from tfpipe.errors import InputError
from tfpipe.sources.problems import counted

if TYPE_CHECKING:
    from tfpipe.tasks.generate import Summary


def _option(metavar: str, text: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False, **settings)


def command(
    context: typer.Context,
    out: Annotated[str, _option("DIR", "The folder to write.")],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[SOURCE]", help="Labelled images: a folder or a label file. Without it, synthetic data."
        ),
    ] = None,
    dataset: Annotated[Literal["east", "numpy"] | None, _option("east|numpy", "Text images, or random rows.")] = None,
    split: Annotated[str | None, _option("SHARES", "As in train=0.9,val=0.1.")] = None,
    count: Annotated[int | None, _option("N", "Scenes or rows in all; of a source, its first N images.")] = None,
    seed: Annotated[int | None, _option("N", "Of scenes, rows and crops. It also makes --split random.")] = None,
    files: Annotated[int | None, _option("N", "Shards in each split.", "--num-tfrecord-files")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Replace the data set in --out.")] = False,
    geometry: GeometryOption = None,
    min_text_size: Annotated[float | None, _option("PX", "Thinner boxes are masked.")] = None,
    images: ImagesOption = None,
    format: FormatOption = None,
    classes: ClassesOption = None,
    skip_bad: SkipBadFlag = False,
    crops: Annotated[int | None, _option("N", "Store N augmented crops of each training image.")] = None,
    input_size: Annotated[str | None, _option("PX,...", "Crops: their side, or several to draw from.")] = None,
    random_scales: Annotated[str | None, _option("X,...", "Crops: the image is scaled between these.")] = None,
    background_ratio: Annotated[float | None, _option("X", "Crops: the share placed away from text.")] = None,
    min_crop_side_ratio: Annotated[float | None, _option("X", "Crops: least share of the image's short side.")] = None,
    max_degrees: Annotated[float | None, _option("X", "Crops: the largest rotation.")] = None,
    scene_size: Annotated[int | None, _option("PX", "Scenes: their side.")] = None,
    level: Annotated[Literal["word", "line"] | None, _option("word|line", "Scenes: what a quad encloses.")] = None,
    fonts: Annotated[Path | None, _option("DIR", "Scenes: more fonts.")] = None,
    backgrounds: Annotated[Path | None, _option("DIR", "Scenes: photos to draw on, labelled or without text.")] = None,
    words: Annotated[Path | None, _option("FILE", "Scenes: the words to draw, in any script.")] = None,
    kind: Annotated[
        list[str] | None, _option("KIND", "Scenes: only street, graphic, page, form or receipt. May be repeated.")
    ] = None,
    runner: Annotated[
        str | None, _option("NAME", "Run on Apache Beam, which gets the options not listed here.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write labelled images, synthetic scenes or random rows as sharded TFRecords."""
    from tfpipe.east.augment import Augmentation
    from tfpipe.tasks.generate import DataRequest, generate

    # Options that are not ours arrive as arguments, the first of them perhaps in the place of SOURCE.
    others = list(context.args)
    if source is not None and source.startswith("-"):
        others.insert(0, source)
        source = None
    _check_others(context, others, for_beam=runner is not None)
    augmentation = given(
        sizes=_numbers("--input-size", input_size, int),
        scales=_numbers("--random-scales", random_scales, float),
        background_ratio=background_ratio,
        min_crop_side_ratio=min_crop_side_ratio,
        min_text_px=min_text_size,
        max_degrees=max_degrees,
    )
    request = DataRequest(
        source,
        split=None if split is None else _shares(split),
        augmentation=Augmentation(**augmentation),
        **given(dataset=dataset, count=count, seed=seed, files=files, geometry=geometry, crops=crops),
        **given(images=images, format=format, classes=classes, skip_bad=skip_bad),
        **given(scene_size=scene_size, level=level, fonts=fonts, backgrounds=backgrounds, words=words),
        kinds=tuple(kind or ()),
    )
    made = generate(request, out, delete=delete, beam=None if runner is None else [f"--runner={runner}", *others])
    result = {
        "out": out,
        "records": sum(summary.records for summary in made.splits.values()),
        "skipped": made.skipped,
        "splits": {name: dataclasses.asdict(summary) for name, summary in made.splits.items()},
    }
    lines = [_describe(summary) for summary in made.splits.values()]
    if made.skipped:
        lines.append(f"Images skipped for their errors: {made.skipped:,}")
    report(result, "\n".join(lines), as_json)


command.context_settings = {"ignore_unknown_options": True, "allow_extra_args": True}  # type: ignore[attr-defined]


def _check_others(context: typer.Context, others: list[str], for_beam: bool) -> None:
    """Beam passes over options that it does not know, so a slip in one of ours is caught here."""
    ours = [name for parameter in context.command.params for name in parameter.opts]
    for argument in others:
        name = argument.partition("=")[0]
        if name.startswith("-") and (meant := difflib.get_close_matches(name, ours, 1, cutoff=0.85)):
            raise InputError(f"there is no option {name}; did you mean {meant[0]}?")
    if others and not (for_beam and others[0].startswith("-")):
        finding = "there is no option" if others[0].startswith("-") else "there can be one SOURCE, and found a second:"
        raise InputError(f"{finding} {others[0]}; see tfpipe gen-data --help.")


def _shares(text: str) -> dict[str, float]:
    pairs = [[side.strip() for side in pair.split("=")] for pair in text.split(",") if pair.strip()]
    try:
        shares = {name: float(share.removesuffix("%")) for name, share in pairs}
    except ValueError:
        raise InputError(f"--split is {text!r}; write names and shares, as in train=0.9,val=0.1.") from None
    if len(shares) < len(pairs):
        raise InputError(f"--split is {text!r}; name each split once.")
    return shares


def _numbers(option: str, text: str | None, number: Callable[[str], float]) -> tuple[float, ...] | None:
    try:
        return None if text is None else tuple(map(number, text.replace(",", " ").split()))
    except ValueError:
        kind = "whole numbers" if number is int else "numbers"
        raise InputError(f"{option} is {text!r}; give {kind} with commas between them.") from None


def _describe(summary: "Summary") -> str:
    records, files = counted(summary.records, "record"), counted(summary.files, "file")
    text = f"{summary.path}: {records} in {files}, {summary.bytes / 1e6:,.1f} MB"
    return f"{text}; boxes: {summary.boxes}" if summary.boxes.total else text
