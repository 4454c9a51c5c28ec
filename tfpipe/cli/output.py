"""What every command prints: one result on stdout, as text or as JSON."""

import json
import os
import sys
from collections.abc import Mapping
from typing import Annotated, Any, TextIO

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def report(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    print_line(json.dumps(result, default=_plain) if as_json else text, sys.stdout)


def print_line(text: str, stream: TextIO) -> None:
    """Neither a name that is not UTF-8 nor a reader that has gone, as after `| head`, changes the exit code."""
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed. The rest keep the library's defaults, which are written only there."""
    return {name: value for name, value in options.items() if value is not None}


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def metrics_text(metrics: Mapping[str, float]) -> str:
    parts = (f"{name} {value}" if isinstance(value, int) else f"{name} {value:.4g}" for name, value in metrics.items())
    return ", ".join(parts)
