"""Links objects into an image, which the runtime loads with no LLVM."""

from collections.abc import Collection, Iterable

from apc.backend.objects import ObjectCode, Relocation, append_aligned
from apc.backend.relocations import PATCHES
from apc.backend.windows import C_LIBRARY, DLL_FUNCTIONS
from apc.runtime.errors import UnsupportedError
from apc.runtime.image import STUB_BYTES, WINDOWS_ENTRY, Image, windows_name
from apc.runtime.processor import AARCH64, X86_64

_STUBS = {
    X86_64: bytes.fromhex("ff2502000000 0f0b"),  # jmp [rip + 2]; ud2
    AARCH64: bytes.fromhex("50000058 00021fd6"),  # ldr x16, . + 8; br x16
}
"""Each jumps to the address in the 8 bytes that follow it."""


def link(
    objects: Iterable[ObjectCode], exports: Iterable[str], library: Collection[str] = C_LIBRARY
) -> Image:
    """Takes only the objects that the exports need, and places equal ones once. A symbol that none
    defines is imported, and must be in `library`."""
    objects = list(objects)
    definitions = _definitions(objects)
    exports = list(exports)
    for name in exports:
        if name not in definitions:
            raise UnsupportedError(f"the code does not define {name}")
    if WINDOWS_ENTRY in definitions:
        adapters = map(windows_name, _needed(exports, definitions) - definitions.keys())
        exports += [WINDOWS_ENTRY, *sorted(definitions.keys() & adapters)]
    needed = _needed(exports, definitions)
    imports = sorted(needed - definitions.keys())
    for name in imports:
        if name not in library and name not in DLL_FUNCTIONS:
            raise UnsupportedError(f"the code calls {name}, which not every system's C library has")

    [architecture] = {unit.architecture for unit in objects}
    code = bytearray(_STUBS[architecture].ljust(STUB_BYTES, b"\0") * len(imports))
    offsets = {name: number * STUB_BYTES for number, name in enumerate(imports)}
    starts: dict[tuple[bytes, int, tuple[Relocation, ...]], int] = {}
    for unit in objects:
        if needed.isdisjoint(unit.symbols):
            continue
        content = unit.code, unit.alignment, unit.relocations
        if content not in starts:
            starts[content] = append_aligned(code, unit.code, unit.alignment)
        offsets |= {name: starts[content] + offset for name, offset in unit.symbols.items()}
    for (_, _, relocations), start in starts.items():
        for place, kind, symbol, addend in relocations:
            target = start if symbol is None else offsets[symbol]
            PATCHES[kind](code, start + place, target + addend)
    exported = {name: offsets[name] for name in exports}
    return Image(architecture, bytes(code), exported, tuple(imports))


def _definitions(objects: Iterable[ObjectCode]) -> dict[str, ObjectCode]:
    definitions: dict[str, ObjectCode] = {}
    for unit in objects:
        for name in unit.symbols:
            if definitions.setdefault(name, unit) != unit:
                raise UnsupportedError(f"two objects define {name}")
    return definitions


def _needed(roots: Iterable[str], definitions: dict[str, ObjectCode]) -> set[str]:
    """The roots, and every symbol that they lead to."""
    needed = set(roots)
    pending = list(needed)
    while pending:
        if unit := definitions.get(pending.pop()):
            used = {entry.symbol for entry in unit.relocations if entry.symbol is not None}
            pending += used - needed
            needed |= used
    return needed
