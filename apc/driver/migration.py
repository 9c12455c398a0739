"""Turns a version-1 `.apc` file into a variant of today. Its code is an object file, which is
linked here."""

from typing import Any

from apc.runtime.container import Archive
from apc.runtime.image import Image
from apc.runtime.memory import Array
from apc.runtime.native import EXPORTS
from apc.runtime.processor import NVPTX, Processor
from apc.runtime.variant import Variant
from apc.runtime.weights import Extent, Weights

_GLIBC_ONLY = frozenset({"exp10", "exp10f", "sincos", "sincosf"})
"""LLVM made calls to these, since version 1 was compiled for Linux."""


def from_version_1(archive: Archive, manifest: Any, block: Array) -> Variant:
    target = manifest["target"]
    name = str(target["name"])
    architecture = str(target["architecture"])
    interface = str(archive.read("interface.json"), "utf-8")
    weights = Weights(block, (Extent(0, block.size),))
    if architecture == NVPTX:
        ptx = str(archive.read("code.ptx"), "utf-8")
        return Variant(Processor(name, architecture), interface, weights, ptx=ptx)
    features = tuple(map(str, target["features"]))
    processor = Processor(name, architecture, features, str(target["system"]))
    return Variant(processor, interface, weights, [_linked(bytes(archive.read("code.o")))])


def _linked(elf: bytes) -> Image:
    """The object has a thread pool of its own, and lacks only the clock."""
    # These need the full install.
    from apc.backend.linker import link
    from apc.backend.objects import ObjectCode
    from apc.backend.support import clock_object
    from apc.backend.windows import C_LIBRARY

    code = ObjectCode.read(elf)
    return link([code, clock_object(code.architecture)], EXPORTS, C_LIBRARY | _GLIBC_ONLY)
