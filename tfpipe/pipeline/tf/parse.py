"""Serialised Examples to tensors, in TensorFlow's ops alone. Importing this file loads TensorFlow."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.tf.error_relay import misfit_note
from tfpipe.records.codec import wire
from tfpipe.records.codec.encoding import stored_kind
from tfpipe.records.features import (
    LENGTH_SUFFIX,
    LIST_SUFFIX,
    SHAPE_SUFFIX,
    STEP_LENGTHS_SUFFIX,
    Feature,
    Features,
    Layout,
)

Tensors = dict[str, Any]

_LIST_DTYPES = {wire.BYTES: tf.string, wire.FLOATS: tf.float32, wire.INTEGERS: tf.int64}
# The types that `decode_raw` lacks, and the ones with the same width.
_SIGNED_TWINS = {tf.uint32: tf.int32, tf.uint64: tf.int64}
# For functions with no control flow on tensors, where AutoGraph would only cost time at the start.
as_written = tf.autograph.experimental.do_not_convert


def for_tensorflow(array: np.ndarray) -> np.ndarray:
    """Times, which TensorFlow lacks, become their int64 counts."""
    return array.view(np.int64) if array.dtype.kind in "mM" else array


def tensor_dtype(feature: Feature) -> Any:
    if feature.is_text:
        return tf.string
    return tf.int64 if feature.numpy_dtype.kind in "mM" else tf.as_dtype(feature.dtype)


def parse(
    payloads: Any,
    features: Features,
    layout: Layout = Layout.EXAMPLE,
    stored_kinds: Mapping[str, int] | None = None,
    ragged: Collection[str] = (),
) -> Tensors:
    """What `Decoder.batches` gives for one batch, except that the features in `ragged` are not padded.

    `stored_kinds` has the kind of list that holds each name in the files, which TensorFlow must know beforehand.
    """
    if layout == Layout.RAW:
        return dict.fromkeys(features, payloads)
    known = stored_kinds or {}
    kinds = {name: _kind(feature, known.get(name)) for name, feature in features.items()}
    shapes = {
        name + SHAPE_SUFFIX: tf.io.FixedLenFeature([len(feature.shape)], tf.int64)
        for name, feature in features.items()
        if feature.needs_stored_shape
    }
    if layout == Layout.SEQUENCE_EXAMPLE:
        lists = _sequence_lists(payloads, kinds, known, shapes)
    else:
        specs = {name: _list_spec(feature, kinds[name]) for name, feature in features.items()}
        lists = tf.io.parse_example(payloads, specs | shapes)
    batch = {}
    for name, feature in features.items():
        values, counts = _flat(name, lists[name], feature)
        if not feature.variable_axes:
            batch[name] = _stacked(name, feature, values, counts)
            continue
        if feature.needs_stored_shape:
            sizes = tf.unstack(lists[name + SHAPE_SUFFIX], axis=1)
            fits = tf.reduce_prod(lists[name + SHAPE_SUFFIX], axis=1) == counts
        else:
            rows = counts // feature.fixed_size
            sizes = [rows if size is None else tf.fill(tf.shape(rows), np.int64(size)) for size in feature.shape]
            fits = None if feature.fixed_size == 1 else rows * feature.fixed_size == counts
        batch[name] = _ragged(_checked(values, fits, name, feature), sizes, feature)
        if name not in ragged:
            batch[name] = _padded(batch[name], sizes, feature)
            lengths = [sizes[axis] for axis in feature.variable_axes]
            batch[name + LENGTH_SUFFIX] = lengths[0] if len(lengths) == 1 else tf.stack(lengths, axis=1)
    return batch


def _kind(feature: Feature, known: int | None) -> int:
    can_be_converted = feature.numpy_dtype.kind in "biuf"
    return known if known and can_be_converted else stored_kind(feature)


def _list_spec(feature: Feature, kind: int) -> Any:
    is_raw = kind == wire.BYTES and not feature.is_text
    if is_raw or feature.variable_axes or not feature.fixed_size or feature.default is not None:
        return tf.io.RaggedFeature(_LIST_DTYPES[kind], row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature(feature.shape, _LIST_DTYPES[kind])


def _sequence_lists(payloads: Any, kinds: dict[str, int], known: Mapping[str, int], shapes: Tensors) -> Tensors:
    """Each feature's values in each SequenceExample, from its context or its feature lists, whichever has the name."""

    def spec(kind: int, key: str) -> Any:
        return tf.io.RaggedFeature(_LIST_DTYPES[kind], key, row_splits_dtype=tf.int64)

    steps = {name: name.removesuffix(STEP_LENGTHS_SUFFIX) for name in kinds if name.endswith(STEP_LENGTHS_SUFFIX)}
    kinds = {name: kind for name, kind in kinds.items() if name not in steps}
    in_context = {name: spec(kind, name) for name, kind in kinds.items() if not name.endswith(LIST_SUFFIX)}
    counted = {name: known.get(name, wire.BYTES) for name in steps.values()}
    in_lists = {
        name: spec(kind, name.removesuffix(LIST_SUFFIX))
        for name, kind in (counted | kinds).items()
        if name + LIST_SUFFIX not in known
    }
    context, lists, _ = tf.io.parse_sequence_example(payloads, in_context | shapes, in_lists)
    for name in kinds.keys() & lists.keys():
        joined = lists[name].merge_dims(1, 2)
        context[name] = tf.concat([context[name], joined], axis=1) if name in context else joined
    return context | {name: lists[key].row_lengths(axis=2) for name, key in steps.items()}


