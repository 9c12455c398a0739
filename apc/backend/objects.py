"""An ELF object file, reduced to what linking needs."""

import io
from collections.abc import Mapping
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple

from apc.backend.relocations import BY_DISTANCE, PATCHES
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.processor import AARCH64, X86_64

_ARCHITECTURES = {"EM_X86_64": X86_64, "EM_AARCH64": AARCH64}
_SHF_WRITE = 1
_SHF_ALLOC = 2


class Relocation(NamedTuple):
    place: int
    kind: int
    symbol: str | None
    """None for the start of the object itself."""
    addend: int


class ObjectCode(NamedTuple):
    architecture: str
    code: bytes
    """Its instructions and constants."""
    alignment: int
    symbols: Mapping[str, int]
    """The offset of each global symbol that it defines."""
    relocations: tuple[Relocation, ...]

    @staticmethod
    def read(elf: bytes) -> "ObjectCode":
        # pyelftools takes long to import, and objects from the cache are linked without it.
        errors = import_module("elftools.common.exceptions")
        try:
            return _read(import_module("elftools.elf.elffile").ELFFile(io.BytesIO(elf)))
        except errors.ELFError as error:
            raise ModelError(f"the model's code cannot be linked: {error}") from None

    def named(self, name: str) -> "ObjectCode":
        """With another name for its one global symbol."""
        [offset] = self.symbols.values()
        return self._replace(symbols={name: offset})

    def split(self) -> list["ObjectCode"]:
        """An object for each function, so that a link takes only those that it needs. They must
        all be global, and refer to nothing in this object."""
        names = {offset: name for name, offset in self.symbols.items()}
        return [
            self._replace(
                code=self.code[start:end],
                symbols={names[start]: 0},
                relocations=tuple(
                    relocation._replace(place=relocation.place - start)
                    for relocation in self.relocations
                    if start <= relocation.place < end
                ),
            )
            for start, end in pairwise([*sorted(names), len(self.code)])
        ]


def append_aligned(code: bytearray, more: bytes, alignment: int) -> int:
    """Gives the offset at which it lands."""
    code += bytes(-len(code) % alignment)
    start = len(code)
    code += more
    return start


def _read(file: Any) -> ObjectCode:
    if file["e_machine"] not in _ARCHITECTURES:
        raise UnsupportedError(f"code for {file['e_machine']} cannot be linked")
    sections = list(file.iter_sections())
    loaded = {number: section for number, section in enumerate(sections) if _is_loaded(section)}
    code = bytearray()
    starts = {
        number: append_aligned(code, section.data(), _alignment(section))
        for number, section in loaded.items()
    }
    tables = [section for section in sections if section["sh_type"] == "SHT_SYMTAB"]
    symbols = [symbol for table in tables for symbol in table.iter_symbols()]
    offsets = {
        number: starts[symbol["st_shndx"]] + symbol["st_value"]
        for number, symbol in enumerate(symbols)
        if symbol["st_shndx"] in starts
    }
    unresolved: list[Relocation] = []
    for section in sections:
        if section["sh_type"] != "SHT_RELA" or section["sh_info"] not in starts:
            continue
        for entry in section.iter_relocations():
            place = starts[section["sh_info"]] + entry["r_offset"]
            kind = _kind(entry, file)
            number = entry["r_info_sym"]
            if number not in offsets:
                unresolved.append(Relocation(place, kind, symbols[number].name, entry["r_addend"]))
            elif kind in BY_DISTANCE:
                BY_DISTANCE[kind](code, place, offsets[number] + entry["r_addend"])
            else:
                unresolved.append(
                    Relocation(place, kind, None, offsets[number] + entry["r_addend"])
                )
    defined = {
        symbols[number].name: offset
        for number, offset in offsets.items()
        if symbols[number]["st_info"]["bind"] != "STB_LOCAL"
    }
    return ObjectCode(
        _ARCHITECTURES[file["e_machine"]],
        bytes(code),
        max(map(_alignment, loaded.values()), default=1),
        defined,
        tuple(unresolved),
    )


def _is_loaded(section: Any) -> bool:
    """Nothing unwinds through a model's code, so its tables for that are dropped."""
    if not section["sh_flags"] & _SHF_ALLOC or section.name == ".eh_frame":
        return False
    if section["sh_flags"] & _SHF_WRITE:
        raise UnsupportedError(f"code with the writable section {section.name} cannot be linked")
    return True


def _alignment(section: Any) -> int:
    return max(section["sh_addralign"], 1)


def _kind(entry: Any, file: Any) -> int:
    kind = entry["r_info_type"]
    if kind not in PATCHES:
        name = import_module("elftools.elf.descriptions").describe_reloc_type(kind, file)
        raise UnsupportedError(f"the relocation {name} (number {kind}) cannot be linked")
    return kind
