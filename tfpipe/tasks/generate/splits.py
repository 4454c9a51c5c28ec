"""Which items go to which split."""

import collections
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from tfpipe.errors import InputError
from tfpipe.sources.layout import splits_named
from tfpipe.sources.problems import counted, printable
from tfpipe.sources.sample import Sample
from tfpipe.tasks.generate.makers import Part, content_digest

_Item = TypeVar("_Item")
_logger = logging.getLogger(__name__)


def is_held_out(split: str) -> bool:
    return splits_named([split]) in ({"val"}, {"test"})


def consecutive(items: Sequence[_Item], shares: Mapping[str, float]) -> dict[str, Sequence[_Item]]:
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


def split_samples(
    samples: Sequence[Sample], shares: Mapping[str, float] | None, seed: int | None, count: int | None
) -> Mapping[str, Sequence[Sample]]:
    """The source's own splits, or one named '', each cut to `count`. `shares` divide only its training images."""
    own = {name: members[:count] for name, members in _own_splits(samples).items()} or {"train": [*samples[:count]]}
    if shares is None:
        return own if len(own) > 1 else {"": own["train"]}
    training = own.pop("train", [])
    if not training or any(splits_named([name]) & own.keys() for name in shares):
        raise InputError(
            f"the source has its own {' and '.join(own)} images, which are kept apart, and --split divides only its "
            "training images. Leave those names out of --split, or give one of its folders as the source."
        )
    numbers = range(len(training)) if seed is None else np.random.default_rng(seed).permutation(len(training)).tolist()
    divided = consecutive(numbers, shares)
    return {name: [training[number] for number in sorted(drawn)] for name, drawn in divided.items()} | own


def warn_of_copies(splits: Mapping[str, Part]) -> None:
    """Of image files that are in two splits. Only those that share their size with another split's are read."""
    by_size: dict[int, list[tuple[str, Sample]]] = collections.defaultdict(list)
    for split, part in splits.items():
        for sample in part.items:
            size = len(sample.image) if isinstance(sample.image, bytes) else sample.image.stat().st_size
            by_size[size].append((split, sample))
    suspects = [entry for alike in by_size.values() if len({split for split, _ in alike}) > 1 for entry in alike]
    first: dict[int, tuple[str, Sample]] = {}
    copies = []
    for split, sample in suspects:
        first_split, original = first.setdefault(content_digest(sample.image), (split, sample))
        if first_split != split:
            copies.append(f"{sample.name} in {split} is {original.name} in {first_split}")
    if copies:
        _logger.warning(
            "%s in two splits, which flatters scores (%s); `tfpipe audit` lists all, and near copies too",
            counted(len(copies), "image"),
            printable(copies[0]),
        )


def _own_splits(samples: Sequence[Sample]) -> dict[str, list[Sample]]:
    """Empty unless the images lie in folders named for two or more splits, which must not be trained on as one."""
    folders = [sample.name.rpartition("/")[0] for sample in samples]
    named = {folder: splits_named(folder.split("/")) for folder in set(folders)}
    split_of = {folder: min(splits) for folder, splits in named.items() if len(splits) == 1}
    if len(set(split_of.values())) < 2:
        return {}
    splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
    for sample, folder in zip(samples, folders, strict=True):
        splits[split_of.get(folder, "train")].append(sample)
    return {name: members for name, members in splits.items() if members}
