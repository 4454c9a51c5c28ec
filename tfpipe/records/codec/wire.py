"""Kernels that find and extract the features of serialised `Example` and `SequenceExample` messages.

Every length is checked against the message that holds it, since the bytes may be anything.
"""

import numpy as np

from tfpipe._common.jit import compiled, compiled_brief
from tfpipe.records.codec.framing import FOOTER_BYTES, HEADER_BYTES
from tfpipe.records.codec.pointers import Bytes, Integers, address_of, copy_bytes, load8, store64
from tfpipe.records.features import LIST_SUFFIX

# A list's kind is its field number in `tf.train.Feature`.
MALFORMED, ABSENT, BYTES, FLOATS, INTEGERS = range(-1, 4)
KIND_NAMES = {BYTES: "bytes", FLOATS: "float32", INTEGERS: "int64"}
# What `locate` notes for a feature of a record. FIRST is the first integer itself, or the offset of the only run of
# floats or the only bytes (which end at STOP). For a sequence it is the number of values in every step. Else it is -1.
KIND, COUNT, FIRST, START, STOP, STEPS = range(6)
FIELDS = 6
# Bytes that `extract` writes for a value of each kind; for BYTES it writes a start and a size.
VALUE_BYTES = (0, 16, 4, 8)
FIELD_1, FIELD_2 = 0x0A, 0x12
_UNPACKED_INTEGER, _UNPACKED_FLOAT = 0x08, 0x0D
_VARINT, _FIXED_64, _DELIMITED, _FIXED_32 = 0, 1, 2, 5
_LIST_SUFFIX_BYTES = tuple(LIST_SUFFIX.encode())
_FNV_PRIME = 1099511628211


@compiled
def _varint(at: int, end: int) -> tuple[int, int]:
    """(value, the address after it), which lies past `end` if it is malformed."""
    value = shift = 0
    while at < end and shift < 64:
        byte = load8(at)
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    return 0, end + 1


@compiled
def _field(at: int, end: int) -> tuple[int, int, int]:
    """(tag, start, stop) of the field at `at`."""
    tag = load8(at)
    if tag == _UNPACKED_INTEGER:
        start, size = at + 1, _varint(at + 1, end)[1] - at - 1
    elif tag == _UNPACKED_FLOAT:
        start, size = at + 1, 4
    else:
        size, start = _varint(at + 1, end)
    return (tag, start, start + size) if 0 <= size <= end - start else (MALFORMED, end, end)


@compiled
def _after_unknown_field(at: int, end: int) -> int:
    """Past `end` if it is malformed, or if it is field 1 or 2, which shows that the message is of another type."""
    tag, at = _varint(at, end)
    kind, size = tag & 7, -1
    if kind == _VARINT:
        size, at = 0, _varint(at, end)[1]
    elif kind == _DELIMITED:
        size, at = _varint(at, end)
    elif kind in (_FIXED_64, _FIXED_32):
        size = 8 if kind == _FIXED_64 else 4
    return at + size if 2 < tag >> 3 < 1 << 29 and 0 <= size <= end - at else end + 1


@compiled
def _values(base: int, at: int, end: int, out: int) -> tuple[int, int, int]:
    """(kind, count, first) of one `Feature` message. Writes the values at `out`, unless that is 0."""
    if at == end:
        return ABSENT, 0, -1
    tag, at, stop = _field(at, end)
    kind, count, first, runs = tag >> 3, 0, -1, 0
    if tag & 7 != 2 or not BYTES <= kind <= INTEGERS or stop != end:
        return MALFORMED, 0, -1
    while at < end:
        tag, start, at = _field(at, end)
        runs += 1
        if kind == INTEGERS and tag in (FIELD_1, _UNPACKED_INTEGER):
            while start < at:
                value, start = _varint(start, at)
                if out:
                    store64(out + 8 * count, value)
                if count == 0:
                    first = value
                count += 1
            if start > at:
                return MALFORMED, 0, -1
            continue
        if kind == BYTES and tag == FIELD_1:
            if out:
                store64(out + 16 * count, start - base)
                store64(out + 16 * count + 8, at - start)
            count += 1
        elif kind == FLOATS and tag in (FIELD_1, _UNPACKED_FLOAT) and (at - start) % 4 == 0:
            if out:
                copy_bytes(out + 4 * count, start, at - start)
            count += (at - start) // 4
        else:
            return MALFORMED, 0, -1
        first = start - base if runs == 1 else -1
    return kind, count, first


@compiled
def _sequence_values(base: int, at: int, end: int, out: int, lengths_out: int) -> tuple[int, int, int, int]:
    """(kind, count, values in every step, steps) of one `FeatureList` message."""
    kind, total, width, steps = ABSENT, 0, -1, 0
    while at < end:
        tag, start, at = _field(at, end)
        step_kind, count, _ = _values(base, start, at, out + total * VALUE_BYTES[kind] if out else 0)
        if tag != FIELD_1 or step_kind == MALFORMED or (step_kind and kind and step_kind != kind):
            return MALFORMED, 0, -1, 0
        if lengths_out:
            store64(lengths_out + 8 * steps, count)
        width = count if steps == 0 or count == width else -1
        kind, total, steps = max(kind, step_kind), total + count, steps + 1
    return kind, total, width, steps


