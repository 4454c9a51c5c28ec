"""Calling an `input_fn`, and reading its batches from a position."""

import contextlib
import inspect
import itertools
import logging
from collections.abc import Callable, Iterator
from typing import Any, Self

from tfpipe.errors import InputError

_logger = logging.getLogger(__name__)


def call_with_declared(function: Callable[..., Any], **offered: Any) -> Any:
    declared = inspect.signature(function).parameters
    return function(**{name: value for name, value in offered.items() if name in declared})


class Input:
    """One worker's batches from `start_batch` on. What `input_fn` cannot do itself is done by skipping.

    Close it, as a `with` block does: a process that exits with a live prefetching iterator can abort.
    """

    def __init__(
        self, input_fn: Callable[..., Any], params: Any, shard: tuple[int, int] = (0, 1), start_batch: int = 0
    ) -> None:
        declared = inspect.signature(input_fn).parameters
        # Where the batches are dealt out here, `input_fn` counts those of all workers.
        index, count = (0, 1) if "shard" in declared else shard
        data = call_with_declared(input_fn, params=params, shard=shard, start_batch=start_batch * count)
        if isinstance(data, dict | tuple) or not (hasattr(data, "__iter__") or hasattr(data, "__getitem__")):
            raise InputError(
                f"input_fn returned a {type(data).__name__}; it must return a tf.data data set or another iterable "
                "of batches, such as [(x, y)]."
            )
        self.seeks = "start_batch" in declared
        self.can_reopen = self.seeks or not isinstance(data, Iterator)
        self.description = _describe(data)
        self._source: Iterator[Any] = iter(data)
        self._batches: Iterator[Any] = itertools.islice(self._source, index, None, count)
        if start_batch and not self.seeks:
            self.skip(start_batch)

    def skip(self, batches: int) -> None:
        _logger.info("reading past %d batches; an input_fn that takes start_batch could seek instead", batches)
        self._batches = itertools.islice(self._batches, batches, None)

    def peek(self) -> list[Any]:
        """The next batch, if there is one. It stays to be read."""
        ahead = list(itertools.islice(self._batches, 1))
        self._batches = itertools.chain(iter(ahead), self._batches)
        return ahead

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def close(self) -> None:
        if hasattr(self._source, "close"):
            self._source.close()
        self._source = self._batches = iter(())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _describe(data: Any) -> str:
    """tfpipe's readers know which records they read. Of another input, at most the length is known."""
    if identity := getattr(data, "input_identity", None):
        return str(identity)
    with contextlib.suppress(TypeError, NotImplementedError):
        return f"{len(data)} batches"
    return ""
