"""Waiting for a cluster's workers to start. TensorFlow's own wait has no end, and is deaf to Ctrl-C and SIGTERM."""

import contextlib
import socket
import time

from tfpipe.errors import InputError
from tfpipe.estimator.workers import TrainingError

_ALL_HERE = b"all here"
_RETRY_SECS = 0.2
_GREETING_SECS = 5


def wait_for_workers(addresses: list[str], own: int, timeout_secs: float) -> None:
    """The chief counts the others in on its own port, which it then leaves to TensorFlow."""
    host, _, port = addresses[0].rpartition(":")
    deadline = time.monotonic() + timeout_secs
    if own == 0:
        missing = [addresses[number] for number in _count_in(int(port), len(addresses), deadline)]
    else:
        missing = [] if _report(host.strip("[]"), int(port), own, deadline) else ["the chief to count all workers in"]
    if missing:
        raise TrainingError(
            f"worker {own} waited {timeout_secs:g} s for {', '.join(missing)}. "
            "Start every task in TF_CONFIG, and check that each can reach the others."
        )


def _count_in(port: int, count: int, deadline: float) -> list[int]:
    """-> the workers that did not come."""
    missing = {str(number).encode(): number for number in range(1, count)}
    present = []
    with contextlib.ExitStack() as connections:
        with _listen(port) as server:
            while missing and (seconds_left := deadline - time.monotonic()) > 0:
                server.settimeout(seconds_left)
                with contextlib.suppress(OSError):
                    connection = connections.enter_context(server.accept()[0])
                    connection.settimeout(_GREETING_SECS)
                    missing.pop(connection.recv(16), None)
                    present.append(connection)
        for connection in [] if missing else present:
            with contextlib.suppress(OSError):
                connection.sendall(_ALL_HERE)
    return list(missing.values())


def _listen(port: int) -> socket.socket:
    both = socket.has_dualstack_ipv6()
    try:
        return socket.create_server(("", port), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both)
    except OSError as error:
        raise InputError(
            f"TF_CONFIG gives the chief port {port}: {error.strerror}. Free it, or name another."
        ) from None


def _report(host: str, port: int, own: int, deadline: float) -> bool:
    while (seconds_left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection((host, port), seconds_left) as connection:
            connection.sendall(str(own).encode())
            if connection.recv(len(_ALL_HERE)) == _ALL_HERE:
                return True
        time.sleep(_RETRY_SECS)
    return False
