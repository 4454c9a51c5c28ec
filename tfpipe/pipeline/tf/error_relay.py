"""Carrying Python exceptions through TensorFlow, which keeps only their text."""

import collections
import contextlib
import os
import re
import uuid
import weakref
from collections.abc import Callable, Iterator

from tfpipe.errors import InputError
from tfpipe.records.codec.framing import DamageError, Fault
from tfpipe.records.features import Feature

_TICKET = re.compile(r"\[tfpipe error (\w+)\]")
_NOTE = re.compile(r"\[tfpipe (damage|misfit) ((?:[0-9a-f]{2})+)\]")
_SCOPE = re.compile(r"tfpipe_[0-9a-f]{32}")
# Bounded, since an error that was prefetched may never be collected.
_held: collections.deque[tuple[str, Exception]] = collections.deque(maxlen=16)
_misfit_finders: dict[str, weakref.WeakMethod] = {}


@contextlib.contextmanager
def errors_held() -> Iterator[None]:
    """Around Python code that TensorFlow calls: keeps an exception here, and raises one whose text has its ticket."""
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


def parsing_scope(raise_misfit: Callable[[], None]) -> str:
    """A name for a reader's parsing ops, whose errors name no record. After one, this method of the reader finds it."""
    scope = f"tfpipe_{uuid.uuid4().hex}"
    _misfit_finders[scope] = weakref.WeakMethod(raise_misfit, lambda _: _misfit_finders.pop(scope))
    return scope


def damage_note(shard: str) -> str:
    return _note("damage", str(Fault(shard, "a data service worker found it damaged, cut short or missing").error()))


def misfit_note(name: str, feature: Feature) -> str:
    return _note("misfit", f"{name!r} does not fit {feature} in some record; `tfpipe.Records` names it.")


def _note(kind: str, message: str) -> str:
    """For another process to raise. The message is repeated in hexadecimal, which TensorFlow's quoting leaves alone."""
    return f"{message} [tfpipe {kind} {os.fsencode(message).hex()}]"


def raise_original(error: Exception) -> None:
    """Returns if the error did not come from a reader."""
    text = str(error)
    if ticket := _TICKET.search(text):
        for entry in list(_held):
            if entry[0] == ticket[1]:
                _held.remove(entry)
                raise entry[1] from entry[1].__cause__
    if (scope := _SCOPE.search(text)) and (finder := _misfit_finders.get(scope[0])) and (raise_misfit := finder()):
        raise_misfit()
    if note := _NOTE.search(text):
        raise (DamageError if note[1] == "damage" else InputError)(os.fsdecode(bytes.fromhex(note[2]))) from None
