"""A data set as a sequence of dicts."""

import copy
import hashlib
import operator
from collections.abc import Iterator
from typing import Any, Literal, Self, SupportsIndex, overload

import numpy as np

from tfpipe.errors import InputError
from tfpipe.plan.keys import Slot
from tfpipe.records.codec.decoding import Decoder, MisfitError
from tfpipe.records.features import RAW_FEATURES, VALID, Feature, Features, Layout, checked_features
from tfpipe.records.reading.discovery import Paths
from tfpipe.records.reading.store import Store

FeaturesOption = Features | Literal["raw"] | None
_ITERATION_BYTES = 4 << 20


class Records:
    """Random access to a file, folder, glob or list of TFRecords, without TensorFlow. Both CRCs are checked.

    `records[i]` is a dict of NumPy values, `bytes` and `str`. `records[a:b]` is a `Records` of that range, which
    `read` and `feed` accept in place of a path. No file stays open, so it may be forked, pickled and shared by threads.
    """

    def __init__(self, path: Paths, *, features: FeaturesOption = None) -> None:
        self.store = Store(path)
        self.numbers = range(self.store.firsts[-1])
        if features == "raw":
            self.decoder = Decoder(RAW_FEATURES, Layout.RAW)
        elif features is None:
            self.decoder = Decoder(self.store.schema.features(), self.store.schema.layout)
        else:
            is_examples = self.store.schema.layout == Layout.RAW and features != RAW_FEATURES
            self.decoder = Decoder(
                checked_features(features), Layout.EXAMPLE if is_examples else self.store.schema.layout
            )

    @property
    def features(self) -> dict[str, Feature]:
        return dict(self.decoder.features)

    @property
    def metadata(self) -> dict[str, Any]:
        """How the data set was made, as its writer noted in the manifest."""
        return self.store.schema.metadata

    @property
    def fingerprint(self) -> str:
        """Changes with the files' content and with the range, but not when the files move."""
        files = [(file.records, file.size, file.checksum) for file in self.store.files]
        return hashlib.sha256(repr((files, self.numbers.start, self.numbers.stop)).encode()).hexdigest()[:16]

    @property
    def mean_record_bytes(self) -> float:
        return self.store.raw_size / max(1, self.store.firsts[-1])

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"Records({self.store.name!r})[{self.numbers.start}:{self.numbers.stop}]"

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> dict[str, Any] | Self:
        if isinstance(index, slice):
            return self._range(index)
        try:
            number = self.numbers[index]
        except IndexError:
            raise IndexError(f"record {operator.index(index)} is outside the {len(self)} of {self!r}") from None
        except TypeError:
            raise TypeError(f"records go by number or range, not by {index!r:.40}; write records[0]['name']") from None
        frame = self.store.read_one(number)
        try:
            record = self.decoder.record(frame, 0, len(frame))
        except MisfitError as error:
            raise self.misfit(number, error) from None
        return self._with_validity(record, index.valid) if type(index) is Slot else record

    def __iter__(self) -> Iterator[dict[str, Any]]:
        step = max(1, min(1024, int(_ITERATION_BYTES / max(1, self.mean_record_bytes))))
        for start in range(self.numbers.start, self.numbers.stop, step):
            frames = self.store.read(np.arange(start, min(start + step, self.numbers.stop)))
            try:
                records = self.decoder.records(frames)
            except MisfitError as error:
                raise self.misfit(start + error.row, error) from None
            yield from records

    def misfit(self, number: int, error: MisfitError) -> InputError:
        return InputError(f"{self.store.fault(number, str(error))}.")

    def _range(self, part: slice) -> Self:
        if part.step not in (None, 1):
            raise InputError(f"a range of records has no step ({part.step}); to split them among workers use shard=.")
        view = copy.copy(self)
        view.numbers = self.numbers[part]
        return view

    def _with_validity(self, record: dict[str, Any], valid: bool) -> dict[str, Any]:
        if not valid:
            record = {name: feature.zeros(np.shape(record[name]))[()] for name, feature in self.features.items()}
        return {**record, VALID: np.bool_(valid)}
