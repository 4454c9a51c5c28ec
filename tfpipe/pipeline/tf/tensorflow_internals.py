"""The readers' uses of TensorFlow's private names. Importing this file loads TensorFlow and checks them."""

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

_KEEP_POSITIONS = ("map", "prefetch", "with_options", "cache", "repeat")


def _private_class(module: str, name: str, attribute: str | None = None) -> Any:
    """`attribute` is one that its instances must have. It is checked now, since an error at exit would go unseen."""
    found = getattr(importlib.import_module(f"tensorflow.python.data.ops.{module}"), name)
    if attribute is not None and attribute not in found.__init__.__code__.co_names:
        raise ImportError(
            f"TensorFlow {tf.__version__} has no {name}.{attribute}; install a version that tfpipe allows."
        )
    return found


_WrappingDataset = _private_class("dataset_ops", "UnaryUnchangedStructureDataset")
_OwnedIterator = _private_class("iterator_ops", "OwnedIterator", "_iterator_resource")
_MultiDeviceIterator = _private_class(
    "multi_device_iterator_ops", "OwnedMultiDeviceIterator", "_multi_device_iterator_resource"
)
# A small batch takes 59 µs through this, 64 through `tf.raw_ops.IteratorGetNext` and 155 through TensorFlow's iterator.
_get_next = importlib.import_module("tensorflow.python.ops.gen_dataset_ops").iterator_get_next


class _Iterator(_OwnedIterator):  # type: ignore[misc, valid-type]
    """Raises the reader's own errors, and unpacks plain batches in less time than TensorFlow's general way."""

    def __next__(self) -> Any:
        try:
            return self.get_next()
        except tf.errors.OutOfRangeError:
            raise StopIteration from None

    def get_next(self) -> Any:
        try:
            if self._pack is None or not tf.executing_eagerly():
                return super().get_next()
            return self._pack(_get_next(self._iterator_resource, *self._dtypes_and_shapes))
        except tf.errors.OpError as error:
            raise_original(error)
            raise

    @functools.cached_property
    def _pack(self) -> Callable[[list[Any]], Any] | None:
        """Makes a batch of its flat tensors. None unless a batch is a plain dict or tuple of tensors."""
        spec = self.element_spec
        if type(spec) not in (dict, tuple) or not tf.config.experimental.get_synchronous_execution():
            return None
        parts = spec.values() if type(spec) is dict else spec
        if not all(type(part) is tf.TensorSpec and part.shape.rank is not None for part in parts):
            return None
        if type(spec) is tuple:
            return tuple
        flat_order = sorted(spec)
        places = {name: flat_order.index(name) for name in spec}
        return lambda tensors: {name: tensors[place] for name, place in places.items()}

    @functools.cached_property
    def _dtypes_and_shapes(self) -> tuple[list[Any], list[list[int | None]]]:
        parts = tf.nest.flatten(self.element_spec)
        return [part.dtype for part in parts], [part.shape.as_list() for part in parts]


class RelayingDataset(_WrappingDataset):  # type: ignore[misc, valid-type]
    """The same data set, whose iterators raise the reader's own errors. So do the data sets that its methods give."""

    def __init__(self, dataset: Any, identify: Callable[[], str]) -> None:
        super().__init__(dataset, tf.data.experimental.to_variant(dataset))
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
    """A method of `tf.data.Dataset` that raises the reader's own errors, and whose result is a `RelayingDataset`."""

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


def _plain(argument: object) -> int | str | None:
    """An argument as part of an `input_identity`, which must be the same in another process."""
    return int(argument) if isinstance(argument, numbers.Integral) else getattr(argument, "input_identity", None)


for _name, _method in vars(tf.data.Dataset).items():
    if inspect.isfunction(_method) and not _name.startswith("_"):
        setattr(RelayingDataset, _name, _relaying(_method))


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """A caller's function as `Dataset.map` would take it here, though it is traced where AutoGraph is off."""
    autograph = tf.__internal__.autograph
    return autograph.tf_convert(function, autograph.control_status_ctx())


def untuned(dataset: Any) -> Any:
    """For a pipeline that is all ours. Closing an iterator can wait out the tuner's sleep, which grows to a minute."""
    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def records_from(path: Any, compression: Any, offset: Any, buffer_bytes: Any) -> Any:
    """A file's records from a byte offset, which `tf.data.TFRecordDataset` has no argument for."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type=compression, buffer_size=buffer_bytes, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


class _Derived(_WrappingDataset):  # type: ignore[misc, valid-type]
    """What a raw op makes of a data set of dense tensors. It keeps that one alive, with the Python that it calls."""

    def __init__(self, dataset: Any, op: Callable[..., Any], spec: Any, **arguments: Any) -> None:
        self._spec, parts = spec, tf.nest.flatten(spec)
        flat = {"output_types": [part.dtype for part in parts], "output_shapes": [part.shape for part in parts]}
        super().__init__(dataset, op(input_dataset=tf.data.experimental.to_variant(dataset), **arguments, **flat))

    @property
    def element_spec(self) -> Any:
        return self._spec


def shuffled(records: Any, buffer_records: int, seed: int, draw: Any) -> Any:
    """By these two numbers alone. `Dataset.shuffle` takes one, and mixes in the seed of `tf.random.set_seed`."""
    # Two zeros would ask for a seed at random.
    seeds = {"seed": seed % 2**63, "seed2": draw + 1, "reshuffle_each_iteration": False}
    return _Derived(records, tf.raw_ops.ShuffleDataset, records.element_spec, buffer_size=buffer_records, **seeds)


def rebatched(batches: Any, rows: int, are_all_full: bool = False) -> Any:
    """`Dataset.rebatch`, without the function that it would trace, compile and call on each batch for nothing."""
    leading = rows if are_all_full else None
    spec = tf.nest.map_structure(
        lambda part: tf.TensorSpec([leading, *part.shape[1:]], part.dtype), batches.element_spec
    )
    return _Derived(batches, tf.raw_ops.RebatchDatasetV2, spec, batch_sizes=[rows], drop_remainder=are_all_full)


@atexit.register
def _stop_iterators() -> None:
    """A TensorFlow thread that enters Python while the interpreter shuts down aborts or hangs the process.

    Pointing each live iterator at an empty data set joins its threads now, whoever else holds it.
    """
    kinds = (_OwnedIterator, _MultiDeviceIterator)
    for iterator in [item for item in gc.get_objects() if issubclass(type(item), kinds)]:
        # An iterator that was only traced, or that never finished starting, has nothing to stop.
        with contextlib.suppress(Exception):
            empty = tf.data.experimental.to_variant(_empty_like(iterator.element_spec))
            if isinstance(iterator, _OwnedIterator):
                tf.raw_ops.MakeIterator(dataset=empty, iterator=iterator._iterator_resource)
            else:
                resource = iterator._multi_device_iterator_resource
                tf.raw_ops.MultiDeviceIteratorInit(dataset=empty, multi_device_iterator=resource, max_buffer_size=1)


def _empty_like(element_spec: Any) -> Any:
    return tf.data.Dataset.from_generator(tuple, output_signature=element_spec).take(0)
