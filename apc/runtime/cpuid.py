"""What this x86-64 processor can do, by its `cpuid` instruction."""

import ctypes
from functools import cache
from typing import NamedTuple

from apc.runtime.system import CodePages

_CPUID = bytes.fromhex(
    "53"  # push rbx
    "4989d0"  # mov r8, rdx
    "418b00"  # mov eax, [r8]
    "418b4808"  # mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900"  # mov [r8], eax
    "41895804"  # mov [r8 + 4], ebx
    "41894808"  # mov [r8 + 8], ecx
    "4189500c"  # mov [r8 + 12], edx
    "5b"  # pop rbx
    "c3"  # ret
)
"""Takes the address of four registers' values in rdx, and updates them."""
_XGETBV = bytes.fromhex(
    "31c9"  # xor ecx, ecx
    "0f01d0"  # xgetbv
    "c3"  # ret
)
"""Gives a bit for each set of registers that the system saves when it switches threads."""

_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED_LEAVES = 0x8000_0000
_YMM_STATE = 0b0000_0110
_ZMM_STATE = 0b1110_0110


class _Flag(NamedTuple):
    leaf: int
    register: int
    bit: int
    state: int = 0
    """The registers that the system must save."""


_OSXSAVE = _Flag(1, _ECX, 27)
_FLAGS = {
    "sse3": _Flag(1, _ECX, 0),
    "ssse3": _Flag(1, _ECX, 9),
    "fma": _Flag(1, _ECX, 12, _YMM_STATE),
    "cx16": _Flag(1, _ECX, 13),
    "sse4.1": _Flag(1, _ECX, 19),
    "sse4.2": _Flag(1, _ECX, 20),
    "movbe": _Flag(1, _ECX, 22),
    "popcnt": _Flag(1, _ECX, 23),
    "avx": _Flag(1, _ECX, 28, _YMM_STATE),
    "f16c": _Flag(1, _ECX, 29, _YMM_STATE),
    "bmi": _Flag(7, _EBX, 3),
    "avx2": _Flag(7, _EBX, 5, _YMM_STATE),
    "bmi2": _Flag(7, _EBX, 8),
    "avx512f": _Flag(7, _EBX, 16, _ZMM_STATE),
    "avx512dq": _Flag(7, _EBX, 17, _ZMM_STATE),
    "avx512cd": _Flag(7, _EBX, 28, _ZMM_STATE),
    "avx512bw": _Flag(7, _EBX, 30, _ZMM_STATE),
    "avx512vl": _Flag(7, _EBX, 31, _ZMM_STATE),
    "sahf": _Flag(_EXTENDED_LEAVES + 1, _ECX, 0),
    "lzcnt": _Flag(_EXTENDED_LEAVES + 1, _ECX, 5),
}
"""By LLVM's names."""


def x86_features() -> frozenset[str]:
    pages = CodePages(len(_CPUID + _XGETBV))
    pages.fill(_CPUID + _XGETBV)
    # rdx is the second argument on Windows, and the third elsewhere.
    cpuid = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(pages.address)
    xgetbv = ctypes.CFUNCTYPE(ctypes.c_uint32)(pages.address + len(_CPUID))

    @cache
    def read(leaf: int) -> list[int]:
        registers = (ctypes.c_uint32 * 4)(leaf)
        cpuid(None, registers, registers)
        return list(registers)

    def is_set(flag: _Flag) -> bool:
        last_leaf = read(flag.leaf & _EXTENDED_LEAVES)[_EAX]
        return flag.leaf <= last_leaf and bool(read(flag.leaf)[flag.register] >> flag.bit & 1)

    saved = xgetbv() if is_set(_OSXSAVE) else 0
    return frozenset(
        name for name, flag in _FLAGS.items() if is_set(flag) and flag.state & saved == flag.state
    )
