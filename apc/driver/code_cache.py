"""Pieces of machine code on disk, which any model may use. Any trouble with one is a miss.

An entry is a checksum and a pickle. It is as trusted as the code in it, which is why the folder has
to be private.
"""

import hashlib
import os
import pickle
import zlib
from contextlib import suppress
from typing import Any

from ap_dialects.support.files import atomic_write, private_cache_folder
from apc.driver.eviction import evict_beside
from apc.driver.release import release_digest

MAX_BYTES = 256 << 20

_CHECKSUM_BYTES = 4
_EVICTING_PREFIX = "00"
"""Listing the folder is slow, so only one entry in 256 makes room."""


class CodeCache:
    def __init__(self) -> None:
        self._folder = None
        with suppress(OSError, RuntimeError):  # the latter if there is no home folder
            self._folder = private_cache_folder("kernels")

    def load(self, key: str) -> Any:
        """None for a miss."""
        if self._folder is None:
            return None
        path = self._folder / _name(key)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        content = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(content) or not content:
            return None
        with suppress(OSError):
            os.utime(path)
        return pickle.loads(content)

    def store(self, key: str, value: object) -> None:
        if self._folder is None:
            return
        path = self._folder / _name(key)
        content = pickle.dumps(value)
        with suppress(OSError):
            with atomic_write(path) as file:
                file.write(_checksum(content) + content)
            if path.name.startswith(_EVICTING_PREFIX):
                evict_beside(path, MAX_BYTES)


def _name(key: str) -> str:
    return hashlib.sha256(f"{release_digest()} {key}".encode()).hexdigest()[:40]


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
