"""A record's frame: length (8 bytes), the length's CRC (4), the payload, the payload's CRC (4).

CRC-32C is computed here, inside the kernels, because a call to google-crc32c for each record would need the GIL.
"""

import platform
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.extending import intrinsic

from tfpipe._common.jit import compiled, compiled_brief
from tfpipe.errors import InputError
from tfpipe.records.codec.pointers import (
    Bytes,
    Integers,
    address_of,
    copy_spans,
    load8,
    load32,
    load64,
    store32,
    store64,
)

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
MAX_PAYLOAD_BYTES = 2**31 - 1  # Protocol buffers end here.

SOUND, CUT_SHORT, BAD_HEADER, BAD_PAYLOAD, WRONG_LENGTH = range(5)
FINDINGS = {
    CUT_SHORT: "the file ends inside the record",
    BAD_HEADER: "the record's length fails its checksum",
    BAD_PAYLOAD: "the record's data fails its checksum",
    WRONG_LENGTH: "the record's length differs from the index",
}
REMEDY = "Restore the file, or save the sound records with `tfpipe repair`."

_POLYNOMIAL = 0x82F63B78
_MASK_DELTA = 0xA282EAD8
_ALL = 0xFFFFFFFF


def _tables() -> np.ndarray:
    """[k, byte]: the CRC of that byte followed by k zero bytes."""
    tables, crc = [], np.arange(256, dtype=np.uint32)
    for _ in range(8):
        for _ in range(8):
            crc = (crc >> 1) ^ ((crc & 1) * np.uint32(_POLYNOMIAL))
        tables.append(crc)
    return np.stack(tables)


_TABLES = _tables()


@compiled
def _add_word_by_table(crc: int, word: int) -> int:
    word ^= crc
    crc = 0
    for place in range(8):
        crc ^= _TABLES[7 - place, (word >> 8 * place) & 0xFF]
    return crc


@intrinsic
def _add_word_by_instruction(_: Any, crc: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * 2)
        instruction = builder.module.declare_intrinsic("llvm.x86.sse42.crc32.64.64", fnty=signature)
        return builder.call(instruction, arguments)

    return types.int64(types.int64, types.int64), generate


def _has_crc_instruction() -> bool:
    """Whether the processor that Numba compiles for has it, which is this one unless NUMBA_CPU_NAME says otherwise."""
    if platform.machine() != "x86_64":
        return False
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    return "+sse4.2" in (binding.get_host_cpu_features().flatten() if chosen is None else chosen)


_add_word: Any = _add_word_by_instruction if _has_crc_instruction() else _add_word_by_table


@compiled
def masked_crc(address: int, size: int) -> int:
    """The checksum as TFRecord stores it, rotated and offset."""
    crc, end = _ALL, address + size
    while address + 8 <= end:
        crc = _add_word(crc, load64(address))
        address += 8
    while address < end:
        crc = (crc >> 8) ^ _TABLES[0, (crc ^ load8(address)) & 0xFF]
        address += 1
    crc ^= _ALL
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & _ALL


class DamageError(InputError):
    """A shard is not as it was written."""


class Fault(NamedTuple):
    """`record` counts from 0 within the shard, and `offset` is in its uncompressed bytes."""

    shard: str
    problem: str
    record: int | None = None
    offset: int | None = None

    def __str__(self) -> str:
        place = "" if self.record is None else f" record {self.record} at offset {self.offset}:"
        return f"{self.shard}:{place} {self.problem}"

    def error(self) -> DamageError:
        return DamageError(f"{self}. {REMEDY}")


class Frames(NamedTuple):
    """Whole frames in one buffer, in any order: the i-th is `data[starts[i]:][:sizes[i]]`."""

    data: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def empty(cls, sizes: np.ndarray) -> "Frames":
        """Room for frames of these sizes, end to end."""
        return cls(np.empty(sizes.sum(), np.uint8), np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def around(cls, payloads: Sequence[bytes]) -> "Frames":
        """Frames whose headers and footers are blank, for payloads that have been checked elsewhere."""
        sizes = np.fromiter(map(len, payloads), np.int64, len(payloads)) + FRAME_BYTES
        joined = bytearray(FRAME_BYTES).join([b"", *payloads, b""])
        return cls(np.frombuffer(joined, np.uint8), np.cumsum(sizes) - sizes + FOOTER_BYTES, sizes)

    def select(self, which: slice | np.ndarray) -> "Frames":
        return Frames(self.data, self.starts[which], self.sizes[which])

    def copy_to(self, target: "Frames") -> None:
        copy_spans(self.data, self.starts, self.sizes, target.data, target.starts)


@compiled
def seal(data: Bytes, starts: Integers, sizes: Integers) -> None:
    """Writes the header and footer around each payload."""
    for row in range(len(starts)):
        frame, length = address_of(data) + starts[row], sizes[row] - FRAME_BYTES
        store64(frame, length)
        store32(frame + 8, masked_crc(frame, 8))
        store32(frame + HEADER_BYTES + length, masked_crc(frame + HEADER_BYTES, length))


@compiled
def _examine(frame: int, available: int) -> tuple[int, int]:
    """(finding, the frame's size). The size is that of a header until the header is known to be sound."""
    if available < HEADER_BYTES:
        return CUT_SHORT, HEADER_BYTES
    length = load64(frame)
    if not 0 <= length <= MAX_PAYLOAD_BYTES or load32(frame + 8) != masked_crc(frame, 8):
        return BAD_HEADER, HEADER_BYTES
    if length + FRAME_BYTES > available:
        return CUT_SHORT, length + FRAME_BYTES
    sound = load32(frame + HEADER_BYTES + length) == masked_crc(frame + HEADER_BYTES, length)
    return SOUND if sound else BAD_PAYLOAD, length + FRAME_BYTES


@compiled_brief
def check_frame(data: Bytes, start: int, size: int) -> int:
    """The finding for a frame that an index places here."""
    finding, found_size = _examine(address_of(data) + start, size)
    return WRONG_LENGTH if finding != BAD_HEADER and found_size != size else finding


@compiled
def first_unsound(data: Bytes, starts: Integers, sizes: Integers) -> tuple[int, int]:
    """(row, finding), or (-1, SOUND)."""
    for row in range(len(starts)):
        finding = check_frame(data, starts[row], sizes[row])
        if finding != SOUND:
            return row, finding
    return -1, SOUND


@compiled
def walk(data: Bytes, start: int, sizes: Integers) -> tuple[int, int, int]:
    """Follows sound frames from `start` and notes their sizes: (how many, what ended the walk, that frame's size)."""
    base = address_of(data)
    for count in range(len(sizes)):
        finding, size = _examine(base + start, len(data) - start)
        if finding != SOUND:
            return count, finding, size
        sizes[count] = size
        start += size
    return len(sizes), SOUND, 0


@compiled
def next_header(data: Bytes, start: int) -> int:
    """The first place from `start` that holds a sound header, or has no room for one."""
    base = address_of(data)
    while _examine(base + start, min(len(data) - start, HEADER_BYTES))[0] == BAD_HEADER:
        start += 1
    return start
