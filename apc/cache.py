"""Compiled models on disk. The cache is only ever a short cut: any trouble with it is a miss.

An entry is a header, the interface, the code, and from a page boundary on the constants.
"""

import hashlib
import mmap
import os
import struct
import zlib
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ap_dialects.files import atomic_write, private_cache_folder
from apc.model_files import files_of
from apc.runtime.artifact import Artifact
from apc.runtime.processor import Processor, llvm

MAX_BYTES = 4 << 30
"""Past this, the entries that were used longest ago go."""

_HEADER = struct.Struct("<QQQI")
"""The lengths of the three parts, and their checksum."""
_PAGE = 4096


def key(graph: Path, processor: Processor) -> str:
    """From the content of the model's files, and of the compiler's."""
    digest = hashlib.sha256(
        f"{processor} {processor.triple} {llvm.llvm_version_info} {graph.suffix}".encode()
    )
    for file in files_of(graph):
        with file.open("rb") as content:
            digest.update(hashlib.file_digest(content, "sha256").digest())
        digest.update(os.fsencode(file.relative_to(graph.parent)))
    for package in ("apc", "ap_passes", "ap_dialects"):
        spec = find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            for source in sorted(Path(folder).rglob("*.py")):
                digest.update(source.read_bytes())
    return digest.hexdigest()[:40]


def load(key: str) -> Artifact | None:
    with suppress(OSError, RuntimeError, ValueError, struct.error):
        path = private_cache_folder("models") / key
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
                path.touch()
            interface, constants = (
                str(data[_HEADER.size : code], "utf-8"),
                np.frombuffer(data[start:], np.uint8),
            )
            return Artifact(interface, bytes(data[code : code + code_length]), constants)
    return None


def _seed(header: bytes | memoryview) -> int:
    return zlib.crc32(header[: _HEADER.size - 4])


def store(key: str, artifact: Artifact) -> None:
    text = artifact.interface.encode()
    front = text + artifact.code
    front += bytes(-(_HEADER.size + len(front)) % _PAGE)
    lengths = len(text), len(artifact.code), artifact.constants.size
    checksum = zlib.crc32(
        artifact.constants.data, zlib.crc32(front, _seed(_HEADER.pack(*lengths, 0)))
    )
    with suppress(OSError, RuntimeError):
        folder = private_cache_folder("models")
        with atomic_write(folder / key) as file:
            file.write(_HEADER.pack(*lengths, checksum) + front)
            file.write(artifact.constants.data)
        used = 0
        for entry in sorted(folder.iterdir(), key=lambda entry: -entry.stat().st_mtime):
            used += entry.stat().st_size
            if used > MAX_BYTES and entry.name != key:
                entry.unlink()
