"""The `tfpipe` command: its sub-commands, its logging, and errors turned into exit codes."""

import importlib
import json
import logging
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import tfpipe
from tfpipe.cli.output import print_line
from tfpipe.errors import TfpipeError

# Each module holds `command`, a function or a Typer group, and imports the library only when it runs.
_COMMANDS = (
    "run",
    "gen_data",
    "train",
    "evaluate",
    "detect",
    "export",
    "audit",
    "show",
    "inspect",
    "verify",
    "repair",
    "memory",
    "data_service",
)
_UsageError: Any = typer.BadParameter.__base__  # Typer has no public name for it.


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    _log_to_stderr()
    try:
        exit_code = _build_app()(arguments, prog_name="tfpipe", standalone_mode=False)
    except _UsageError as error:
        error.show()
        exit_code = _failed(error.format_message(), error.exit_code, arguments)
    except (TfpipeError, OSError) as error:
        print_line(f"error: {error}", sys.stderr)
        exit_code = _failed(str(error), getattr(error, "exit_code", TfpipeError.exit_code), arguments)
    # Outside the handler, so that the traceback no longer holds a prefetching reader alive.
    sys.exit(exit_code)


def _failed(message: str, exit_code: int, arguments: list[str]) -> int:
    if "--json" in arguments:
        print_line(json.dumps({"error": message}), sys.stdout)
    return exit_code


def _build_app() -> typer.Typer:
    app = typer.Typer(
        help=tfpipe.__doc__,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_options)
    for module in _COMMANDS:
        command = importlib.import_module(f"tfpipe.cli.{module}").command
        name = module.replace("_", "-")
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings=getattr(command, "context_settings", None))(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tfpipe {tfpipe.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class _StderrHandler(logging.Handler):
    """Looks `sys.stderr` up for each line, since a progress bar swaps it to keep lines above the bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print_line(prefix + self.format(record), sys.stderr)


def _log_to_stderr() -> None:
    logger = logging.getLogger("tfpipe")
    logger.handlers = [_StderrHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
