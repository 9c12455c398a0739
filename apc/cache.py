"""Compiled models on disk. The cache is only ever a short cut: any trouble with it is a miss.

An entry is a header, the interface, the code, and from a page boundary on the constants.
"""

import hashlib
import mmap
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ap_dialects.files import atomic_write, private_cache_folder
from ap_passes.extensions import BUILT_IN, plugin_packages
from apc.model_files import files_of
from apc.runtime.artifact import Artifact
from apc.runtime.processor import Processor, llvm

MAX_BYTES = 4 << 30
"""Past this, the entries that were used longest ago go."""

_HEADER = struct.Struct("<QQQI")
"""The lengths of the three parts, and their checksum."""
_PAGE = 4096


@dataclass(frozen=True)
class Key:
    name: str
    graph: Path
    stamps: list[object]
    """Of the model's files before they were hashed."""


def _stamps(graph: Path) -> list[object]:
    statuses = {file: file.stat() for file in files_of(graph)}
    return [(file, s.st_ino, s.st_size, s.st_ctime_ns) for file, s in statuses.items()]


def key(graph: Path, processor: Processor, options: object) -> Key:
    """From the content of the model's files, and of the compiler's and its plugins'. Times and
    sizes would be quicker, but images and archives give different files the same ones."""
    stamps = _stamps(graph)
    settings = processor, processor.triple, llvm.llvm_version_info, graph.suffix, options
    digest = hashlib.sha256(repr(settings).encode())
    for file in files_of(graph):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
        digest.update(os.fsencode(file.relative_to(graph.parent)))
    for package in (*BUILT_IN, *plugin_packages()):
        for source in _sources(package):
            digest.update(source.read_bytes())
    return Key(digest.hexdigest()[:40], graph, stamps)


def _sources(package: str) -> list[Path]:
    spec = find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return [Path(spec.origin)] if spec and spec.origin else []
    return sorted(
        f for folder in spec.submodule_search_locations for f in Path(folder).rglob("*.py")
    )


def load(key: Key) -> Artifact | None:
    with suppress(OSError, RuntimeError, ValueError, struct.error):
        path = private_cache_folder("models") / key.name
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        text_length, code_length, constants_length, checksum = _HEADER.unpack_from(data)
        code = _HEADER.size + text_length
        start = code + code_length + -(code + code_length) % _PAGE
        if (
            len(data) == start + constants_length
            and zlib.crc32(data[_HEADER.size :], _seed(data)) == checksum
        ):
            with suppress(OSError):
                os.utime(path)
            interface, constants = (
                str(data[_HEADER.size : code], "utf-8"),
                np.frombuffer(data[start:], np.uint8),
            )
            return Artifact(interface, bytes(data[code : code + code_length]), constants)
    return None


def _seed(header: bytes | memoryview) -> int:
    return zlib.crc32(header[: _HEADER.size - 4])


def store(key: Key, artifact: Artifact) -> None:
    text = artifact.interface.encode()
    front = text + artifact.code
    front += bytes(-(_HEADER.size + len(front)) % _PAGE)
    lengths = len(text), len(artifact.code), artifact.constants.size
    checksum = zlib.crc32(
        artifact.constants.data, zlib.crc32(front, _seed(_HEADER.pack(*lengths, 0)))
    )
    with suppress(OSError, RuntimeError):
        if _stamps(key.graph) != key.stamps:
            return  # the model changed while it was compiled, so the key may be another model's
        path = private_cache_folder("models") / key.name
        with atomic_write(path) as file:
            file.write(_HEADER.pack(*lengths, checksum) + front)
            file.write(artifact.constants.data)
        _evict_beside(path)


def _evict_beside(newest: Path) -> None:
    statuses: dict[Path, os.stat_result] = {}
    for entry in newest.parent.iterdir():
        with suppress(FileNotFoundError):  # another process is at work here too
            statuses[entry] = entry.stat()
    used = 0
    for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime):
        used += statuses[entry].st_size
        if used > MAX_BYTES and entry != newest:
            entry.unlink(missing_ok=True)
