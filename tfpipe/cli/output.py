"""What every command prints: one result on stdout, as text or as JSON."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]


def report(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    print(json.dumps(result, default=_plain) if as_json else text)


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed. The rest keep the library's defaults, which are written only there."""
    return {name: value for name, value in options.items() if value is not None}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def metrics_text(metrics: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value if isinstance(value, int) else f'{value:.4g}'}" for name, value in metrics.items())