def _flat(name: str, parsed: Any, feature: Feature) -> tuple[Any, Any]:
    """(all rows' values in the feature's dtype, how many each row has if that was left open)."""
    dtype, is_ragged = tensor_dtype(feature), isinstance(parsed, tf.RaggedTensor)
    values, counts = (parsed.values, parsed.row_lengths()) if is_ragged else (parsed, None)
    if values.dtype == dtype:
        return values, counts
    if values.dtype == tf.string:
        sizes = tf.cast(tf.strings.length(values), tf.int64)
        joined = _checked(tf.strings.reduce_join(values), sizes % dtype.size == 0, name, feature)
        ends = tf.gather(tf.pad(tf.cumsum(sizes), [[1, 0]]), parsed.row_splits) // dtype.size
        numbers = tf.io.decode_raw(joined, _SIGNED_TWINS.get(dtype, dtype))
        return tf.bitcast(numbers, dtype) if dtype in _SIGNED_TWINS else numbers, ends[1:] - ends[:-1]
    converted = tf.cast(values, dtype)
    restored = tf.cast(converted, values.dtype)
    is_exact = (restored == values) | (restored != restored)  # NaN equals nothing.
    return _checked(converted, is_exact, name, feature), counts


def _checked(values: Any, fits: Any, name: str, feature: Feature) -> Any:
    """TensorFlow's casts and reshapes would make other values of those that do not fit."""
    if fits is None:
        return values
    # The bare op, since `tf.debugging.Assert` wraps it in a condition that takes long to trace.
    with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reduce_all(fits), data=[misfit_note(name, feature)])]):
        return tf.identity(values)


def _stacked(name: str, feature: Feature, values: Any, counts: Any) -> Any:
    """[rows, *shape], with the default in the rows that have no values."""
    if counts is None:
        return values
    is_present = counts == feature.fixed_size
    if feature.default is None:
        return tf.reshape(_checked(values, is_present, name, feature), [tf.size(counts), *feature.shape])
    flags = tf.cast(is_present, tf.int32)
    values = _checked(values, is_present | (counts == 0), name, feature)
    rows = tf.reshape(values, [tf.reduce_sum(flags), *feature.shape])
    # Rows that have values take them in turn, and the others take the default that is put before them.
    return tf.gather(tf.concat([_default(feature)[None], rows], axis=0), tf.cumsum(flags) * flags)


def _default(feature: Feature) -> Any:
    return tf.constant(for_tensorflow(feature.default), tensor_dtype(feature))


def _ragged(values: Any, sizes: list[Any], feature: Feature) -> Any:
    """From values that lie end to end, and each row's size along each axis."""
    depth = feature.variable_axes[-1] + 1
    lengths, above = [sizes[0]], sizes[0]
    for size in sizes[1:depth]:
        lengths.append(tf.repeat(size, above))
        above = above * size
    if depth < len(sizes):
        values = tf.reshape(values, [tf.reduce_sum(above), *feature.shape[depth:]])
    return tf.RaggedTensor.from_nested_row_lengths(values, lengths, validate=False)


def _padded(rows: Any, sizes: list[Any], feature: Feature) -> Any:
    largest = [
        tf.maximum(tf.reduce_max(of_rows), 0) if size is None else size
        for size, of_rows in zip(feature.shape, sizes, strict=True)
    ]
    padded = rows.to_tensor(None if feature.default is None else _default(feature), shape=[-1, *largest])
    padded.set_shape([None, *feature.shape])
    return padded
