"""`tfpipe data-service`"""

import contextlib
import signal
import sys
import time
from typing import Annotated

import typer

from tfpipe.cli.output import JsonFlag, given, report

# A signal may land on one of TensorFlow's threads, and Python handles it only when this one wakes.
_SECONDS_BETWEEN_SIGNAL_CHECKS = 0.2


def command(
    workers: Annotated[int | None, typer.Option(help="Workers to run here; one already uses every core.")] = None,
    port: Annotated[int | None, typer.Option(help="The dispatcher's port (5050); 0 takes any free one.")] = None,
    host: Annotated[
        str | None,
        typer.Option(
            help="The name by which other machines reach this one. It opens the service, which has no "
            "authentication, on every network interface. Without it, only this machine can connect."
        ),
    ] = None,
    dispatcher: Annotated[
        str | None, typer.Option(help="HOST:PORT of a running dispatcher. Only workers start, and they join it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a tf.data service dispatcher and workers until stopped."""
    from tfpipe.pipeline.tf.servers import DataService

    with (
        contextlib.suppress(KeyboardInterrupt),
        DataService(**given(workers=workers, port=port, host=host, dispatcher=dispatcher)) as service,
    ):
        result = {"address": service.address, "loopback_only": service.is_loopback_only, "listening": service.listening}
        reach = "this machine only" if service.is_loopback_only else "anyone who can reach this machine"
        text = (
            f"Listening on {', '.join(service.listening)}: open to {reach}, with no authentication.\n"
            f"Train with --data-service {service.address}. Ctrl-C stops the service."
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        report(result, text, as_json)
        sys.stdout.flush()
        while True:
            time.sleep(_SECONDS_BETWEEN_SIGNAL_CHECKS)
