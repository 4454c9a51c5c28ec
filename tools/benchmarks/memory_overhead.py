"""What watching costs a training loop: tfpipe's Watcher, Memray and plain objgraph. Needs `pip install memray`.

python tools/benchmarks/memory_overhead.py [--seconds 8] [--rounds 3] [--network convolutional|dense]

The Watcher is at its dearest in a short run, since its readings thin out as time goes by.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import memray
import numpy as np
import objgraph

from tfpipe.frameworks import keras
from tfpipe.memory import Watcher

OBJGRAPH_EVERY_SECONDS = 2


def make_step(network: str) -> Callable[[], object]:
    layers = keras.layers
    if network == "dense":
        shape, hidden = (256, 250), [layers.Dense(256, "relu") for _ in range(3)]
    else:
        convolutions = [layers.Conv2D(width, 3, 2, activation="relu") for width in (32, 64, 128, 256)]
        shape, hidden = (8, 256, 256, 3), [*convolutions, layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input(shape[1:]), *hidden, layers.Dense(1)])
    model.compile("adamw", "mse")
    batch = np.random.default_rng(0).random(shape, np.float32), np.zeros(shape[0], np.float32)
    return lambda: model.train_on_batch(*batch)


@contextlib.contextmanager
def tool_named(name: str) -> Iterator[Callable[[], object]]:
    """Yields what to call after each step."""
    due = time.monotonic()

    def count_objects() -> None:
        nonlocal due
        if time.monotonic() >= due:
            objgraph.growth()
            due += OBJGRAPH_EVERY_SECONDS

    with tempfile.TemporaryDirectory() as folder:
        if name == "tfpipe":
            yield Watcher(Path(folder, "recording")).step
        elif name == "Memray":
            with memray.Tracker(Path(folder, "capture"), trace_python_allocators=True):
                yield lambda: None
        else:
            yield count_objects if name == "objgraph" else lambda: None


def measure(step: Callable[[], object], tool: str, seconds: float) -> tuple[float, float]:
    """(Seconds a step, the share of the time spent in the tool's own calls)."""
    with tool_named(tool) as after_step:
        started, inside = time.perf_counter(), 0.0
        for steps in itertools.count(1):
            step()
            stepped = time.perf_counter()
            after_step()
            inside += (now := time.perf_counter()) - stepped
            if now - started >= seconds:
                return (now - started) / steps, inside / (now - started)
    raise AssertionError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--network", choices=("convolutional", "dense"), default="convolutional")
    parser.add_argument("--tools", nargs="+", default=["tfpipe", "Memray", "objgraph"])
    options = parser.parse_args()
    step = make_step(options.network)
    measure(step, "none", 3)
    results = {tool: [] for tool in ("none", *options.tools)}
    for _, tool in itertools.product(range(options.rounds), results):
        results[tool].append(measure(step, tool, options.seconds))
    plain = statistics.median(seconds for seconds, _ in results["none"])
    print("| Tool | ms a step | Against none | Range | Time in its calls |\n|---|---|---|---|---|")
    for tool, runs in results.items():
        times, shares = zip(*runs, strict=True)
        middle, spread = statistics.median(times), f"{min(times) / plain - 1:+.1%} to {max(times) / plain - 1:+.1%}"
        print(
            f"| {tool} | {1000 * middle:.2f} | {middle / plain - 1:+.1%} | {spread} | {statistics.mean(shares):.1%} |"
        )


if __name__ == "__main__":
    main()
