"""`tfpipe memory`: is it a leak, of what kind, and where?"""

import contextlib
import sys
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tfpipe.cli import output
from tfpipe.errors import InputError, TfpipeError

if TYPE_CHECKING:
    from tfpipe.memory.report.report import Report

command = typer.Typer(
    help="Find memory leaks. Exit code 1 means a leak, and 3 that it could not tell.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

_Out = Annotated[Path | None, typer.Option(help="A folder for the recording, the picture and the HTML page.")]


@command.command()
def check(
    function: Annotated[str, typer.Argument(metavar="FILE.py:FUNCTION", help="Returns a data set or any iterable.")],
    seconds: Annotated[float | None, typer.Option(help="Give a verdict after this long at the latest.")] = None,
    memory_mib: Annotated[float | None, typer.Option(help="Give a verdict once memory has grown this much.")] = None,
    out: _Out = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Iterate a pipeline until it is clear whether it leaks, and find where."""
    from tfpipe import memory
    from tfpipe.memory.target import Target

    target = Target(function)
    stream = sys.stderr if as_json else sys.stdout
    printed: list[str] = []

    def print_the_verdict(so_far: "Report") -> None:
        printed.extend(str(so_far).splitlines())
        output.print_line(str(so_far), stream)

    caps = output.given(seconds=seconds, memory_mib=memory_mib)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            report = memory.check(target, out=out, on_leak=print_the_verdict, **caps)
    except TfpipeError:
        raise
    except (Exception, SystemExit) as error:
        # Left to itself it would exit with 1, which means a leak.
        raise InputError(target.describe(error)) from None
    _finish(report, as_json, printed)


@command.command(context_settings={"allow_interspersed_args": False})
def watch(
    words: Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND...", help="The command to run.")] = None,
    pid: Annotated[int | None, typer.Option(help="Follow this running process instead.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Watch for this long, then stop COMMAND.")] = None,
    out: _Out = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Record a command to its end, or a running process until it is clear whether it leaks. Children count."""
    from tfpipe import memory

    target = words or pid
    if target is None or (words and pid is not None):
        raise InputError("give either a command, as in `tfpipe memory watch -- python train.py`, or --pid.")
    _finish(memory.watch(target, out=out, keep_stdout=not as_json, **output.given(seconds=seconds)), as_json)


@command.command()
def report(
    recording: Annotated[Path, typer.Argument(help="A memory.jsonl, or the folder that holds it.")],
    out: Annotated[Path | None, typer.Option(help="A folder for the picture and the page; else beside it.")] = None,
    as_json: output.JsonFlag = False,
) -> None:
    """Judge a saved recording, such as that of a run that was killed, and draw it."""
    from tfpipe import memory

    _finish(memory.write_report(recording, out), as_json)


def _finish(report: "Report", as_json: bool, printed: Container[str] = ()) -> None:
    text = "\n".join(line for line in str(report).splitlines() if line not in printed)
    if text or as_json:
        output.report(report.to_dict(), text, as_json)
    raise typer.Exit(report.exit_code)
