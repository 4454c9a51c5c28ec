"""Train, val and test: what their names are, which one a command takes, and how one is held out.

The rules are the same for folders of shards and for labelled images.
"""

import functools
import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from tfpipe._common.files import PathLike, real_path
from tfpipe.errors import InputError

TRAIN, VAL, TEST = "train", "val", "test"
# The splits that each use takes, the first choice first.
FOR_TRAINING, FOR_VALIDATION, FOR_SCORING, FOR_SHOWING = (TRAIN,), (VAL,), (TEST, VAL), (TRAIN, VAL, TEST)

_SPLIT_WORDS = {TRAIN: TRAIN, "training": TRAIN, VAL: VAL, "valid": VAL, "validation": VAL, TEST: TEST, "testing": TEST}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LEAST_TO_HOLD_OUT = 5
_logger = logging.getLogger(__name__)


class Labelled(Protocol):
    @property
    def name(self) -> str:
        """A relative path with forward slashes."""

    @property
    def split(self) -> str:
        """The split that its labels put it in, or ''."""


def name_words(name: str) -> list[str]:
    """`ch4_TestImages` -> ch, test, images."""
    return [word.lower() for word in _WORD.findall(name)]


def splits_named(names: Iterable[str]) -> frozenset[str]:
    """Those of train, val and test that the last name to mention any does."""
    found: frozenset[str] = frozenset()
    for name in names:
        found = frozenset(_SPLIT_WORDS[word] for word in name_words(name) if word in _SPLIT_WORDS) or found
    return found


def are_other_splits(first: frozenset[str], second: frozenset[str]) -> bool:
    return bool(first and second and not first & second)


@functools.lru_cache(maxsize=1024)
def split_named(path: str) -> str:
    """The one split that a name or a relative path stands for, or ''. `train_val` is train and `val_test` test."""
    named = splits_named(path.split("/"))
    return next((split for split in (TRAIN, TEST, VAL) if split in named), "")


def split_of(sample: Labelled) -> str:
    """The split that the sample's labels give, or else that its folders are named for, or ''."""
    return sample.split or split_named(sample.name.rpartition("/")[0])


def is_held_out(name: str) -> bool:
    return split_named(name) in (VAL, TEST)


def own_splits[Item: Labelled](samples: Sequence[Item], source: PathLike) -> dict[str, list[Item]]:
    """A source's samples by split, with those of no split in train. A source without splits gives one named ''."""
    groups: dict[str, list[Item]] = {TRAIN: [], VAL: [], TEST: []}
    for sample in samples:
        groups[split_of(sample) or TRAIN].append(sample)
    groups = {split: members for split, members in groups.items() if members}
    if len(groups) > 1:
        return groups
    # Whoever names one split's own folder or label file means all of it.
    is_named = Path(source).is_file() or split_named(real_path(source).name) in groups
    # With nothing held out beside it, `train_station` is only a folder.
    folders = {folder for sample in samples for folder in sample.name.split("/")[:-1]}
    is_split = TRAIN not in groups or any(map(_is_only_a_split_word, folders))
    return groups if is_split and not is_named else {"": list(samples)}


def find_split[Item](splits: Mapping[str, Item], use: Sequence[str], place: PathLike) -> str | None:
    """The name of the split to take for a use such as `FOR_SCORING`, if there is one."""
    if "" in splits:
        return ""
    for wanted in use:
        if wanted in splits:
            return wanted
        names = [name for name in splits if split_named(name) == wanted]
        if len(names) > 1:
            raise InputError(f"{place}: any of {', '.join(names)} could be its {wanted} split; name the folder to use.")
        if names:
            return names[0]
    return next(iter(splits), None) if use == FOR_SHOWING else None


def choose_split[Item](splits: Mapping[str, Item], use: Sequence[str], place: PathLike) -> Item:
    """As `find_split`, but gives the split itself, and refuses data that has none for this use."""
    name = find_split(splits, use, place)
    if name is None:
        raise InputError(
            f"{place}: has the splits {', '.join(splits)}, and none is {' or '.join(use)}; "
            "name the folder or label file to use."
        )
    if len(splits) > 1:
        _logger.info("reading the %s split of %s, which has %s", name, place, ", ".join(splits))
    return splits[name]


def consecutive[Item](items: Sequence[Item], shares: Mapping[str, float]) -> dict[str, Sequence[Item]]:
    """Runs of the items, in proportion to the shares, none of them empty."""
    if len(items) < len(shares):
        raise InputError(
            f"a count of {len(items)} cannot be divided among {', '.join(shares)}; give more, or fewer splits."
        )
    ends = [round(len(items) * share / sum(shares.values())) for share in itertools.accumulate(shares.values())]
    splits, start = {}, 0
    for place, (name, end) in enumerate(zip(shares, ends, strict=True)):
        end = min(max(end, start + 1), len(items) - (len(shares) - 1 - place))
        splits[name], start = items[start:end], end
    return splits


def divide[Item](
    splits: Mapping[str, Sequence[Item]], shares: Mapping[str, float] | None, seed: int | None
) -> Mapping[str, Sequence[Item]]:
    """`own_splits` with the training items divided by `shares`, at random if there is a seed. The others are kept."""
    held_out = {name: members for name, members in splits.items() if is_held_out(name)}
    training = splits.get("") or splits.get(TRAIN, [])
    if shares is None:
        return splits if held_out else {"": training}
    if not training or any(split_named(name) in held_out for name in shares):
        raise InputError(
            f"the source has its own {' and '.join(held_out)} images, which are kept apart, and --split divides only "
            "its training images. Leave those names out of --split, or give one of its folders as the source."
        )
    numbers = range(len(training)) if seed is None else np.random.default_rng(seed).permutation(len(training)).tolist()
    divided = consecutive(numbers, shares)
    return {name: [training[number] for number in sorted(drawn)] for name, drawn in divided.items()} | held_out


def hold_out(records: int, records_an_image: int) -> tuple[slice, slice]:
    """(training, validation) for data with no val split: the last tenth is held out, with an image's crops together."""
    images = records // records_an_image
    if images < _LEAST_TO_HOLD_OUT:
        _logger.warning("too few to hold any out: validating on the training data, so the scores will flatter it")
        return slice(None), slice(None)
    cut = (images - max(round(images / 10), 1)) * records_an_image
    _logger.info("no validation data: holding out the last %d of %d records", records - cut, records)
    return slice(cut), slice(cut, None)


def _is_only_a_split_word(name: str) -> bool:
    return "".join(name_words(name)) in _SPLIT_WORDS
