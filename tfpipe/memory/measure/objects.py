"""The live Python objects, counted and weighed by type. This takes about a second, so it is done rarely."""

import gc
import itertools
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import objgraph

_TENSOR_TYPES = {("tensorflow", "EagerTensor"), ("torch", "Tensor"), ("jaxlib", "ArrayImpl")}
# Of a longer list only the newest items are followed, or the census would need more memory than the leak.
_MOST_ITEMS = 10_000_000


class Amount(NamedTuple):
    objects: int
    size: int


class ObjectCounts(NamedTuple):
    """By type name. A tensor's size is its data's, which Python's own accounting does not see."""

    objects: Counter[str]
    sizes: Counter[str]
    tensors: Amount

    @property
    def python(self) -> Amount:
        return Amount(self.objects.total() - self.tensors.objects, self.sizes.total() - self.tensors.size)


def count_objects(found: list[object], leaving_out: list[object]) -> ObjectCounts:
    """`leaving_out` holds the instrument's own plain data, which would otherwise show as growth."""
    whole = _count_by_type(found)
    own = _count_by_type(_reached_from(leaving_out, _without_classes))
    return ObjectCounts(whole.objects - own.objects, whole.sizes - own.sizes, whole.tensors)


def _count_by_type(found: list[object]) -> ObjectCounts:
    by_type = defaultdict(list)
    for each in found:
        by_type[type(each)].append(each)
    sizes: Counter[str] = Counter()
    tensors = Amount(0, 0)
    for kind, instances in by_type.items():
        size = weigh(kind, instances)
        sizes[kind.__name__] += size
        if _is_tensor(kind):
            tensors = Amount(tensors.objects + len(instances), tensors.size + size)
    return ObjectCounts(Counter(objgraph.typestats(found)), sizes, tensors)


def live_objects() -> list[object]:
    """Each object once. The collector alone, and so objgraph alone, misses bytes, strings, numbers and arrays."""
    # With the collector off, garbage stays for good and counts as live.
    if gc.isenabled():
        gc.collect()
    tracked = tracked_objects_but_tuples()
    return tracked + _reached_from(referents_of(tracked), _unlisted)


def instances_of(module: str, name: str, objects: list[object]) -> list[Any]:
    """Of a class in a module that the program may never have imported."""
    if module not in sys.modules:
        return []
    wanted = operator.attrgetter(name)(sys.modules[module])
    # By type, since `isinstance` asks each object for its `__class__`, which a proxy may compute.
    kinds = {id(kind) for kind in set(map(type, objects)) if wanted in kind.__mro__}
    return [each for each in objects if id(type(each)) in kinds]


def referents_of(objects: list[Any]) -> list[object]:
    """The collector is not told of a view's base, nor of a dict's keys where all are strings."""
    bases: list[object] = [each.base for each in objects if type(each) is np.ndarray and each.base is not None]
    dicts = [each for each in objects if issubclass(type(each), dict)]
    objects = [each[-_MOST_ITEMS:] if type(each) is list and len(each) > _MOST_ITEMS else each for each in objects]
    return gc.get_referents(*objects) + bases + list(itertools.chain.from_iterable(map(dict.keys, dicts)))


def _reached_from(level: list[object], choose: Callable[[list[object]], list[object]]) -> list[object]:
    """A breadth-first walk of references that keeps, and goes on from, only the objects that `choose` returns."""
    found: dict[int, object] = {}
    while level:
        chosen = choose(level)
        distinct = dict(zip(map(id, chosen), chosen, strict=True))
        new = [each for address, each in distinct.items() if address not in found]
        found |= distinct
        level = referents_of(new)
    return list(found.values())


def _unlisted(objects: list[object]) -> list[object]:
    """Those that `tracked_objects_but_tuples` leaves out."""
    return [each for each in objects if not gc.is_tracked(each) or type(each) is tuple]


def _without_classes(objects: list[object]) -> list[object]:
    return [each for each in objects if not isinstance(each, type)]


def tracked_objects_but_tuples() -> list[object]:
    # Another thread may be half way through building a tuple, and fails with SystemError if we hold it when it goes on.
    # These iterators are all C, so no thread runs between listing the objects and letting the tuples go. They stand
    # for: `tracked.extend(gc.get_objects())`, then a copy of it without tuples, then `tracked.clear()`.
    tracked: list[object] = []
    fill = map(tracked.extend, map(gc.get_objects, [None]))
    others = itertools.compress(tracked, map(operator.is_not, map(type, tracked), itertools.repeat(tuple)))
    listed = list(itertools.chain(fill, others, map(list.clear, [tracked])))
    found = listed[1:-1]  # Without the None that `extend` and `clear` each return.
    # It lists itself too, a cycle that would keep every object in the process alive until the next full collection.
    listed.clear()
    return found


def _is_tensor(kind: type) -> bool:
    return (str(getattr(kind, "__module__", "")).partition(".")[0], kind.__name__) in _TENSOR_TYPES


def weigh(kind: type, instances: list[Any]) -> int:
    try:
        size = sum(map(sys.getsizeof, instances))
        if _is_tensor(kind):
            size += sum(int(np.prod(tensor.shape)) * _item_size(tensor.dtype) for tensor in instances)
    except Exception:  # Any class may define __sizeof__, and may be half built.
        size = kind.__basicsize__ * len(instances)
    return size


def _item_size(dtype: Any) -> int:
    return int(dtype.itemsize if hasattr(dtype, "itemsize") else dtype.size)
