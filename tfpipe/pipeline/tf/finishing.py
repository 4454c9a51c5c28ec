"""From batches of serialised records to a reader's elements. Importing this file loads TensorFlow."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tfpipe.frameworks import tf
from tfpipe.pipeline.collate import Collator
from tfpipe.pipeline.tf.bridge import transformed
from tfpipe.pipeline.tf.parse import Tensors, as_written, parse
from tfpipe.plan import Order
from tfpipe.records.codec.decoding import Decoder
from tfpipe.records.features import LENGTH_SUFFIX, VALID, Feature

_PREFETCHED = 2
# Records that are handed out singly are parsed together up to this size.
_GROUP_BYTES, _GROUP_RECORDS = 1 << 20, 256


@dataclass(frozen=True)
class Form:
    """How the caller wants the elements. `sparse` and `ragged` name features that are not to be padded."""

    is_single: bool
    is_all_ragged: bool
    ragged: frozenset[str]
    sparse: frozenset[str]
    tf_map: Callable[[Tensors], Any] | None
    parallel_calls: int


@dataclass(frozen=True)
class Finisher:
    """Parses, pads and maps. `collator` is given where a Python transform takes the parser's place."""

    form: Form
    order: Order
    decoder: Decoder
    stored_kinds: Mapping[str, int]
    has_short_batches: bool
    collator: Collator | None = None
    scope: str = "parse"

    @property
    def keeps_rows_apart(self) -> bool:
        """Whether a row comes out the same in any batch, so that parsed rows can be cut into other batches."""
        return not (self.collator or self.order.pads or self._variable)

    def rows_a_batch(self, record_bytes: float) -> int:
        if not self.form.is_single or self.collator or self.order.pads:
            return self.order.batch_size
        return max(1, min(int(_GROUP_BYTES / record_bytes), _GROUP_RECORDS))

    def finish(self, batches: Any) -> Any:
        """From a data set of (payloads, keys), or of payloads alone where there is no transform."""
        if self.form.is_single:
            return self.mapped(self._singly(self._in_parallel(batches, self._batch)))
        # One function for both, which saves handing each batch to another thread.
        tf_map = self.form.tf_map or dict
        return self._in_parallel(batches, lambda *parts: tf_map(self._batch(*parts))).prefetch(_PREFETCHED)

    def mapped(self, elements: Any) -> Any:
        """From a data set of elements that lack only `tf_map`."""
        tf_map = self.form.tf_map
        return elements if tf_map is None else self._in_parallel(elements, tf_map).prefetch(_PREFETCHED)

    def parse(self, payloads: Any) -> Tensors:
        unpadded = self._variable.keys() if self.form.is_all_ragged else self.form.ragged | self.form.sparse
        ragged = () if self.form.is_single else unpadded
        with tf.name_scope(self.scope):
            return parse(payloads, self.decoder.features, self.decoder.layout, self.stored_kinds, ragged)

    @functools.cached_property
    def _variable(self) -> dict[str, Feature]:
        features = {} if self.collator else self.decoder.features
        return {name: feature for name, feature in features.items() if feature.variable_axes}

    def _in_parallel(self, dataset: Any, function: Callable[..., Any]) -> Any:
        return dataset.map(as_written(function), num_parallel_calls=self.form.parallel_calls, deterministic=True)

    def _batch(self, payloads: Any, keys: Any = None) -> Tensors:
        batch = transformed(self.collator, self.order.seed, payloads, keys) if self.collator else self.parse(payloads)
        if self.order.pads and not self.collator:
            batch = _with_padding_rows(batch, tf.size(payloads), self.order.batch_size)
        if self.form.is_single:
            return batch
        for name, values in batch.items():
            if isinstance(values, tf.RaggedTensor):
                batch[name] = values.to_sparse() if name in self.form.sparse else values
            elif not self.has_short_batches:
                values.set_shape([self.order.batch_size, *values.shape[1:]])
        return batch

    def _singly(self, batches: Any) -> Any:
        def unpadded(record: Tensors) -> Tensors:
            for name, feature in self._variable.items():
                lengths = iter(tf.unstack(tf.reshape(record.pop(name + LENGTH_SUFFIX), [len(feature.variable_axes)])))
                values = record[name][
                    tuple(slice(None if size is not None else next(lengths)) for size in feature.shape)
                ]
                if name in self.form.sparse:
                    size = tf.size(values, tf.int64)
                    values = tf.SparseTensor(tf.range(size)[:, None], values, [size])
                record[name] = values
            return record

        return batches.unbatch().map(as_written(unpadded)) if self._variable else batches.unbatch()


def _with_padding_rows(batch: Tensors, real: Any, rows: int) -> Tensors:
    def padded(values: Any) -> Any:
        if isinstance(values, tf.RaggedTensor):
            lengths = tf.pad(values.row_lengths(), [[0, rows - real]])
            return tf.RaggedTensor.from_row_lengths(values.values, lengths, validate=False)
        whole = tf.concat([values, tf.zeros(tf.concat([[rows - real], tf.shape(values)[1:]], 0), values.dtype)], 0)
        whole.set_shape([None, *values.shape[1:]])
        return whole

    return {**{name: padded(values) for name, values in batch.items()}, VALID: tf.range(rows) < real}
