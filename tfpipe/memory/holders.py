"""The chain of references that keeps objects alive, as a line of text."""

import collections
import contextlib
import itertools
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

from tfpipe.memory.objects import referents_of

Chain = list[Any]

_LONGEST_CHAIN = 9
_LONGEST_KEY = 40


def find_chain(targets: list[Any], roots: Mapping[str, object]) -> tuple[str, Chain] | None:
    """The commonest way to the targets from a module or a named root: (its text, its objects).

    It searches forwards, since the collector cannot name the referrers of what sits in an untracked dict or tuple.
    """
    named = {f"module {name}": module for name, module in sys.modules.copy().items()} | dict(roots)
    names = {id(root): name for name, root in reversed(named.items())}
    chains = list(_shortest_chains(list(named.values()), {id(target) for target in targets}))
    if not chains:
        return None
    shapes = [tuple(map(type, chain)) for chain in chains]
    chain = chains[shapes.index(collections.Counter(shapes).most_common(1)[0][0])]
    links = [names[id(chain[0])], *itertools.islice(_describe_links(chain), _LONGEST_CHAIN)]
    if len(links) > _LONGEST_CHAIN:
        links[-2:] = ["...", type(chain[-1]).__name__]
    return " -> ".join(links), chain


def find_bound(chain: Chain) -> tuple[str, int, int] | None:
    """(name, length, capacity) of a container on the chain that will stop growing."""
    for link in chain:
        with contextlib.suppress(Exception):  # Any object may compute its attributes.
            if isinstance(link, collections.deque):
                length, capacity = len(link), link.maxlen
            elif hasattr(link, "cache_info"):
                length, capacity = link.cache_info().currsize, link.cache_info().maxsize
            else:
                length, capacity = link.qsize() if hasattr(link, "qsize") else len(link), link.maxsize
            if capacity and 0 < length < capacity:
                return getattr(link, "__name__", type(link).__name__), length, capacity
    return None


def _shortest_chains(level: list[Any], wanted: set[int]) -> Iterator[Chain]:
    parents: dict[int, Any] = dict.fromkeys(map(id, level))
    # Half of them settle the vote; the rest may be unreachable, and cost a walk of everything.
    missing = (len(wanted) + 1) // 2
    while level and missing > 0:
        reached = []
        for parent in level:
            for child in referents_of([parent]):
                if id(child) not in parents:
                    parents[id(child)] = parent
                    reached.append(child)
        for target in (each for each in reached if id(each) in wanted):
            missing -= 1
            chain = [target]
            while (holder := parents[id(chain[-1])]) is not None:
                chain.append(holder)
            yield chain[::-1]
        level = reached


def _describe_links(chain: Chain) -> Iterator[str]:
    owner = chain[0]
    for link in chain[1:]:
        # An object's __dict__ and a function's cells are how Python stores a name, not places that the user made.
        if link is not chain[-1] and _is_plumbing(link, owner):
            continue
        kind = type(link).__name__
        if isinstance(link, list | dict | set | collections.deque):
            kind += f" of {len(link):,}"
        name = next((name for name, value in _names_in(owner) if value is link), None)
        yield f"{name}: {kind}" if name else kind
        owner = link


def _is_plumbing(link: object, owner: object) -> bool:
    if isinstance(owner, types.FunctionType) and (link is owner.__closure__ or link is owner.__defaults__):
        return True
    if isinstance(owner, type):
        return type(link) is dict and link.keys() == vars(owner).keys()
    return isinstance(link, types.CellType) or link is getattr(owner, "__dict__", None)


def _names_in(owner: Any) -> Iterator[tuple[str, object]]:
    if isinstance(owner, dict):
        yield from ((repr(key[:_LONGEST_KEY]), value) for key, value in owner.copy().items() if isinstance(key, str))
    elif isinstance(owner, types.GeneratorType) and owner.gi_frame:
        yield from owner.gi_frame.f_locals.items()
    elif isinstance(owner, types.FunctionType):
        with contextlib.suppress(ValueError):  # A cell may be empty.
            contents = [cell.cell_contents for cell in owner.__closure__ or ()]
            yield from zip(owner.__code__.co_freevars, contents, strict=True)
        yield from (("default argument", value) for value in owner.__defaults__ or ())
    yield from dict(getattr(owner, "__dict__", {})).items()
