"""How each kind of ELF relocation writes an address into code.

The formulas are those of the x86-64 and AArch64 ELF ABIs. An image has no global offset table, so
a load from it is relaxed to computing the address, as a static linker does.
"""

import struct
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from apc.runtime.errors import UnsupportedError

Patch: TypeAlias = Callable[[bytearray, int, int], None]
"""Takes the code, the place to patch, and the target with its addend. Both are offsets in it."""

_SIGNED = struct.Struct("<i")
_INSTRUCTION = struct.Struct("<I")
_PAGE_BITS = 12
_X86_MOV = 0x8B
_X86_LEA = 0x8D
_AARCH64_ADD = 0x91000000
_AARCH64_REGISTERS = 0x3FF
"""The bits of a load or an add that name its source and its destination."""


def _check_fits(value: int, bits: int) -> None:
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise UnsupportedError("the model's code is too large to link")


def _set_field(code: bytearray, place: int, value: int, *, low: int, bits: int) -> None:
    [instruction] = _INSTRUCTION.unpack_from(code, place)
    mask = (1 << bits) - 1 << low
    _INSTRUCTION.pack_into(code, place, instruction & ~mask | value << low & mask)


def _distance(code: bytearray, place: int, target: int) -> None:
    _check_fits(target - place, 32)
    _SIGNED.pack_into(code, place, target - place)


def _mov_to_lea(code: bytearray, place: int, target: int) -> None:
    opcode = place - 2
    if code[opcode] != _X86_MOV:
        raise UnsupportedError("only a mov may use R_X86_64_GOTPCREL: declare the symbol dso_local")
    code[opcode] = _X86_LEA
    _distance(code, place, target)


def _branch(code: bytearray, place: int, target: int) -> None:
    instructions = (target - place) // _INSTRUCTION.size
    _check_fits(instructions, 26)
    _set_field(code, place, instructions, low=0, bits=26)


def _page_distance(code: bytearray, place: int, target: int) -> None:
    pages = (target >> _PAGE_BITS) - (place >> _PAGE_BITS)
    _check_fits(pages, 21)
    _set_field(code, place, pages, low=29, bits=2)
    _set_field(code, place, pages >> 2, low=5, bits=19)


def _page_offset(code: bytearray, place: int, target: int, unit: int = 1) -> None:
    _set_field(code, place, target % (1 << _PAGE_BITS) // unit, low=10, bits=12)


def _load_to_add(code: bytearray, place: int, target: int) -> None:
    [load] = _INSTRUCTION.unpack_from(code, place)
    _INSTRUCTION.pack_into(code, place, _AARCH64_ADD | load & _AARCH64_REGISTERS)
    _page_offset(code, place, target)


BY_DISTANCE: dict[int, Patch] = {
    2: _distance,  # R_X86_64_PC32
    4: _distance,  # R_X86_64_PLT32
    9: _mov_to_lea,  # R_X86_64_GOTPCREL
    41: _mov_to_lea,  # R_X86_64_GOTPCRELX
    42: _mov_to_lea,  # R_X86_64_REX_GOTPCRELX
    261: _distance,  # R_AARCH64_PREL32
    283: _branch,  # R_AARCH64_CALL26
    282: _branch,  # R_AARCH64_JUMP26
}
"""Those that stay right when the place and the target move together."""

PATCHES: dict[int, Patch] = BY_DISTANCE | {
    275: _page_distance,  # R_AARCH64_ADR_PREL_PG_HI21
    311: _page_distance,  # R_AARCH64_ADR_GOT_PAGE
    312: _load_to_add,  # R_AARCH64_LD64_GOT_LO12_NC
    277: _page_offset,  # R_AARCH64_ADD_ABS_LO12_NC
    278: _page_offset,  # R_AARCH64_LDST8_ABS_LO12_NC
    284: partial(_page_offset, unit=2),  # R_AARCH64_LDST16_ABS_LO12_NC
    285: partial(_page_offset, unit=4),  # R_AARCH64_LDST32_ABS_LO12_NC
    286: partial(_page_offset, unit=8),  # R_AARCH64_LDST64_ABS_LO12_NC
    299: partial(_page_offset, unit=16),  # R_AARCH64_LDST128_ABS_LO12_NC
}
