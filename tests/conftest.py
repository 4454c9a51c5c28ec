import json
import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tfpipe.cli.app import main


@pytest.fixture(scope="session")
def real_data():
    if "TFPIPE_TEST_DATA" not in os.environ:
        pytest.skip("TFPIPE_TEST_DATA does not name a folder of public data sets")
    return Path(os.environ["TFPIPE_TEST_DATA"]).resolve()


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

    yield run
    logger = logging.getLogger("tfpipe")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)
