"""A tf.data service dispatcher and workers, confined to loopback unless told otherwise.

TensorFlow binds its servers to every interface and has no setting for it. They have no authentication, and run any
graph that they are sent, so each listening socket is tied to the loopback device as soon as it exists.
"""

import ipaddress
import logging
import os
import socket
import urllib.parse
from collections.abc import Callable
from typing import Any, Self

import psutil

from tfpipe._common.validation import whole_number
from tfpipe.errors import InputError

_logger = logging.getLogger(__name__)
_LOOPBACK = "127.0.0.1"
_LOOPBACK_DEVICE = b"lo"
_CONNECT_SECONDS = 10
_MAX_WORKERS = 256


class DataService:
    """Runs inside a `with` block. `host` is the name by which other machines reach this one, and opens it to them.

    With `dispatcher`, the address of a running one, only workers start.
    """

    def __init__(
        self, workers: int = 1, port: int = 5050, host: str | None = None, dispatcher: str | None = None
    ) -> None:
        self._workers, self._port = whole_number("workers", workers, 1 if dispatcher else 0), port
        if not 0 <= port < 2**16 or workers > _MAX_WORKERS:
            raise InputError(f"port is {port} and workers {workers}; they go up to 65535 and {_MAX_WORKERS}.")
        self._host = host or _LOOPBACK
        self.is_loopback_only = _is_loopback(self._host)
        if self.is_loopback_only and dispatcher and not _is_loopback(_host_and_port(dispatcher)[0]):
            raise InputError(f"trainers that use {dispatcher} must reach these workers; give this machine's --host.")
        self.address = dispatcher or ""
        self.listening: list[str] = []
        self._servers: list[Any] = []

    def __enter__(self) -> Self:
        if self.is_loopback_only:
            with socket.socket() as trial:
                _confine(trial)
        else:
            _logger.warning("The service has no authentication: whoever reaches it can read and write your files.")
        if self.address:
            self.address = reachable_address(self.address)
        else:
            _check_free(self._port)
        try:
            self._start_all()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        # A server stops when it is dropped. Workers go first, so that they do not look for a lost dispatcher.
        while self._servers:
            self._servers.pop()

    def _start_all(self) -> None:
        from tfpipe.frameworks import tf

        service = tf.data.experimental.service
        if not self.address:
            port = self._start(lambda: service.DispatchServer(service.DispatcherConfig(port=self._port)))
            self.address = f"{self._host}:{port}"
        config = service.WorkerConfig(self.address, worker_address=f"{self._host}:%port%")
        for _ in range(self._workers):
            self._start(lambda: service.WorkerServer(config))

    def _start(self, make_server: Callable[[], Any]) -> int:
        """Returns the server's port."""
        earlier = {connection.laddr for connection in _connections() if connection.status == psutil.CONN_LISTEN}
        self._servers.append(make_server())
        listeners = [c for c in _connections() if c.status == psutil.CONN_LISTEN and c.laddr not in earlier]
        if not listeners:
            raise InputError("the server's socket cannot be found, so what it listens on is unknown; it was stopped.")
        for listener in listeners:
            host, port = listener.laddr
            device = ""
            if self.is_loopback_only:
                with socket.socket(fileno=os.dup(listener.fd)) as duplicate:
                    device = "%" + _confine(duplicate)
                _drop_outsiders(port)
            self.listening.append(f"[{host}]{device}:{port}" if ":" in host else f"{host}{device}:{port}")
        return port


def reachable_address(address: str) -> str:
    """HOST:PORT. TensorFlow itself would retry a wrong address in silence."""
    host, port = _host_and_port(address)
    try:
        socket.create_connection((host, port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"no tf.data service answers at {address} ({error}); start `tfpipe data-service`.") from None
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urllib.parse.urlsplit("//" + address.removeprefix("grpc://"))
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"the tf.data service address is {address!r}; it is HOST:PORT, such as 127.0.0.1:5050.")


def _confine(listener: socket.socket) -> str:
    """Returns the device that the system then says the socket is tied to."""
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, _LOOPBACK_DEVICE)
        return listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16).rstrip(b"\0").decode()
    except (OSError, AttributeError) as error:
        raise InputError(
            f"this system cannot confine the service to loopback ({error}), which takes Linux 5.7 or later. "
            "Behind a firewall, --host opens it on every interface."
        ) from None


def _drop_outsiders(port: int) -> None:
    """Anyone who connected in the moment before the socket was confined."""
    for connection in _connections():
        if connection.laddr.port == port and connection.raddr and not _is_loopback(connection.raddr.ip):
            with socket.socket(fileno=os.dup(connection.fd)) as duplicate:
                duplicate.shutdown(socket.SHUT_RDWR)


def _check_free(port: int) -> None:
    """gRPC shares a port that is taken, and two dispatchers would then each get some of the calls."""
    try:
        socket.create_server((_LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(f"port {port} cannot be used ({error.strerror}); choose another with --port.") from None


def _connections() -> list[Any]:
    return psutil.Process().net_connections("tcp")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"
