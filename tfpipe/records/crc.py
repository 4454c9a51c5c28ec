"""CRC-32C inside kernels, where a call to google-crc32c for each record would need the GIL."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from tfpipe.compiling import compiled
from tfpipe.records.native import load8, load64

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
        instruction = cgutils.get_or_insert_function(builder.module, signature, "llvm.x86.sse42.crc32.64.64")
        return builder.call(instruction, arguments)

    return types.int64(types.int64, types.int64), generate


_, _, _processor_features = cpu_target.target_context.codegen().magic_tuple()
_add_word: Any = _add_word_by_instruction if "+sse4.2" in _processor_features else _add_word_by_table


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
