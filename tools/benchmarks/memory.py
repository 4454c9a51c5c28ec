"""How long the memory tools take to a verdict, and what watching costs a training loop beside Memray and objgraph."""

import contextlib
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import objgraph

import tfpipe
from tools.benchmarks.harness import Call, Command, Job, Table
from tools.benchmarks.workspace import Workspace, made_once

_ZOO = Path(__file__).parents[1] / "leak_zoo"
_TURNS, _TURN_SECONDS = 5, 1


def watching(tool: str) -> Job:
    """Its note compares turns with and without the tool in one process, since two processes differ by more."""
    from tfpipe.frameworks import keras

    layers, shape = keras.layers, (8, 256, 256, 3)
    convolutions = [layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64, 128, 256)]
    model = keras.Sequential([keras.Input(shape[1:]), *convolutions, layers.GlobalAveragePooling2D(), layers.Dense(1)])
    model.compile("adamw", "mse")
    batch = np.random.default_rng(0).random(shape, np.float32), np.zeros(shape[0], np.float32)
    watcher = tfpipe.memory.Watcher(Path("recording")) if tool == "tfpipe" else None

    def turn(is_watched: bool = True) -> int:
        with _memray() if is_watched and tool == "memray" else contextlib.nullcontext():
            deadline, steps = time.perf_counter() + _TURN_SECONDS, 0
            while time.perf_counter() < deadline:
                model.train_on_batch(*batch)
                if is_watched and watcher:
                    watcher.step()
                steps += 1
        if is_watched and tool == "objgraph":
            objgraph.growth()
        return steps

    def seconds_a_step(is_watched: bool) -> float:
        started, steps = time.perf_counter(), turn(is_watched)
        return (time.perf_counter() - started) / steps

    turn()
    overheads = [seconds_a_step(True) / seconds_a_step(False) - 1 for _ in range(_TURNS)]
    return Job(turn, f"{statistics.median(overheads):+.0%}, from {min(overheads):+.0%} to {max(overheads):+.0%}")


def _memray() -> contextlib.AbstractContextManager:
    import memray

    return memray.Tracker(destination=memray.FileDestination("capture", overwrite=True), trace_python_allocators=True)


@made_once
def recording(folder: Path, workspace: Workspace) -> None:
    tfpipe.memory.check(lambda: iter(int, 1), out=folder)


def _check(name: str, case: str, exit_code: int) -> Command:
    return Command(f"`memory check`, {name}", "memory", "check", _ZOO / case, exit_code=exit_code)


TABLES = [
    Table(
        "Time to a verdict",
        [
            _check("a clean generator", "look_alikes.py:flat", 0),
            _check("a leak in a tf.data stage, located", "pipelines.py:stage_3", 1),
            Command(
                "`memory watch`, a command of 1 s",
                "memory",
                "watch",
                "--",
                sys.executable,
                "-c",
                "import time; time.sleep(1)",
                exit_code=3,  # A second is too short to tell.
            ),
            Command("`memory report`", "memory", "report", recording, "--out", "out"),
        ],
    ),
    Table(
        "A training step while it is watched",
        [
            Call("`Watcher`", watching, "tfpipe"),
            Call("Memray, with Python's allocators", watching, "memray", peer="memray"),
            Call("objgraph, once a second", watching, "objgraph", peer="objgraph"),
        ],
    ),
]
