"""`tfpipe repair`"""

from typing import Annotated

import typer

from tfpipe.cli.options import Shards
from tfpipe.cli.output import JsonFlag
from tfpipe.cli.verify import report_faults


def command(
    shards: Shards,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder for the sound records.")],
    as_json: JsonFlag = False,
) -> None:
    """Save every sound record as a new data set. The original is only read."""
    from tfpipe.records import repair

    report_faults(repair(shards, out), f"The sound records are in {out}.", as_json)
