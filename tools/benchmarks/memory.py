"""How long the memory tools take to a verdict, and what watching costs a training loop beside Memray and objgraph."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tfpipe
from tools.benchmarks.harness import Call, Command, Table
from tools.benchmarks.workspace import Workspace, made_once

_ZOO = Path(__file__).parents[1] / "leak_zoo"
_OBJGRAPH_EVERY_SECONDS = 2


def watched_steps(tool: str) -> Callable[[], float]:
    from tfpipe.frameworks import keras

    layers, shape = keras.layers, (8, 256, 256, 3)
    convolutions = [layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64, 128, 256)]
    model = keras.Sequential([keras.Input(shape[1:]), *convolutions, layers.GlobalAveragePooling2D(), layers.Dense(1)])
    model.compile("adamw", "mse")
    batch = np.random.default_rng(0).random(shape, np.float32), np.zeros(shape[0], np.float32)
    for _ in range(10):
        model.train_on_batch(*batch)
    after_step = _start(tool)

    def work() -> int:
        deadline, steps = time.perf_counter() + 2 * _OBJGRAPH_EVERY_SECONDS, 0
        while time.perf_counter() < deadline:
            model.train_on_batch(*batch)
            after_step()
            steps += 1
        return steps

    return work


def _start(tool: str) -> Callable[[], object]:
    """Returns what to call after each step."""
    import objgraph

    due = time.monotonic()

    def count_objects() -> None:
        nonlocal due
        if time.monotonic() >= due:
            objgraph.growth()
            due += _OBJGRAPH_EVERY_SECONDS

    if tool == "memray":
        import memray

        tracker = memray.Tracker("capture", trace_python_allocators=True).__enter__()
        return lambda: tracker
    if tool == "tfpipe":
        return tfpipe.memory.Watcher(Path("recording")).step
    return count_objects if tool == "objgraph" else lambda: None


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
            ),
            Command("`memory report`", "memory", "report", recording, "--out", "out"),
        ],
    ),
    Table(
        "A training step while it is watched",
        [
            Call("`Watcher`", watched_steps, "tfpipe"),
            Call("Memray, with Python's allocators", watched_steps, "memray", peer="memray"),
            Call("objgraph, every 2 s", watched_steps, "objgraph", peer="objgraph"),
            Call("the step alone", watched_steps, "none", floor=True),
        ],
    ),
]
