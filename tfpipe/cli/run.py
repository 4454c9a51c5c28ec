"""`tfpipe run`"""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from tfpipe.cli.options import MaxStepsOption, MinutesOption
from tfpipe.cli.output import JsonFlag, given, metrics_text, report


def command(
    dataset: Annotated[Literal["east", "numpy"], typer.Option(help="Synthetic text scenes, or random rows.")] = "east",
    mode: Annotated[
        Literal["train", "test_iterator"], typer.Option(help="Train and test, or only read and watch memory.")
    ] = "train",
    files: Annotated[int | None, typer.Option("--num-tfrecord-files", help="Shards in each split.")] = None,
    count: Annotated[int | None, typer.Option(help="Scenes or rows in all.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Generate the data anew.")] = False,
    out: Annotated[Path, typer.Option(help="The folder for data, models and pictures.")] = Path("data/demo"),
    max_steps: MaxStepsOption = None,
    minutes: MinutesOption = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training data.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run the whole chain on generated data: write, train, test, export."""
    # Before the imports, which take seconds.
    logging.getLogger("tfpipe").info("working in %s", out / dataset)
    from tfpipe.tasks import demo

    data = demo.prepare_data(dataset, out, delete=delete, **given(files=files, count=count))
    if mode == "test_iterator":
        growth = demo.iterate_readers(dataset, data, **given(epochs=epochs))
        report(growth.to_dict(), str(growth), as_json)
        raise typer.Exit(growth.exit_code)
    result = demo.train_and_test(dataset, data, **given(max_steps=max_steps, minutes=minutes, epochs=epochs))
    names = {"model_dir": "model", "export": "export", "picture": "detections", "memory_plot": "memory"}
    lines = [f"{label}: {result[key]}" for key, label in names.items() if key in result]
    report(result, "\n".join([f"test split: {metrics_text(result['test'])}", *lines]), as_json)