@compiled
def _hash(at: int, end: int) -> int:
    """64-bit FNV-1a."""
    value = -3750763034362895579
    for address in range(at, end):
        value = (value ^ load8(address)) * _FNV_PRIME
    return value


@compiled
def _with_list_suffix(value: int) -> int:
    """From a name's hash to that of the name with LIST_SUFFIX."""
    for byte in _LIST_SUFFIX_BYTES:
        value = (value ^ byte) * _FNV_PRIME
    return value


@compiled
def name_hash(name: Bytes) -> int:
    return _hash(address_of(name), address_of(name) + len(name))


@compiled_brief
def locate_one(data: Bytes, start: int, size: int, hashes: Integers, table: Integers, others: Integers) -> int:
    """Fills the zeroed `table` [features, FIELDS] for one frame, in the order of the sorted name `hashes`.

    Other names go into `others` [n, (start, stop, is a feature list)] while it has room. Returns how many did, or
    MALFORMED. A list belongs to its name with LIST_SUFFIX; without `others`, also to the bare name if that is free.
    """
    base = address_of(data)
    at, end = base + start + HEADER_BYTES, base + start + size - FOOTER_BYTES
    found = 0
    while at < end:
        if load8(at) not in (FIELD_1, FIELD_2):
            at = _after_unknown_field(at, end)
            continue
        section, entry_at, at = _field(at, end)
        if section == MALFORMED:
            return MALFORMED
        while entry_at < at:
            tag, part_at, entry_at = _field(entry_at, at)
            if tag != FIELD_1:
                return MALFORMED
            name_start = name_stop = value_start = value_stop = part_at
            while part_at < entry_at:
                tag, part_start, part_at = _field(part_at, entry_at)
                if tag == FIELD_1:
                    name_start, name_stop = part_start, part_at
                elif tag == FIELD_2:
                    value_start, value_stop = part_start, part_at
                else:
                    return MALFORMED
            key = _hash(name_start, name_stop)
            column = _position(hashes, key if section == FIELD_1 else _with_list_suffix(key))
            if column < 0 and section == FIELD_2 and not len(others):
                column = _position(hashes, key)
                if column >= 0 and table[column, START] and not table[column, STEPS]:
                    continue
            if column < 0:
                if found < len(others):
                    others[found, 0], others[found, 1] = name_start - base, name_stop - base
                    others[found, 2] = section == FIELD_2
                    found += 1
                continue
            if section == FIELD_1:
                (kind, count, first), steps = _values(base, value_start, value_stop, 0), 0
            else:
                kind, count, first, steps = _sequence_values(base, value_start, value_stop, 0, 0)
            if kind == MALFORMED:
                return MALFORMED
            for place, value in enumerate((kind, count, first, value_start - base, value_stop - base, steps)):
                table[column, place] = value
    return found if at == end else MALFORMED


@compiled
def _position(hashes: Integers, key: int) -> int:
    """The place of `key` in the sorted `hashes`, or -1."""
    low, high = 0, len(hashes)
    while low < high:
        middle = (low + high) // 2
        if hashes[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low if low < len(hashes) and hashes[low] == key else -1


@compiled
def locate(
    data: Bytes, starts: Integers, sizes: Integers, hashes: Integers, table: Integers, others: Integers
) -> tuple[int, int]:
    """`locate_one` for many frames. Stops at the first that does not return 0: (its row, that result), or (-1, 0)."""
    for row in range(len(starts)):
        found = locate_one(data, starts[row], sizes[row], hashes, table[row], others)
        if found:
            return row, found
    return -1, 0


@compiled
def extract(data: Bytes, column: Integers, kind: int, out: Bytes, step_lengths: Integers) -> None:
    """Writes the values of `column` [rows, FIELDS], all of one kind, end to end into `out`."""
    base, at, lengths_at = address_of(data), address_of(out), address_of(step_lengths)
    for row in range(len(column)):
        start, stop = base + column[row, START], base + column[row, STOP]
        if column[row, STEPS]:
            _sequence_values(base, start, stop, at, lengths_at)
        else:
            _values(base, start, stop, at)
        at += column[row, COUNT] * VALUE_BYTES[kind]
        lengths_at += column[row, STEPS] * 8


@compiled_brief
def extract_briefly(data: Bytes, column: Integers, kind: int, out: Bytes, step_lengths: Integers) -> None:
    extract(data, column, kind, out, step_lengths)


def sorted_hashes(names: list[str]) -> tuple[np.ndarray, dict[str, int]]:
    """The hashes that `locate` takes, and each name's place among them."""
    hashes = {name: name_hash(np.frombuffer(name.encode(), np.uint8)) for name in names}
    ordered = sorted(hashes, key=hashes.__getitem__)
    return np.array([hashes[name] for name in ordered], np.int64), {name: at for at, name in enumerate(ordered)}
