"""`tfpipe inspect`"""

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfpipe.cli.options import Shards
from tfpipe.cli.output import JsonFlag, report

if TYPE_CHECKING:
    from tfpipe.records.inspection import DataSetSummary


def command(
    shards: Shards,
    record: Annotated[int, typer.Option(help="The number of the record to show.")] = 0,
    write_index: Annotated[
        bool, typer.Option("--write-index", help="Write an index in DALI's layout beside each file.")
    ] = False,
    index_dir: Annotated[Path | None, typer.Option(help="Write those index files into this folder instead.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the counts, sizes and features of TFRecords, and one record."""
    from tfpipe.records.inspection import summarise, write_dali_index
    from tfpipe.records.reading.discovery import by_split

    summaries = {}
    for split, path in by_split(shards).items():
        if write_index or index_dir:
            write_dali_index(path, index_dir and index_dir / split)
        summaries[split] = summarise(path, record)
    results = {
        split: dataclasses.asdict(summary)
        | {"features": {name: own.to_dict() for name, own in summary.features.items()}}
        for split, summary in summaries.items()
    }
    result = results.get("") or {"records": sum(s.records for s in summaries.values()), "splits": results}
    report(result, "\n\n".join(_text(summary, record) for summary in summaries.values()), as_json)


def _text(summary: "DataSetSummary", record: int) -> str:
    from rich.filesize import decimal

    sizes = ", ".join(f"{name} {decimal(size)}" for name, size in summary.record_bytes.items())
    stored = ", ".join([decimal(summary.size), *summary.compression])
    lines = [
        summary.path,
        f"  records: {summary.records:,} ({summary.layout.replace('_', ' ')}); {sizes}",
        f"  shards: {summary.shards:,}; {stored}",
    ]
    if summary.metadata:
        lines.append(f"  made: {json.dumps(summary.metadata)}")
    rows = [("feature", "type", f"record {record}")]
    for name, feature in summary.features.items():
        rows.append((name if name.isprintable() else repr(name), str(feature), summary.record.get(name, "")))
    name_width, type_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    table = [f"  {name:{name_width}}  {kind:{type_width}}  {value}" for name, kind, value in rows]
    return "\n".join([*lines, "", *table])
