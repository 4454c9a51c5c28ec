"""Every use of TensorFlow's private names. Importing this file loads TensorFlow."""

import atexit
import contextlib
import functools
import gc
import importlib
import inspect
import numbers
from collections.abc import Callable
from typing import Any

from tfpipe.frameworks import tf
from tfpipe.pipeline.tf.error_relay import raise_original

_datasets, _iterators, _device_iterators = (
    importlib.import_module(f"tensorflow.python.data.ops.{name}")
    for name in ("dataset_ops", "iterator_ops", "multi_device_iterator_ops")
)
_operations = importlib.import_module("tensorflow.python.ops.gen_dataset_ops")
_KEEP_POSITIONS = ("map", "prefetch", "with_options", "cache", "repeat")


class _Iterator(_iterators.OwnedIterator):  # type: ignore[name-defined]
    def _next_internal(self) -> Any:
        try:
            if self._pack is None or not tf.executing_eagerly():
                return super()._next_internal()
            resource = self._iterator_resource
            return self._pack(_operations.iterator_get_next(resource, self._flat_output_types, self._shape_lists))
        except tf.errors.OpError as error:
            raise_original(error)
            raise

    @functools.cached_property
    def _pack(self) -> Callable[[list[Any]], Any] | None:
        """For a plain dict or tuple of tensors. TensorFlow's general way takes longer than reading a small batch."""
        spec = self.element_spec
        if type(spec) not in (dict, tuple) or not tf.config.experimental.get_synchronous_execution():
            return None
        parts = spec.values() if type(spec) is dict else spec
        if not all(type(part) is tf.TensorSpec and part.shape.rank is not None for part in parts):
            return None
        if type(spec) is tuple:
            return tuple
        ranks = {name: place for place, name in enumerate(sorted(spec))}
        places = {name: ranks[name] for name in spec}
        return lambda tensors: {name: tensors[place] for name, place in places.items()}

    @functools.cached_property
    def _shape_lists(self) -> list[list[int | None]]:
        return [shape.as_list() for shape in self._flat_output_shapes]


class RelayingDataset(_datasets.UnaryUnchangedStructureDataset):  # type: ignore[name-defined]
    """The same data set, whose iterators raise the reader's own errors. So do the data sets that its methods give."""

    def __init__(self, dataset: Any, identify: Callable[[], str]) -> None:
        super().__init__(dataset, dataset._variant_tensor)
        self._identify = identify

    @property
    def input_identity(self) -> str:
        """The feed's, and the steps since that choose or order its batches. Worked out late, as it may read files."""
        return self._identify()

    def __iter__(self) -> Any:
        iterator = super().__iter__()
        iterator.__class__ = _Iterator
        return iterator


def _relaying(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: RelayingDataset, *arguments: Any, **options: Any) -> Any:
        try:
            result = method(self, *arguments, **options)
        except tf.errors.OpError as error:
            raise_original(error)
            raise
        if not isinstance(result, tf.data.Dataset):
            return result
        if method.__name__ in _KEEP_POSITIONS:
            return RelayingDataset(result, self._identify)
        values = [*arguments, *options.values()]
        return RelayingDataset(result, lambda: f"{self.input_identity}.{method.__name__}{list(map(_plain, values))}")

    return call


def _plain(argument: Any) -> Any:
    """As much of it as is the same in another process."""
    return int(argument) if isinstance(argument, numbers.Integral) else getattr(argument, "input_identity", None)


for _name, _method in vars(tf.data.Dataset).items():
    if inspect.isfunction(_method) and not _name.startswith("_"):
        setattr(RelayingDataset, _name, _relaying(_method))


def records_from(path: Any, compression: Any, offset: Any, buffer_bytes: int) -> Any:
    """A file's records from a byte offset, which `tf.data.TFRecordDataset` has no argument for."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=buffer_bytes, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


@atexit.register
def _stop_iterators() -> None:
    """A TensorFlow thread that enters Python while the interpreter shuts down aborts or hangs the process.

    Pointing each live iterator at an empty data set joins its threads now, whoever else holds it.
    """
    kinds = (_iterators.OwnedIterator, _device_iterators.OwnedMultiDeviceIterator)
    for iterator in [item for item in gc.get_objects() if issubclass(type(item), kinds)]:
        # An iterator that was only traced, or that never finished starting, has nothing to stop.
        with contextlib.suppress(Exception):
            empty = _empty_like(iterator.element_spec)._variant_tensor
            if isinstance(iterator, _iterators.OwnedIterator):
                tf.raw_ops.MakeIterator(dataset=empty, iterator=iterator._iterator_resource)
            else:
                resource = iterator._multi_device_iterator_resource
                tf.raw_ops.MultiDeviceIteratorInit(dataset=empty, multi_device_iterator=resource, max_buffer_size=1)


def _empty_like(element_spec: Any) -> Any:
    return tf.data.Dataset.from_generator(tuple, output_signature=element_spec).take(0)
