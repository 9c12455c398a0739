"""Renames an object file's symbols, as `objcopy` would, so that several models link together."""

import struct

_FILE = struct.Struct("<40xQ12xH")
"""Where the section headers are, and how many."""
_SECTION = struct.Struct("<4xI16xQQI20x")
"""Its kind, offset and size, and the section that it refers to."""
_SECTION_EXTENT = 24
_SYMBOL = struct.Struct("<IBxH16x")
"""Its name's offset in the string table, its binding and kind, and its section."""
_SYMBOL_TABLE, _LOCAL, _UNDEFINED = 2, 0, 0


def with_prefix(code: bytes, prefix: str) -> bytes:
    """Every global symbol that a 64-bit little-endian ELF file defines gets the prefix. The longer
    string table goes at the end, so nothing else moves."""
    data = bytearray(code)
    first, count = _FILE.unpack_from(data)
    sections = [_SECTION.unpack_from(data, first + i * _SECTION.size) for i in range(count)]
    [(start, size, link)] = [rest for kind, *rest in sections if kind == _SYMBOL_TABLE]
    link_header = first + link * _SECTION.size
    _, names_start, names_size, _ = _SECTION.unpack_from(data, link_header)
    names = data[names_start : names_start + names_size]
    for place in range(start, start + size, _SYMBOL.size):
        name, kind, section = _SYMBOL.unpack_from(data, place)
        if kind >> 4 != _LOCAL and section != _UNDEFINED:
            struct.pack_into("<I", data, place, len(names))
            names += prefix.encode() + names[name : names.index(0, name) + 1]
    struct.pack_into("<QQ", data, link_header + _SECTION_EXTENT, len(data), len(names))
    return bytes(data + names)
