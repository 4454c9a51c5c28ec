"""Ending a process that we started, with its children."""

import contextlib
import subprocess
from typing import Any

import psutil

GRACE_SECONDS = 30


def stop_tree(started: subprocess.Popen[Any]) -> None:
    """Asks first, so that a training job can save its checkpoint."""
    if started.poll() is not None:
        return
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(started.pid)
        tree = [root, *root.children(recursive=True)]
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            started.wait(GRACE_SECONDS)
        for member in tree:
            with contextlib.suppress(psutil.Error):
                member.kill()
    started.wait()
