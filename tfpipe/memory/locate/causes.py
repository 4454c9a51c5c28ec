"""The leaks that users of TensorFlow and Keras often meet, as a table of signs and cures."""

import pkgutil
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfpipe._common.machine import memory_limit_bytes
from tfpipe.memory.judge.growth import COUNTS, MIB, Growth
from tfpipe.memory.measure import tensorflow_internals as internals
from tfpipe.memory.measure.objects import instances_of
from tfpipe.memory.measure.readings import own_rss
from tfpipe.memory.measure.recording import Findings

# A program may well make a few traces, models or figures.
_FEWEST = 5
# A cache is what grows if it explains this much of the growth.
_EXPLAINED = 0.5


class _Program(NamedTuple):
    """What the signs are read from."""

    objects: list[object]
    caches: list[internals.Buffer]


class Sign(NamedTuple):
    """A count that rises while its cause is at work. `of` tells one function or cache from another."""

    number: int
    of: Hashable = None
    subject: str = ""
    stage: str | None = None


@dataclass(frozen=True)
class Cause:
    signs: Callable[[_Program], Iterator[Sign]]
    finding: str
    cure: str
    # The user's line is the one that calls one of these.
    makers: tuple[str, ...] = ()
    # What these packages hold is this cause's doing, and the references inside them would tell the user nothing.
    holders: tuple[str, ...] = ()


def _retraced(program: _Program, *, on_shapes: bool) -> Iterator[Sign]:
    for function in instances_of("tensorflow", "types.experimental.PolymorphicFunction", program.objects):
        traces = internals.read_traces(function)
        if arguments := traces.by_shape if on_shapes else traces.by_value:
            yield Sign(traces.graphs, id(function), f"`{'` and `'.join(arguments)}` in the tf.function `{traces.name}`")


def _live_models(program: _Program) -> Iterator[Sign]:
    yield Sign(len(instances_of("keras", "Model", program.objects)))


def _built_layers(program: _Program) -> Iterator[Sign]:
    yield Sign(internals.count_keras_names())


def _open_figures(program: _Program) -> Iterator[Sign]:
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        yield Sign(len(pyplot.get_fignums()))


def _endless_caches(program: _Program) -> Iterator[Sign]:
    return (Sign(cache.elements, cache.address, stage=cache.stage) for cache in program.caches if cache.is_endless)


def _oversized_caches(program: _Program) -> Iterator[Sign]:
    for cache in program.caches:
        if cache.full_bytes and _is_oversized(cache):
            yield Sign(cache.elements, cache.address, f"{cache.full_bytes / MIB:,.0f} MiB", cache.stage)


_TRACER = "tensorflow.python.framework.func_graph:func_graph_from_py_func"

# The first whose sign rises is the one named.
CAUSES = (
    Cause(
        _endless_caches,
        "The cache's input has no end, so the cache never stops filling.",
        "Put cache() before repeat(), and before any random augmentation.",
    ),
    Cause(
        _oversized_caches,
        "The cache would hold {subject} when full, which is more than there is room for.",
        "Cache to a file with cache(filename), or cache earlier, while the elements are still encoded.",
    ),
    Cause(
        lambda program: _retraced(program, on_shapes=False),
        "Retracing: each new Python value of {subject} makes another graph, and all are kept.",
        "Pass a tensor, such as tf.constant(value), or keep the value in a tf.Variable.",
        makers=(_TRACER,),
        holders=("tensorflow",),
    ),
    Cause(
        lambda program: _retraced(program, on_shapes=True),
        "Retracing: each new shape of {subject} makes another graph, and all are kept.",
        "Give tf.function an input_signature with None for the sizes that vary, or reduce_retracing=True.",
        makers=(_TRACER,),
        holders=("tensorflow",),
    ),
    Cause(
        _live_models,
        "Keras models are built in a loop, and the old ones are still referred to.",
        "Keep each model's scores or file and not the model, nor the History that points to it, "
        "and call keras.backend.clear_session() before building the next.",
        makers=("keras:Model.__new__", "keras:Model.__init__"),
    ),
    Cause(
        _built_layers,
        "Keras models or layers are built in a loop, and the backend keeps what it made for each.",
        "Call keras.backend.clear_session() before building each model, or build one and use it again.",
        makers=("keras:Model.__new__", "keras:Model.__init__"),
        holders=("tensorflow", "keras"),
    ),
    Cause(
        _open_figures,
        "Matplotlib figures are opened and never closed, and pyplot keeps them all.",
        "Call plt.close(figure) once each is saved.",
        makers=("matplotlib.pyplot:figure",),
        holders=("matplotlib",),
    ),
)


class Signs:
    """Every cause's signs at one census. It keeps none of the program's objects alive."""

    def __init__(self, objects: list[object], steps: int) -> None:
        program = _Program(objects, _caches(find_iterators(objects), steps))
        self._signs = {(cause, sign.of): sign for cause in CAUSES for sign in cause.signs(program)}

    def explain(self, before: "Signs") -> tuple[Cause | None, Findings]:
        """The cause whose sign has risen since `before`, if there is one."""
        for (cause, of), sign in self._signs.items():
            earlier = before._signs.get((cause, of))
            if earlier and earlier.number < sign.number >= _FEWEST:
                finding = cause.finding.format(subject=sign.subject)
                return cause, Findings(cause=finding, cure=cause.cure, stage=sign.stage)
        return None, Findings()


def makers_of(cause: Cause | None) -> list[Callable[..., Any]]:
    return [pkgutil.resolve_name(name) for name in cause.makers] if cause else []


def find_iterators(objects: list[object]) -> list[Any]:
    """Those of tf.data."""
    return instances_of("tensorflow", "data.Iterator", objects)


def find_filling_cache(iterators: Iterable[Any], leak: Growth, steps: int) -> Findings | None:
    """A tf.data cache that explains the growth, and that will stop growing. `steps` have been taken so far."""
    filling = [cache for cache in _caches(iterators, steps) if cache.is_filling and not _is_oversized(cache)]
    if not filling or {*COUNTS, "gpu"}.intersection(leak.leaking):
        return None
    cache = max(filling, key=lambda each: each.bytes)
    if cache.is_measured and sum(each.bytes for each in filling) < _EXPLAINED * leak.leading.slope * steps:
        return None
    size = f", and will hold {cache.full_bytes / MIB:,.0f} MiB" if cache.full_bytes else ""
    return Findings(filling=f"The {cache.stage}, is still filling{size}.", will_fit=bool(cache.full_bytes))


def _caches(iterators: Iterable[Any], steps: int) -> list[internals.Buffer]:
    return [cache for each in iterators for cache in internals.list_buffers(each, "cache", steps)]


def _is_oversized(cache: internals.Buffer) -> bool:
    return cache.full_bytes is not None and cache.full_bytes - cache.bytes > memory_limit_bytes() - own_rss()
