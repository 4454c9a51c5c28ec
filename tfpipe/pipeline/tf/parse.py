"""Features as tensors, and parsing in TensorFlow ops alone, for processes that cannot run Python.

Importing this file loads TensorFlow.
"""

from typing import Any

import numpy as np

from tfpipe.frameworks import tf
from tfpipe.pipeline.tf.error_relay import misfit_note
from tfpipe.records.codec import wire
from tfpipe.records.codec.encoding import stored_kind
from tfpipe.records.features import LENGTH_SUFFIX, SHAPE_SUFFIX, VALID, Feature, Features

Tensors = dict[str, Any]

_LIST_DTYPES = {wire.BYTES: tf.string, wire.FLOATS: tf.float32, wire.INTEGERS: tf.int64}
# The types that `decode_raw` lacks, and the ones with the same width.
_SIGNED_TWINS = {tf.uint32: tf.int32, tf.uint64: tf.int64}
# For functions with no control flow on tensors, where AutoGraph would only cost time at the start.
as_written = tf.autograph.experimental.do_not_convert


def untuned() -> Any:
    """Nothing is left to tune, and closing an iterator can wait out the tuner's sleep, which grows to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def for_tensorflow(array: np.ndarray) -> np.ndarray:
    """Times, which TensorFlow lacks, become their int64 counts."""
    return array.view(np.int64) if array.dtype.kind in "mM" else array


def tensor_dtype(feature: Feature) -> Any:
    if feature.is_text:
        return tf.string
    return tf.int64 if feature.numpy_dtype.kind in "mM" else tf.as_dtype(feature.dtype)


def tensor_specs(features: Features, *leading: int | None) -> Tensors:
    return {name: tf.TensorSpec((*leading, *row.shape), tensor_dtype(row)) for name, row in features.items()}


def parse(payloads: Any, features: Features) -> Tensors:
    """What `Decoder.batches` gives, for one batch as a vector of serialised Examples."""
    wanted = {name: _list_of(feature) for name, feature in features.items()}
    for name, feature in features.items():
        if feature.needs_stored_shape:
            wanted[name + SHAPE_SUFFIX] = tf.io.FixedLenFeature([len(feature.shape)], tf.int64)
    lists, batch = tf.io.parse_example(payloads, wanted), {}
    for name, feature in features.items():
        values, counts = _flat(name, lists[name], feature)
        if not feature.variable_axes:
            batch[name] = tf.reshape(values, [tf.size(payloads), *feature.shape])
            continue
        if feature.needs_stored_shape:
            sizes = tf.unstack(lists[name + SHAPE_SUFFIX], axis=1)
        else:
            sizes = [counts // feature.fixed_size] * len(feature.shape)
        lengths = {axis: sizes[axis] for axis in feature.variable_axes}
        batch[name] = _padded(values, lengths, feature)
        columns = list(lengths.values())
        batch[name + LENGTH_SUFFIX] = columns[0] if len(columns) == 1 else tf.stack(columns, axis=1)
    return batch


def with_padding_rows(batch: Tensors, real: Any, rows: int) -> Tensors:
    def padded(values: Any) -> Any:
        shape = tf.concat([[rows - real], tf.shape(values)[1:]], axis=0)
        return tf.concat([values, tf.zeros(shape, values.dtype)], axis=0)

    return {**{name: padded(values) for name, values in batch.items()}, VALID: tf.range(rows) < real}


def _is_raw(feature: Feature) -> bool:
    return stored_kind(feature) == wire.BYTES and not feature.is_text


def _list_of(feature: Feature) -> Any:
    dtype = _LIST_DTYPES[stored_kind(feature)]
    if _is_raw(feature):
        return tf.io.FixedLenFeature([], dtype)
    if feature.variable_axes or not feature.fixed_size:
        return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
    return tf.io.FixedLenFeature([feature.fixed_size], dtype)


def _flat(name: str, parsed: Any, feature: Feature) -> tuple[Any, Any]:
    """(all rows' values end to end, how many each row has if that varies)."""
    dtype = tensor_dtype(feature)
    if _is_raw(feature):
        values = tf.io.decode_raw(tf.strings.reduce_join(parsed), _SIGNED_TWINS.get(dtype, dtype))
        values = tf.bitcast(values, dtype) if dtype in _SIGNED_TWINS else values
        sizes, unit = tf.cast(tf.strings.length(parsed), tf.int64), feature.fixed_size * dtype.size
        fits = sizes % max(unit, 1) == 0 if feature.variable_axes else sizes == unit
        return _checked(values, fits, name, feature), sizes // dtype.size
    values, counts = parsed, None
    if isinstance(parsed, tf.RaggedTensor):
        counts = parsed.row_lengths()
        values = _checked(parsed.values, counts % max(feature.fixed_size, 1) == 0, name, feature)
    if dtype == tf.uint64:
        return tf.bitcast(values, dtype), counts
    if dtype == values.dtype:
        return values, counts
    narrowed = tf.cast(values, dtype)
    return _checked(narrowed, tf.cast(narrowed, values.dtype) == values, name, feature), counts


def _checked(values: Any, fits: Any, name: str, feature: Feature) -> Any:
    """TensorFlow's casts and reshapes would make other values of those that do not fit."""
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(fits), [misfit_note(name, feature)])]):
        return tf.identity(values)


def _padded(values: Any, lengths: dict[int, Any], feature: Feature) -> Any:
    """Spreads values that lie end to end over a batch of zeros. `lengths` has each row's size, by variable axis."""
    rank, rows = len(feature.shape), tf.size(next(iter(lengths.values())))
    is_real = tf.ones([rows, *(1 if size is None else size for size in feature.shape)], tf.bool)
    for axis, length in lengths.items():
        along = tf.sequence_mask(length, tf.maximum(tf.reduce_max(length), 0))
        keep_only_axis = [slice(None) if other == axis else tf.newaxis for other in range(rank)]
        is_real &= along[:, *keep_only_axis]
    flags = tf.cast(tf.reshape(is_real, [-1]), tf.int32)
    # Real cells take the values in turn, and padding takes the zero that is put before them.
    gathered = tf.gather(tf.concat([tf.zeros([1], values.dtype), values], axis=0), tf.cumsum(flags) * flags)
    return tf.reshape(gathered, tf.shape(is_real))
