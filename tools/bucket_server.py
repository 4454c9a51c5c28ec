"""An S3 server on loopback for tests and benchmarks, behind a proxy that can be as slow and faulty as a real store."""

import asyncio
import contextlib
import itertools
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

KEY = "dummy-key"
_MOTO = (
    "import logging, sys; from moto.server import create_backend_app;"
    "from werkzeug.serving import make_server; logging.disable(logging.INFO);"
    "make_server('127.0.0.1', int(sys.argv[1]), create_backend_app('s3'), True).serve_forever()"
)
_FAULTS = ("refuse", "hang up", "lose the answer", "cut the answer")
_BUSY = b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\n\r\n"
_CHUNK_BYTES = 1 << 18


def aim_at(port: int) -> None:
    """Points every store, and each one's source of credentials, at this port of loopback, for child processes too."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_", "IDENTITY_", "MSI_"))]:
        del os.environ[name]
    host = f"127.0.0.1:{port}"
    urls = ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT", "GOOGLE_BASE_URL", "AZURE_ENDPOINT", "AZURE_MSI_ENDPOINT")
    os.environ.update(dict.fromkeys(urls, f"http://{host}"))
    os.environ.update(dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"), host))
    os.environ.update(dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_BEARER_TOKEN"), KEY))
    os.environ.update(AZURE_STORAGE_ACCOUNT_NAME="dummy", AZURE_STORAGE_ACCOUNT_KEY="ZHVtbXk=")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true")
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1," + os.environ.get("no_proxy", "")


def reserved_port() -> socket.socket:
    """A port of loopback that is ours. It refuses connections until it is made to listen."""
    port = socket.socket()
    port.bind(("127.0.0.1", 0))
    return port


@contextlib.contextmanager
def s3_server(minio: str | None = None) -> Iterator[int]:
    """The port of moto's server, or of the MinIO program at that path, which is much faster."""
    with reserved_port() as free, reserved_port() as console:
        port, console_port = free.getsockname()[1], console.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _MOTO, str(port)]
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": KEY}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        if minio:
            addresses = ["--address", f"127.0.0.1:{port}", "--console-address", f"127.0.0.1:{console_port}"]
            command = [minio, "server", "--quiet", "--certs-dir", f"{folder}/certs", *addresses, f"{folder}/data"]
        with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
            try:
                while not _is_listening(port):
                    if server.poll() is not None:
                        raise RuntimeError(f"the S3 server ended with status {server.returncode}")
                    time.sleep(0.05)
                yield port
            finally:
                server.kill()


def make_bucket(name: str) -> str:
    """On the server that `aim_at` chose. Returns its URL."""
    import botocore.session

    client = botocore.session.Session().create_client(
        "s3", "us-east-1", endpoint_url=os.environ["AWS_ENDPOINT_URL"], aws_access_key_id=KEY, aws_secret_access_key=KEY
    )
    with contextlib.closing(client):
        client.create_bucket(Bucket=name)
    return f"s3://{name}"


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class Network:
    """What the proxy does to requests, and what it has seen of them.

    Each `fault_every`-th request meets one of `_FAULTS`. `before` is given each request's first line, and may return
    an answer to send in the server's place.
    """

    delay_seconds: float = 0
    bytes_a_second: float | None = None
    fault_every: int | None = None
    before: Callable[[str], bytes | None] = lambda _: None
    requests: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    answered_bytes: int = 0


class Proxy:
    """Serves `listener` on a thread. Give it another `network` at any time."""

    def __init__(self, listener: socket.socket, server_port: int) -> None:
        self.network, self._server_port = Network(), server_port
        self._faults = itertools.cycle(_FAULTS)
        listener.listen(512)
        threading.Thread(target=asyncio.run, args=[self._serve(listener)], daemon=True).start()

    async def _serve(self, listener: socket.socket) -> None:
        await (await asyncio.start_server(self._connection, sock=listener, backlog=512)).serve_forever()

    async def _connection(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        server = None
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(client):
            while True:
                head = await requests.readuntil(b"\r\n\r\n")
                if b"100-continue" in head:
                    client.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                body, network = await requests.readexactly(_length(head)), self.network
                network.requests.append(line := head.partition(b" HTTP/")[0].decode())
                fault = None
                if network.fault_every and len(network.requests) % network.fault_every == 0:
                    network.faults.append(fault := next(self._faults))
                if fault == "hang up":
                    break
                if answer := _BUSY if fault == "refuse" else network.before(line):
                    client.write(answer)
                    continue
                await asyncio.sleep(network.delay_seconds)
                if server is None:
                    answers, server = await asyncio.open_connection("127.0.0.1", self._server_port, limit=_CHUNK_BYTES)
                server.write(head + body)
                while (head := await answers.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 100"):
                    pass
                if fault == "lose the answer":
                    break
                size = 0 if line.startswith("HEAD") else _length(head)
                client.write(re.sub(rb"(?i)\r\nconnection: close", b"", head))
                await _relay(answers, client, size // 2 if fault else size, network)
                if fault:
                    break
                if b"connection: close" in head.lower():
                    server = server.close()
        if server:
            server.close()


async def _relay(answers: asyncio.StreamReader, client: asyncio.StreamWriter, size: int, network: Network) -> None:
    started = time.monotonic()
    for sent in range(0, size, _CHUNK_BYTES):
        chunk = await answers.readexactly(min(_CHUNK_BYTES, size - sent))
        if network.bytes_a_second:
            await asyncio.sleep(started + (sent + len(chunk)) / network.bytes_a_second - time.monotonic())
        network.answered_bytes += len(chunk)
        client.write(chunk)
        await client.drain()


def _length(head: bytes) -> int:
    match = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return int(match[1]) if match else 0
