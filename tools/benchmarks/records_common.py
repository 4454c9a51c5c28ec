"""What the records benchmarks share: their rows, and timing side by side."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from tfpipe.records import write

WIDTH = 250
ROWS_A_SHARD = 10_000
PEER_ROWS = 30_000  # The slow loops stop here.
ROUNDS = 3


@contextlib.contextmanager
def float_rows(rows: int) -> Iterator[tuple[dict[str, np.ndarray], Path]]:
    """The arrays, and a temporary data set of them."""
    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((rows, WIDTH), np.float32), "y": rng.integers(10, size=rows)}
    with tempfile.TemporaryDirectory() as folder:
        write(arrays, Path(folder, "rows"), shards=max(1, rows // ROWS_A_SHARD))
        yield arrays, Path(folder, "rows")


def compare(title: str, contenders: dict[str, Callable[[], int]], unit: str = "records") -> None:
    """Each contender returns how much it did. Rounds alternate, and each is given against the first contender."""
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
        started = time.perf_counter()
        rates[name].append(run() / (time.perf_counter() - started))
    medians = {name: np.median(values) for name, values in rates.items()}
    print(f"\n{title} ({unit} a second, median of {ROUNDS})")
    for name, rate in medians.items():
        print(f"  {name:58}{rate:>12,.0f}{rate / next(iter(medians.values())):>8.1f}x", flush=True)


def count(items: Iterable, each: int = 1) -> int:
    return each * sum(1 for _ in items)


def rows_of(batches: Iterable, batch_size: int) -> Callable[[], int]:
    """Keeps each iterator, since closing one can wait for TensorFlow's tuner, which is no cost of reading."""
    iterators = []

    def run() -> int:
        iterators.append(iter(batches))
        return count(iterators[-1], batch_size)

    return run


def shard_paths(data: Path) -> list[str]:
    return sorted(map(str, data.glob("*.tfrecords")))
