"""Carrying Python exceptions through TensorFlow, which keeps only their text."""

import collections
import contextlib
import re
import sys
import uuid
from collections.abc import Iterator

_TICKET = re.compile(r"\[tfpipe error (\w+)\]")
# Bounded, since an error that was prefetched may never be collected.
_held: collections.deque[tuple[str, Exception]] = collections.deque(maxlen=16)


@contextlib.contextmanager
def errors_held() -> Iterator[None]:
    """Around Python code that TensorFlow calls."""
    try:
        yield
    except Exception as error:
        ticket = uuid.uuid4().hex
        _held.append((ticket, error))
        raise RuntimeError(f"{type(error).__name__}: {error} [tfpipe error {ticket}]") from None


@contextlib.contextmanager
def original_errors() -> Iterator[None]:
    """Around a loop in which TensorFlow drives a reader (in `tf.function`, say): raises what the reader raised."""
    try:
        yield
    except Exception as error:
        raise_original(error)
        raise


def raise_original(error: Exception) -> None:
    """Returns if the error did not come from a reader."""
    if "tensorflow" not in sys.modules or not (ticket := _TICKET.search(str(error))):
        return
    for entry in list(_held):
        if entry[0] == ticket[1]:
            _held.remove(entry)
            raise entry[1] from entry[1].__cause__
