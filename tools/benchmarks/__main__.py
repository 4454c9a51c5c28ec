"""Times every command and public call, and prints Markdown tables. `make benchmark` installs the peers too."""

import argparse
import importlib
import sys
from pathlib import Path

from tools.benchmarks.harness import Table, print_table
from tools.benchmarks.workspace import Workspace

SUITES = ("commands", "samples", "detection", "lines", "reading", "exports", "records", "buckets", "training", "memory")


def all_tables() -> list[tuple[str, Table]]:
    return [(suite, table) for suite in SUITES for table in importlib.import_module(f"{__package__}.{suite}").TABLES]


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("words", nargs="*", help=f"run only these suites ({', '.join(SUITES)}), or titles with these")
    parser.add_argument("--photos", type=Path, help="a folder of labelled photos; left out, synthetic ones")
    parser.add_argument("--rows", default="", metavar="TEXT", help="run only the rows whose name has this")
    parser.add_argument("--work", type=Path, default=Path("data/benchmarks"), help="where inputs are made and kept")
    arguments = parser.parse_args()
    chosen = [
        table._replace(rows=rows)
        for suite, table in all_tables()
        if not arguments.words or any(word == suite or word in table.title for word in arguments.words)
        if (rows := [row for row in table.rows if arguments.rows in row.name])
    ]
    if not chosen:
        parser.error("no benchmark has such a suite, title or row")
    workspace = Workspace(arguments.work, arguments.photos)
    failures = []
    for table in chosen:
        try:
            print_table(table, workspace)
        except RuntimeError as error:  # The other tables are still worth their minutes.
            failures.append(f"{table.title}: {error}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
