"""The same batches from either reader."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tfpipe.pipeline import Feed, feed, read


def batches(
    data: Any, batch_size: int, arrange: Callable[[dict[str, Any]], Any], tensorflow: bool, **options: Any
) -> Iterable[Any]:
    """`arrange` picks (x, y[, weights]) out of a batch. Without `tensorflow` they are NumPy arrays."""
    if tensorflow:
        return read(data, batch_size, tf_map=arrange, **options)
    return _ArrangedFeed(feed(data, batch_size, **options), arrange)


@dataclass(frozen=True)
class _ArrangedFeed:
    """Unlike `map`, it can be iterated again, and says which input it is."""

    feed: Feed
    arrange: Callable[[dict[str, Any]], Any]

    @property
    def input_identity(self) -> str:
        return self.feed.input_identity

    def __iter__(self) -> Iterator[Any]:
        return map(self.arrange, self.feed)
