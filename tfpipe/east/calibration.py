"""Scores as logits. Decoding weighs boxes only by differences of logits, so a shift of them all changes no box, and
any model's best threshold can be moved to 0.5."""

import numpy as np
from numpy.typing import ArrayLike

from tfpipe.east.types import FloatArray

_SUREST = 1 - 1e-6


def logit(scores: ArrayLike) -> FloatArray:
    clipped = np.clip(np.asarray(scores, np.float64), 1 - _SUREST, _SUREST)
    return np.asarray(np.log(clipped / (1 - clipped)), np.float32)


def sigmoid(logits: ArrayLike) -> FloatArray:
    return 1 / (1 + np.exp(-np.asarray(logits, np.float32)))
