"""The `numpy` data set: random rows whose class a small network can learn."""

import numpy as np
from numpy.typing import NDArray

from tfpipe.records import Feature

FEATURE_COUNT = 250
CLASS_COUNT = 10
ROWS_PER_FILE = 10_000
FEATURES = {"features": Feature("float32", (FEATURE_COUNT,)), "label": Feature("int64")}

# The same for every seed and split, so that what is learned from one holds in the others.
_CLASS_CENTRES = np.random.default_rng(0).standard_normal((CLASS_COUNT, FEATURE_COUNT), np.float32) / 4


def make_rows(count: int, rng: np.random.Generator) -> dict[str, NDArray]:
    """Each row is noise around its class's centre or that centre's mirror image, which no linear model separates."""
    labels = rng.integers(CLASS_COUNT, size=count)
    signs = rng.choice(np.array([-1, 1], np.float32), size=(count, 1))
    noise = rng.standard_normal((count, FEATURE_COUNT), np.float32)
    return {"features": signs * _CLASS_CENTRES[labels] + noise, "label": labels}
