import gc
import json
import logging
import os
import signal
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

from tfpipe.cli.app import main
from tools import bucket_server

# From the start, so that no test, nor a process that one starts, can reach a real store or ask for real credentials.
STORE_PORT = bucket_server.reserved_port()
bucket_server.aim_at(STORE_PORT.getsockname()[1])

# A job that a shell starts in the background inherits an ignored Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

# pytest-xdist deals whole files out in this order, so the quick ones come last and fill the gaps. The manual's examples
# use nearly all of the compiled code and the Estimator's tests none, so one worker fills Numba's cache for both.
SLOWEST_FIRST = ("test_docs.py", "estimator", "tasks", "memory", "pipeline", "inference", "networks", "formats")


def pytest_collection_modifyitems(items):
    def place(item):
        top = item.path.relative_to(Path(__file__).parent).parts[0]
        return SLOWEST_FIRST.index(top) if top in SLOWEST_FIRST else len(SLOWEST_FIRST)

    items.sort(key=place)


@pytest.fixture(autouse=True)
def untouched_logging():
    """The command line, wherever it ran, leaves the package's log lines going to stderr and not to `caplog`."""
    logger = logging.getLogger("tfpipe")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture
def few_objects():
    """Hides the objects that exist so far, TensorFlow's among them, since a census takes seconds to count them."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def real_data():
    if "TFPIPE_TEST_DATA" not in os.environ:
        pytest.skip("TFPIPE_TEST_DATA does not name a folder of public data sets")
    return Path(os.environ["TFPIPE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def s3_proxy():
    with bucket_server.s3_server() as port:
        proxy = bucket_server.Proxy(STORE_PORT, port)
        bucket_server.make_bucket("tests")
        yield proxy


@pytest.fixture
def network(s3_proxy):
    """What becomes of this test's requests to its bucket."""
    s3_proxy.network = bucket_server.Network()
    return s3_proxy.network


@pytest.fixture
def bucket(network):
    """The URL of an empty folder on an S3 server."""
    return f"s3://tests/{uuid.uuid4().hex[:8]}"


@dataclass
class CommandResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """Runs `tfpipe ARGUMENTS...` in this process, which spares a start of TensorFlow."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return CommandResult(stopped.value.code or 0, *capsys.readouterr())

    return run
