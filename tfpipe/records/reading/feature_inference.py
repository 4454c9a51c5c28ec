"""The features of other people's records, inferred from the records themselves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfpipe.errors import InputError
from tfpipe.records.codec import wire
from tfpipe.records.codec.encoding import stored_kind
from tfpipe.records.codec.framing import Frames
from tfpipe.records.features import LIST_SUFFIX, RAW_FEATURES, STEP_LENGTHS_SUFFIX, Feature, Layout, common_features
from tfpipe.records.reading.discovery import FoundShard, describe

MAX_FEATURES = 10_000
_TABLE_CELLS = 1 << 16


@dataclass
class _FeatureStatistics:
    is_list: bool
    kinds: set[int] = field(default_factory=set)
    # Values in a step of a sequence, or -1 where the steps of one record differ.
    step_widths: set[int] = field(default_factory=set)
    counts: set[int] = field(default_factory=set)
    records: int = 0


class FeatureInference:
    def __init__(self) -> None:
        self._statistics: dict[str, _FeatureStatistics] = {}
        self._hashes, self._columns = wire.sorted_hashes([])
        self._records = 0
        self._all_examples = True

    def add(self, frames: Frames) -> None:
        done, new_names = 0, np.empty((MAX_FEATURES + 1, 3), np.int64)
        while done < len(frames.sizes) and self._all_examples and len(self._statistics) <= MAX_FEATURES:
            part = frames.select(slice(done, done + max(1, _TABLE_CELLS // max(1, len(self._hashes)))))
            table = np.zeros((len(part.sizes), len(self._hashes), wire.FIELDS), np.int64)
            row, found = wire.locate(*part, self._hashes, table, new_names)
            rows = len(table) if row < 0 else row
            self._count(table[:rows])
            done += rows
            if found == wire.MALFORMED:
                self._all_examples = False
            elif found:
                self._learn_names(part.data, new_names[:found])

    @property
    def has_records(self) -> bool:
        return self._records > 0 or not self._all_examples

    @property
    def layout(self) -> Layout:
        if not self._all_examples or not self._statistics:
            return Layout.RAW
        has_sequences = any(seen.step_widths for seen in self._statistics.values())
        return Layout.SEQUENCE_EXAMPLE if has_sequences else Layout.EXAMPLE

    def features(self, place: str) -> dict[str, Feature]:
        if self.layout == Layout.RAW:
            return dict(RAW_FEATURES)
        if len(self._statistics) > MAX_FEATURES:
            raise InputError(f"{place}: there are over {MAX_FEATURES} features; name the ones to read in features=.")
        features = {}
        for name, seen in sorted((self._name_of(key), seen) for key, seen in self._statistics.items()):
            dtypes = [wire.KIND_NAMES[kind] for kind in sorted(seen.kinds)] or ["bytes"]
            if len(dtypes) > 1:
                raise InputError(
                    f"{place}: {name!r} is {dtypes[0]} in some records and {dtypes[1]} in others; "
                    "read such files apart, or name the other features in features=."
                )
            is_sequence = bool(seen.step_widths)
            sizes = seen.step_widths if is_sequence else seen.counts
            is_regular = len(sizes) == 1 and min(sizes) > 0 and (is_sequence or seen.records == self._records)
            inner = () if not is_regular or sizes == {1} else (min(sizes),)
            features[name] = Feature(dtypes[0], inner if is_regular and not is_sequence else (None, *inner))
            if is_sequence and not is_regular:
                features[name + STEP_LENGTHS_SUFFIX] = Feature("int64", (None,))
        return features

    @property
    def stored_kinds(self) -> dict[str, int]:
        """The kind of list that holds each feature that has been seen with a value."""
        return {self._name_of(key): min(seen.kinds) for key, seen in self._statistics.items() if seen.kinds}

    def _name_of(self, key: str) -> str:
        """A feature list keeps its suffix only where the context has taken its name."""
        name = key.removesuffix(LIST_SUFFIX)
        return name if self._statistics[key].is_list and name not in self._statistics else key

    def _learn_names(self, data: np.ndarray, spans: np.ndarray) -> None:
        try:
            for start, stop, is_list in spans.tolist():
                name = data[start:stop].tobytes().decode()
                self._statistics[name + LIST_SUFFIX if is_list else name] = _FeatureStatistics(bool(is_list))
        except UnicodeDecodeError:
            self._all_examples = False
        self._hashes, self._columns = wire.sorted_hashes(list(self._statistics))

    def _count(self, table: np.ndarray) -> None:
        self._records += len(table)
        names = list(self._columns)
        for place in np.flatnonzero(table[:, :, [wire.KIND, wire.STEPS]].any(axis=(0, 2))):
            seen, column = self._statistics[names[place]], table[:, place]
            seen.kinds |= _extremes(column[column[:, wire.KIND] > 0, wire.KIND])
            seen.step_widths |= _extremes(column[column[:, wire.STEPS] > 0, wire.FIRST])
            seen.counts |= _extremes(column[:, wire.COUNT])
            seen.records += len(column)


def _extremes(numbers: np.ndarray) -> set[int]:
    """Enough to tell whether they are all the same."""
    return {int(numbers.min()), int(numbers.max())} if len(numbers) else set()


class Schema:
    """What a set of files holds: as their manifests say, and as is inferred for the files that none lists.

    Whoever reads the unlisted files adds their records to `inference`.
    """

    def __init__(self, found: Sequence[FoundShard]) -> None:
        self.inference = FeatureInference()
        self._manifests = {item.folder: item.manifest for item in found if item.manifest}
        self._name = describe([item.path for item in found if not item.manifest] or [found[0].path])

    @property
    def metadata(self) -> dict[str, Any]:
        """That of the one data set that the files are from, if there is one."""
        manifests = list(self._manifests.values())
        return manifests[0].metadata if len(manifests) == 1 else {}

    @property
    def layout(self) -> Layout:
        layouts = [manifest.layout for manifest in self._manifests.values()]
        return common_layout([*layouts, self.inference.layout] if self._uses_inference else layouts)

    def features(self) -> dict[str, Feature]:
        sources = {folder: manifest.features for folder, manifest in self._manifests.items()}
        if self._uses_inference:
            sources[self._name] = self.inference.features(self._name)
        return common_features(sources)

    @property
    def stored_kinds(self) -> dict[str, int]:
        listed = [manifest.features for manifest in self._manifests.values()]
        kinds = {name: stored_kind(feature) for features in listed for name, feature in features.items()}
        return self.inference.stored_kinds | kinds

    @property
    def _uses_inference(self) -> bool:
        return self.inference.has_records or not self._manifests


def common_layout(layouts: list[Layout]) -> Layout:
    if Layout.RAW in layouts and len(set(layouts)) > 1:
        raise InputError("some of these files hold Examples and some do not; read them apart, or with features='raw'.")
    return Layout.SEQUENCE_EXAMPLE if Layout.SEQUENCE_EXAMPLE in layouts else layouts[0]
