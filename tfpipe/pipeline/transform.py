"""What a reader asks of a Python transform."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from tfpipe.errors import InputError
from tfpipe.plan import RecordKey
from tfpipe.records.features import Feature

Batch = dict[str, np.ndarray]


class Transform(Protocol):
    """Turns one batch of records into stacked arrays. Several threads call it at once.

    Take all randomness from `key.rng()`, and the results will not depend on threads or on where a run resumed.
    """

    @property
    def outputs(self) -> Mapping[str, Feature]:
        """Shapes leave out the batch dimension."""

    def __call__(self, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch: ...


def apply_transform(transform: Transform, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch:
    """Checks the result here, since TensorFlow would cast it silently or blame a generator."""
    batch, outputs = transform(records, keys), transform.outputs
    owner = type(transform).__name__
    if not isinstance(batch, Mapping) or batch.keys() != outputs.keys():
        found = list(batch) if isinstance(batch, Mapping) else type(batch).__name__
        raise InputError(f"{owner} returned {found}, but its outputs are {list(outputs)}.")
    checked = {}
    for name, feature in outputs.items():
        array = checked[name] = np.asarray(batch[name], object if feature.is_text else None)
        if (
            array.dtype != feature.numpy_dtype
            or array.shape[:1] != (len(records),)
            or not feature.fits(array.shape[1:])
        ):
            raise InputError(
                f"{owner} returned {name!r} as {array.dtype}{list(array.shape)} for {len(records)} records, "
                f"but its outputs say {feature} for each."
            )
    return checked
