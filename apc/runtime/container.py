"""The ZIP archive that an `.apc` file is.

Writing uses `zipfile`. Reading does not, since members must be used in place, and importing
`zipfile` would take longer than loading a model.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

MAGIC = b"PK\x03\x04"

_PAGE = 4096
_STORED = 0
_END_MAGIC = b"PK\x05\x06"
_END = struct.Struct("<4s8xII2x")
"""The record that ends an archive: its magic, and the size and the offset of the directory."""
_MAX_COMMENT = 0xFFFF
_END_64_MAGIC = b"PK\x06\x06"
_END_64 = struct.Struct("<4s36xQQ20x")
"""The same for ZIP64, and the locator that lies between it and the other."""
_ENTRY_MAGIC = b"PK\x01\x02"
_ENTRY = struct.Struct("<4s6xH4xIIIHHH8xI")
_HEADER = struct.Struct("<26xHH")
"""A member's own header, which ends with the lengths of its name and its extra fields."""
_FIELD = struct.Struct("<HH")
"""An extra field starts with its kind and its size."""
_ZIP64_FIELD = 1
_IN_ZIP64_FIELD = 0xFFFF_FFFF
_ALIGNMENT_FIELD = 0xD935
"""The extra field that Android's `zipalign` pads with."""
_UNIX = 3


class Damaged(Exception):
    """Its message says how."""


class _Entry(NamedTuple):
    method: int
    checksum: int
    size: int
    header_offset: int


class Archive:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        try:
            self._entries = dict(_directory(data))
        except (struct.error, OverflowError, ValueError):
            raise Damaged("it is cut short, or its table of contents is unreadable") from None

    def __contains__(self, name: str) -> bool:
        return name.encode() in self._entries

    def read(self, name: str) -> memoryview:
        """A member's content, in place and checked."""
        if name not in self:
            raise Damaged(f"it has no {name}")
        entry = self._entries[name.encode()]
        if entry.method != _STORED:
            raise Damaged(f"its {name} is compressed")
        if entry.header_offset + _HEADER.size > len(self._data):
            raise Damaged("its table of contents points outside it")
        lengths = _HEADER.unpack_from(self._data, entry.header_offset)
        start = entry.header_offset + _HEADER.size + sum(lengths)
        content = self._data[start : start + entry.size]
        if len(content) != entry.size or zlib.crc32(content) != entry.checksum:
            raise Damaged(f"its {name} does not match its checksum")
        return content


def _directory(data: memoryview) -> Iterator[tuple[bytes, _Entry]]:
    tail = max(len(data) - _END.size - _MAX_COMMENT, 0)
    end = tail + bytes(data[tail:]).rindex(_END_MAGIC)
    _, size, place = _END.unpack_from(data, end)
    if end >= _END_64.size:
        magic, *extent = _END_64.unpack_from(data, end - _END_64.size)
        if magic == _END_64_MAGIC:
            size, place = extent
    stop = place + size
    while place < stop:
        magic, method, checksum, stored_size, size, *lengths, offset = _ENTRY.unpack_from(
            data, place
        )
        if magic != _ENTRY_MAGIC:
            raise ValueError("not an entry of the directory")
        name_length, extra_length, _ = lengths
        name_start = place + _ENTRY.size
        extra_start = name_start + name_length
        extra = data[extra_start : extra_start + extra_length]
        size, _, offset = _widened([size, stored_size, offset], extra)
        yield bytes(data[name_start:extra_start]), _Entry(method, checksum, size, offset)
        place = name_start + sum(lengths)


def _widened(numbers: list[int], extra: memoryview) -> list[int]:
    """Those that do not fit 32 bits follow each other in the ZIP64 field."""
    while _IN_ZIP64_FIELD in numbers:
        kind, size = _FIELD.unpack_from(extra)
        if kind == _ZIP64_FIELD:
            count = numbers.count(_IN_ZIP64_FIELD)
            wide = iter(struct.unpack_from(f"<{count}Q", extra, _FIELD.size))
            return [next(wide) if number == _IN_ZIP64_FIELD else number for number in numbers]
        extra = extra[_FIELD.size + size :]
    return numbers


def write_archive(
    file: BinaryIO, first: str, pieces: Iterable[bytes | memoryview], others: Mapping[str, bytes]
) -> None:
    """The member `first` is made of `pieces`, and starts at the file's second page. Members name no
    date and always the same system, so the same content is the same bytes."""
    import zipfile

    def entry(name: str) -> zipfile.ZipInfo:
        info = zipfile.ZipInfo(name)
        info.create_system = _UNIX
        return info

    pieces = list(pieces)
    # Python's releases differ in how they write ZIP64 for a member that does not need it.
    is_large = sum(memoryview(piece).nbytes for piece in pieces) > zipfile.ZIP64_LIMIT
    with zipfile.ZipFile(file, "w") as archive:
        aligned = entry(first)
        aligned.CRC = 0
        spare = _PAGE - len(aligned.FileHeader(zip64=is_large)) - _FIELD.size
        padding = struct.pack("<H", _PAGE).ljust(spare, b"\0")
        aligned.extra = _FIELD.pack(_ALIGNMENT_FIELD, spare) + padding
        with archive.open(aligned, "w", force_zip64=is_large) as member:
            for piece in pieces:
                member.write(piece)
        aligned.extra = b""  # the directory needs no padding
        for name, content in others.items():
            archive.writestr(entry(name), content)
