"""`tfpipe verify`"""

from typing import TYPE_CHECKING

import typer

from tfpipe.cli.options import Shards
from tfpipe.cli.output import JsonFlag, report

if TYPE_CHECKING:
    from tfpipe.records.verification import Verification

_FAULTS_SHOWN = 50


def command(shards: Shards, as_json: JsonFlag = False) -> None:
    """Check both CRCs of every record, and every file against the manifest. Exits with 1 on damage."""
    from tfpipe.records import verify

    found = verify(shards)
    verdict = "`tfpipe repair` saves the sound records to a new folder." if found.faults else "No damage was found."
    report_faults(found, verdict, as_json)
    raise typer.Exit(1 if found.faults else 0)


def report_faults(found: "Verification", verdict: str, as_json: bool) -> None:
    lines = [str(fault) for fault in found.faults[:_FAULTS_SHOWN]]
    if len(found.faults) > _FAULTS_SHOWN:
        lines.append(f"... and {len(found.faults) - _FAULTS_SHOWN:,} more, which --json lists.")
    lines.append(f"Sound records: {found.records:,}. Shards: {found.shards:,}. Faults: {len(found.faults):,}.")
    result = {"records": found.records, "shards": found.shards, "faults": [fault._asdict() for fault in found.faults]}
    report(result, "\n".join([*lines, verdict]), as_json)
