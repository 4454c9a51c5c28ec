"""Trains, evaluates and exports any compiled Keras model, with the names and meanings of `tf.estimator`."""

from typing import Any

import lazy_loader

from tfpipe.errors import InputError
from tfpipe.estimator import hooks as experimental  # noqa: F401 (where `tf.estimator` kept its early stops)
from tfpipe.estimator.porting import REPLACED

# The public names are in `__init__.pyi`. Each is imported on first use, so that importing this loads no framework.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # Python would replace an AttributeError's message in `from tfpipe.estimator import ...`.
    if name in REPLACED:
        raise InputError(f"tfpipe.estimator has no {name}. {REPLACED[name]}")
    return _load(name)
