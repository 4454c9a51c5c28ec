"""One feature's stored lists, of one record or of many, to flat values of the feature's dtype."""

import io
from collections.abc import Iterator

import numpy as np

from tfpipe.records import wire
from tfpipe.records.features import Feature
from tfpipe.records.framing import Frames

_NO_STEPS = np.empty(0, np.int64)
_MANY_VALUES, _SHORT_BYTES = 100, 1000


class MisfitError(Exception):
    """A sound record does not hold what the features say. The caller knows which record the row is."""

    def __init__(self, problem: str, row: int = 0) -> None:
        super().__init__(problem)
        self.row = int(row)


def extract(data: np.ndarray, column: np.ndarray, kind: int, count: int, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """(the values, or [n, (start, size)] for bytes; the number of them in each step of a sequence)."""
    out = np.empty(count * wire.VALUE_BYTES[kind], np.uint8)
    step_lengths = np.empty(steps, np.int64) if steps else _NO_STEPS
    (wire.extract_briefly if len(column) == 1 else wire.extract)(data, column, kind, out, step_lengths)
    values = out.view(np.float32 if kind == wire.FLOATS else np.int64)
    return values.reshape(-1, 2) if kind == wire.BYTES else values, step_lengths


def convert(name: str, feature: Feature, data: np.ndarray, kind: int, stored: np.ndarray) -> np.ndarray:
    """Flat values of the feature's dtype."""
    dtype = feature.numpy_dtype
    if not len(stored):
        return np.empty(0, dtype)
    if kind == wire.BYTES and feature.is_text:
        texts = cut_out(data, *stored.T)
        try:
            return np.fromiter(texts if feature.dtype == "bytes" else map(bytes.decode, texts), object, len(stored))
        except UnicodeDecodeError:
            raise MisfitError(f"{name!r} is not UTF-8 text; read it as 'bytes'") from None
    if kind == wire.BYTES and len(stored) == 1 and stored[0, 1] % dtype.itemsize == 0:
        return data[stored[0, 0] :][: stored[0, 1]].copy().view(dtype)
    if kind == wire.BYTES and not (stored[:, 1] % dtype.itemsize).any():
        return _joined(data, *stored.T).view(dtype)
    if kind != wire.BYTES and stored.dtype == dtype:
        return stored
    if kind != wire.BYTES and dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            values = stored.astype(dtype)
            is_exact = values.astype(stored.dtype).tobytes() == stored.tobytes()
        if is_exact:
            return values
    raise MisfitError(f"{name!r} holds {wire.KIND_NAMES[kind]} values that cannot be read as {feature.dtype}")


def cut_out(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> Iterator[bytes]:
    """Many short values are first put end to end, since reading on is quicker than slicing."""
    if len(sizes) > _MANY_VALUES and sizes.mean() < _SHORT_BYTES:
        return map(io.BytesIO(_joined(data, starts, sizes).data).read, sizes.tolist())
    view = data.data
    return (view[start : start + size].tobytes() for start, size in zip(starts.tolist(), sizes.tolist(), strict=True))


def _joined(data: np.ndarray, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    joined = Frames.empty(sizes.copy())
    Frames(data, starts.copy(), joined.sizes).copy_to(joined)
    return joined.data
