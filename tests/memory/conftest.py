from types import SimpleNamespace

import numpy as np
import pytest

from tfpipe.memory.locate import holders
from tfpipe.memory.measure.readings import Reading
from tfpipe.memory.measure.recording import Recording, RecordingHeader

MIB = 1 << 20


@pytest.fixture
def no_modules(monkeypatch):
    """A chain is then sought from the named roots alone, which spares a walk through every library."""
    monkeypatch.setattr(holders, "sys", SimpleNamespace(modules={}))


@pytest.fixture
def recording_of():
    """A made-up run of 10,000 steps in 100 s. Each keyword gives a series' rise as a function of the step."""

    def make(steps=10_000, points=100, noise=0, seed=0, epoch_steps=None, name="run", tensorflow=False, **rises):
        rng = np.random.default_rng(seed)
        base = {
            "heap": 100 * MIB,
            "heap_free": MIB,
            "held": 300 * MIB,
            "python_blocks": 10**5,
            "threads": 4,
            "files": 5,
        }
        readings = []
        for step in range(0, steps + 1, steps // points):
            rise = {series: rises.get(series, lambda _: 0)(step) for series in base}
            rise["heap"] += rng.exponential(noise)
            rise["held"] += rise["heap"]
            level = {series: int(base[series] + rise[series]) for series in base}
            epoch = step // epoch_steps if epoch_steps else 0
            ends = bool(epoch_steps and step and step % epoch_steps == 0)
            rss = level["held"] + 50 * MIB
            extra = {"rss": rss, "trimmed": rss, "epoch_end": ends, "tensorflow": tensorflow}
            readings.append(Reading(100 * step / steps, step, epoch - ends, **level, **extra))
        return Recording(RecordingHeader(name, 4096 * MIB, 1024), readings)

    return make
