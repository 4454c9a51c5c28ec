"""Randomness as a function of named parts, never of what ran before."""

import enum
from typing import NamedTuple

import numpy as np


class Purpose(enum.IntEnum):
    """Keeps apart the random streams of one seed. The numbers are part of every saved position."""

    RECORD = 0
    BLOCKS = 1
    WINDOW = 2
    MIX = 3
    FILES = 4


class RecordKey(NamedTuple):
    """`source` is the data set's place in a mix, and `record` counts within the data set or range that was given."""

    seed: int
    epoch: int
    source: int
    record: int

    def rng(self) -> np.random.Generator:
        return np.random.Generator(_bits(self.seed, Purpose.RECORD, self.epoch, self.source, self.record))


class Slot(int):
    """A record's number in a batch that is padded. `Records` adds `valid` to what it gives for one."""

    valid: bool

    def __new__(cls, record: int, valid: bool) -> "Slot":
        slot = super().__new__(cls, record)
        slot.valid = valid
        return slot

    def __reduce__(self) -> tuple[object, ...]:
        return Slot, (int(self), self.valid)


def permutation(count: int, seed: int, purpose: Purpose, *parts: int) -> np.ndarray:
    """NumPy promises the same raw bits in every version, but not the same `Generator.permutation`."""
    # Each key has random bits above its own place. Sorting the keys and masking those bits off leaves the places.
    place_bits = np.uint64(count.bit_length())
    keys = _bits(seed, purpose, *parts).random_raw(count) << place_bits | np.arange(count, dtype=np.uint64)
    keys.sort()
    return (keys & ((np.uint64(1) << place_bits) - np.uint64(1))).view(np.int64)


def _bits(seed: int, *parts: int) -> np.random.PCG64:
    return np.random.PCG64(np.random.SeedSequence(seed, spawn_key=parts))
