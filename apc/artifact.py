"""A compiled model and its `.apc` file: see docs/reference/apc-format.md."""

import io
import json
import mmap
import os
import struct
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from apc.array_files import output_file
from apc.runtime.compiled import Compiled
from apc.runtime.errors import ModelError, UnsupportedError
from apc.runtime.memory import new_pages
from apc.runtime.processor import CUDA, Processor

VERSION = 1
SUFFIX = ".apc"

_WEIGHTS, _MANIFEST, _INTERFACE = "weights.bin", "manifest.json", "interface.json"
_PAGE = 4096
_MEMBER_MAGIC = b"PK\x03\x04"
_MEMBER_HEADER = struct.Struct("<26xHH")
"""A ZIP member's own header, which ends with the lengths of its name and its extra fields."""
_ALIGNMENT_FIELD = 0xD935
"""The extra field that Android's `zipalign` pads with."""


class Artifact(Compiled):
    """Made by `apc.build`. It need not run on this machine."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.apc` file, whole or not at all."""
        with output_file(Path(path)) as file:
            self._write(file)

    @staticmethod
    def read(path: str | os.PathLike[str], *, mapped: bool = False) -> "Artifact":
        """Read and check an `.apc` file. None of its code is run. `mapped` is as for `apc.load`."""
        try:
            with Path(path).open("rb") as file:
                if (start := file.read(len(_MEMBER_MAGIC))) != _MEMBER_MAGIC:
                    cause = "is not an .apc file" if start else "is empty"
                    raise ModelError(f"{path} {cause}; make one with apc build")
                return _unpack(file, _mapping(file) if mapped else _copy(file), path)
        except MemoryError:
            raise ModelError(f"there is not enough memory to read {path}") from None
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from error

    def __reduce__(self) -> tuple[Callable[[bytes], "Artifact"], tuple[bytes]]:
        """As its file, so that the other side checks the version."""
        self._write(file := io.BytesIO())
        return from_bytes, (file.getvalue(),)

    def _write(self, file: BinaryIO) -> None:
        """Members have no dates, so the same model is the same bytes."""
        manifest = {"format": "apc", "version": VERSION, "target": asdict(self.processor)}
        with zipfile.ZipFile(file, "w") as archive:
            weights = zipfile.ZipInfo(_WEIGHTS)
            weights.CRC = 0
            spare = _PAGE - len(weights.FileHeader(zip64=True)) - 4
            weights.extra = struct.pack(f"<3H{spare - 2}x", _ALIGNMENT_FIELD, spare, _PAGE)
            with archive.open(weights, "w", force_zip64=True) as member:
                member.write(self.constants.data)
            weights.extra = b""  # the directory needs no padding
            for name, content in {
                _MANIFEST: json.dumps(manifest),
                _INTERFACE: self.interface,
                _code_name(self.processor): self.code,
            }.items():
                archive.writestr(zipfile.ZipInfo(name), content)


def from_bytes(data: bytes) -> Artifact:
    """Pickles name this function."""
    return _unpack(io.BytesIO(data), data, "the pickled model")


def _mapping(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _copy(file: io.BufferedReader) -> memoryview:
    """It starts at a page, so the weights are aligned where they land."""
    pages = memoryview(new_pages(os.fstat(file.fileno()).st_size))
    file.seek(0)
    return pages[: file.readinto(pages)].toreadonly()


def _code_name(processor: Processor) -> str:
    return "code.ptx" if processor.architecture == CUDA.architecture else "code.o"


def _unpack(file: BinaryIO, data: mmap.mmap | memoryview | bytes, name: object) -> Artifact:
    def damaged(cause: str) -> ModelError:
        return ModelError(f"{name} is damaged: {cause}")

    def content(member: str) -> memoryview:
        """In place, which `zipfile` cannot give."""
        if member not in members:
            raise ModelError(f"{name} is damaged or is not an .apc file: it has no {member}")
        if (entry := members[member]).compress_type != zipfile.ZIP_STORED:
            raise damaged(f"its {member} is compressed")
        lengths = _MEMBER_HEADER.unpack_from(data, entry.header_offset)
        start = entry.header_offset + _MEMBER_HEADER.size + sum(lengths)
        view = memoryview(data)[start : start + entry.file_size]
        if len(view) != entry.file_size or zlib.crc32(view) != entry.CRC:
            raise damaged(f"its {member} does not match its checksum")
        return view

    try:
        with zipfile.ZipFile(file) as archive:
            members = {entry.filename: entry for entry in archive.infolist()}
    except (zipfile.BadZipFile, NotImplementedError, OSError, OverflowError, ValueError):
        raise damaged("it is cut short, or its table of contents is unreadable") from None
    try:
        processor = _target(json.loads(bytes(content(_MANIFEST))), name)
        interface, code = str(content(_INTERFACE), "utf-8"), bytes(content(_code_name(processor)))
        return Artifact(processor, interface, code, np.frombuffer(content(_WEIGHTS), np.uint8))
    except (struct.error, OverflowError):
        raise damaged("its table of contents points outside it") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(f"its description is malformed ({error!r})") from None


def _target(manifest: Any, name: object) -> Processor:
    if manifest["format"] != "apc":
        raise ModelError(f"{name} is not an .apc file")
    if (version := manifest["version"]) != VERSION:
        raise UnsupportedError(
            f"{name} has format version {version}, and this release reads version {VERSION}; "
            "upgrade ap-dialects, or build the file again"
        )
    target = manifest["target"]
    words = (str(target[key]) for key in ("name", "architecture", "system", "cpu"))
    return Processor(*words, features=tuple(map(str, target["features"])))
