"""The same batches from either reader."""

from collections.abc import Callable, Iterable
from typing import Any

from tfpipe.pipeline import feed, read


def batches(
    data: Any, batch_size: int, arrange: Callable[[dict[str, Any]], Any], tensorflow: bool, **options: Any
) -> Iterable[Any]:
    """`arrange` picks (x, y[, weights]) out of a batch. Without `tensorflow` they are NumPy arrays."""
    if tensorflow:
        return read(data, batch_size, tf_map=arrange, **options)
    return map(arrange, feed(data, batch_size, **options))
