"""The data sets of plain records that the benchmarks write and read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import tfpipe
from tools.benchmarks.workspace import Input, Workspace, made_once


class Kind(NamedTuple):
    """Records of a label `y` and an `x`: `width` floats or bytes, or up to `width` tokens."""

    title: str
    content: str
    width: int
    records: int
    shards: int
    batch_size: int = 256
    compression: str | None = None

    def columns(self) -> dict:
        rng = np.random.default_rng(0)
        if self.content == "floats":
            x = rng.random((self.records, self.width), np.float32)
        elif self.content == "bytes":
            x = [rng.bytes(self.width) for _ in range(self.records)]
        else:
            lengths = rng.integers(5, self.width, size=self.records)
            x = np.split(rng.integers(30_000, size=lengths.sum()), np.cumsum(lengths)[:-1])
        return {"x": x, "y": rng.integers(10, size=self.records)}

    @property
    def stored(self) -> Input:
        def make(folder: Path, workspace: Workspace) -> None:
            tfpipe.write(self.columns(), folder, shards=self.shards, compression=self.compression)

        return Input(f"{self.records}_of_{self.width}_{self.content}_in_{self.shards}_{self.compression}", make)


ROWS = Kind("1 KB rows", "floats", 250, 200_000, 20)
FEW_ROWS = Kind("1,000 rows in one shard", "floats", 250, 1000, 1, batch_size=32)
TINY = Kind("100-byte records", "bytes", 70, 1_000_000, 8)
HUGE = Kind("10 MB records", "bytes", 10**7, 40, 4, batch_size=2)
GZIP = Kind("1 KB rows, gzip", "floats", 250, 50_000, 8, compression="gzip")
MANY_SHARDS = Kind("1 KB rows in 1,000 shards", "floats", 250, 200_000, 1000)
TOKENS = Kind("lists of 5 to 199 tokens", "tokens", 200, 200_000, 8, batch_size=32)
KINDS = (ROWS, FEW_ROWS, TINY, HUGE, GZIP, MANY_SHARDS, TOKENS)


def shard_paths(data: Path) -> list[str]:
    return sorted(map(str, data.glob("*.tfrecords*")))


@made_once
def foreign_rows(folder: Path, workspace: Workspace) -> None:
    """The files of `ROWS`, without a manifest or indexes."""
    for path in map(Path, shard_paths(workspace.path(ROWS.stored))):
        (folder / path.name).symlink_to(path)


@made_once
def numpy_task(folder: Path, workspace: Workspace) -> None:
    from tfpipe.tasks.generate import DataRequest, generate

    generate(DataRequest(dataset="numpy", files=4), folder)
