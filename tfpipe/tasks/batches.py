"""The same batches from either reader."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tfpipe._common.files import PathLike
from tfpipe.errors import InputError
from tfpipe.estimator.types import Nest, Tensor
from tfpipe.pipeline import Feed, feed, read
from tfpipe.records import Records

Data = PathLike | Records | Mapping[Any, float]
"""One data set, or several with their weights."""


def batches(
    data: Data,
    batch_size: int,
    arrange: Callable[[dict[str, Tensor]], Nest],
    tensorflow: bool,
    data_service: str | None = None,
    **options: Any,
) -> Iterable[Nest]:
    """`arrange` picks (x, y[, weights]) out of a batch. Without `tensorflow` they are NumPy arrays.

    `options` are those that `read` and `feed` share.
    """
    if tensorflow:
        return read(data, batch_size, tf_map=arrange, data_service=data_service, **options)
    if data_service is not None:
        raise InputError("the data service gives tf.data batches; leave out tensorflow=False.")
    return _ArrangedFeed(feed(data, batch_size, **options), arrange)


def for_training(batches: Iterable[Nest]) -> Iterable[Nest]:
    """The same batches, for a pipeline to which nothing more is added, and which must stop when training does."""
    if isinstance(batches, _ArrangedFeed):
        return batches
    from tfpipe.pipeline.tf.tensorflow_internals import untuned

    return untuned(batches)


@dataclass(frozen=True)
class _ArrangedFeed:
    """Unlike `map`, it can be iterated again, and says which input it is."""

    feed: Feed
    arrange: Callable[[dict[str, Tensor]], Nest]

    @property
    def input_identity(self) -> str:
        return self.feed.input_identity

    def __iter__(self) -> Iterator[Nest]:
        return map(self.arrange, self.feed)
