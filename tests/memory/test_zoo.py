"""The quick part of the zoo: each case in a process of its own, through the command."""

import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parents[2] / "tools" / "leak_zoo" / "run.py"


@pytest.mark.skipif(sys.platform != "linux", reason="the zoo calls glibc")
@pytest.mark.parametrize("case", ["malloc_never_freed", "files_never_closed", "look_alikes:warm_up", "stage_3"])
def test_a_case_gets_the_right_answer(case):
    done = subprocess.run([sys.executable, RUN, case], capture_output=True, text=True)
    assert "1 of 1 right" in done.stdout, done.stdout + done.stderr
