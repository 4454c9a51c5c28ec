"""Collating fetched records into batches: gathering, parsing, the Python transform, and padding rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfpipe.errors import InputError
from tfpipe.plan import Order, RecordKey
from tfpipe.plan.plan import Chunk
from tfpipe.records import Records
from tfpipe.records.codec.decoding import Batches, Decoder, MisfitError, UnevenBatches, length_feature
from tfpipe.records.codec.framing import Frames
from tfpipe.records.features import LENGTH_SUFFIX, VALID, Feature, checked_features, common_features
from tfpipe.records.reading.feature_inference import common_layout

Batch = dict[str, np.ndarray]


class Transform(Protocol):
    """Turns one batch of records into stacked arrays. Several threads call it at once.

    Take all randomness from `key.rng()`, and the results will not depend on threads or on where a run resumed.
    """

    @property
    def outputs(self) -> Mapping[str, Feature]:
        """Shapes leave out the batch dimension."""

    def __call__(self, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch: ...


def _apply_transform(transform: Transform, records: list[dict[str, Any]], keys: list[RecordKey]) -> Batch:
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


class WindowSlice(NamedTuple):
    """Consecutive records of one window."""

    source: int
    epoch: int
    records: np.ndarray
    frames: Frames


class Collator:
    """`outputs` describes each row of a batch."""

    def __init__(
        self, sources: Sequence[Records], order: Order, only: Sequence[str] | None, transform: Transform | None
    ) -> None:
        self._sources, self._order, self.transform = sources, order, transform
        features = common_features(
            {repr(records): chosen_features(records.store.name, records.features, only) for records in sources}
        )
        unread = {name for records in sources for name in records.features} - features.keys()
        self.decoder = Decoder(features, common_layout([records.decoder.layout for records in sources]), unread)
        if transform is not None and not hasattr(transform, "outputs"):
            raise InputError(f"the transform {transform!r} needs `outputs`, a dict of the Features that it returns.")
        self._row_outputs = with_lengths(features) if transform is None else checked_features(transform.outputs)
        self.outputs = with_validity(self._row_outputs, order)

    def collate(self, chunk: Chunk, slices: list[WindowSlice], sources: np.ndarray | None) -> Batches:
        """The slices come in source order, and `sources` says how a mix interleaves them.

        A chunk that has a transform, or that is short of rows, is one batch.
        """
        # For each row of the result, its place among the joined slices.
        places = None if sources is None or len(slices) == 1 else np.argsort(np.argsort(sources, kind="stable"))
        frames = slices[0].frames if len(slices) == 1 else _joined(slices, places)
        return self.collate_frames(chunk, frames, lambda: self._keys(slices, places))

    def collate_frames(self, chunk: Chunk, frames: Frames, keys: Callable[[], list[RecordKey]]) -> Batches:
        """`keys` is called only for a transform or an error, since making them takes longer than parsing."""
        size = self._order.batch_size
        batches = self._batches(frames, chunk.batches, keys) if chunk.rows_a_batch else _as_batches(self._no_rows())
        if not self._order.pads:
            return batches
        if chunk.rows_a_batch < size:
            batches = self._with_padding_rows(first_batch(batches), size - chunk.rows_a_batch)
        return {**batches, VALID: np.tile(np.arange(size) < chunk.rows_a_batch, (chunk.batches, 1))}

    def _batches(self, frames: Frames, batches: int, keys: Callable[[], list[RecordKey]]) -> Batches:
        try:
            if self.transform is None:
                return self.decoder.batches(frames, batches)
            records = self.decoder.records(frames)
        except MisfitError as error:
            key = keys()[error.row]
            source = self._sources[key.source]
            raise source.misfit(source.numbers[key.record], error) from None
        return _as_batches(_apply_transform(self.transform, records, keys()))

    def _keys(self, slices: list[WindowSlice], places: np.ndarray | None) -> list[RecordKey]:
        seed = self._order.seed
        keys = [RecordKey(seed, part.epoch, part.source, record) for part in slices for record in part.records.tolist()]
        return keys if places is None else [keys[place] for place in places.tolist()]

    def _no_rows(self) -> Batch:
        outputs = self._row_outputs
        if self.transform is not None and any(feature.variable_axes for feature in outputs.values()):
            # A batch of padding alone takes its sizes from a real record, since a network may refuse empty ones.
            first = self._sources[0]
            frames = first.store.read(np.array([first.numbers[0]]))
            sample = first_batch(self._batches(frames, 1, lambda: [RecordKey(self._order.seed, 0, 0, 0)]))
            return {name: rows[:0] for name, rows in sample.items()}
        return {name: feature.zeros((0, *(size or 0 for size in feature.shape))) for name, feature in outputs.items()}

    def _with_padding_rows(self, batch: Batch, missing: int) -> Batches:
        batches: Batches = {}
        for name, values in batch.items():
            feature = self.outputs[name]
            whole = np.concatenate([values, feature.zeros((missing, *values.shape[1:]))])
            batches[name] = UnevenBatches.of_one(whole) if feature.variable_axes else whole[None]
        return batches


def first_batch(batches: Batches) -> Batch:
    return {name: next(iter(arrays)) for name, arrays in batches.items()}


def _as_batches(batch: Batch) -> Batches:
    return {name: values[None] for name, values in batch.items()}


def _joined(slices: list[WindowSlice], places: np.ndarray | None) -> Frames:
    frames = Frames.empty(np.concatenate([np.empty(0, np.int64), *(part.frames.sizes for part in slices)]))
    done = 0
    for part in slices:
        part.frames.copy_to(frames.select(slice(done, None)))
        done += len(part.records)
    return frames if places is None else frames.select(places)


def chosen_features(place: str, features: dict[str, Feature], only: Sequence[str] | None) -> dict[str, Feature]:
    if isinstance(only, str):
        only = [only]
    names = list(features if only is None else only)
    unknown = [name for name in names if name not in features]
    if unknown or not names:
        finding = f"has no feature {unknown[0]!r}" if unknown else "cannot be read with an empty only="
        raise InputError(f"{place} {finding}; its features are {', '.join(features)}.")
    return {name: features[name] for name in names}


def with_lengths(features: dict[str, Feature]) -> dict[str, Feature]:
    outputs = dict(features)
    for name, feature in features.items():
        if feature.variable_axes:
            _add_output(outputs, name + LENGTH_SUFFIX, length_feature(feature))
    return outputs


def with_validity(features: dict[str, Feature], order: Order) -> dict[str, Feature]:
    outputs = dict(features)
    if order.pads:
        _add_output(outputs, VALID, Feature("bool"))
    return outputs


def _add_output(outputs: dict[str, Feature], name: str, feature: Feature) -> None:
    if name in outputs:
        raise InputError(
            f"the reader adds {name!r} to each batch, but a feature has that name; leave it out with only=."
        )
    outputs[name] = feature
