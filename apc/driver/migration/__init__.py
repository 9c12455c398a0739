"""Turns a version-1 `.apc` file into a variant of today.

Such a file has its sizes only as text, and a CPU's code as an object file. The text becomes a host
program, whose checks and plan are generated as any model's are, and the object is linked here.
"""

import hashlib
import json
import math
from typing import Any

from apc.driver.code_cache import CodeCache
from apc.runtime.container import Archive, Damaged
from apc.runtime.image import Image
from apc.runtime.interface import Interface
from apc.runtime.memory import Array
from apc.runtime.processor import NVPTX, Processor
from apc.runtime.variant import Variant
from apc.runtime.weights import Extent, Weights


def from_version_1(archive: Archive, manifest: Any, block: Array) -> Variant:
    processor = _processor(manifest["target"])
    old_interface = bytes(archive.read("interface.json"))
    code = b"" if processor.is_gpu else bytes(archive.read("code.o"))
    ptx = str(archive.read("code.ptx"), "utf-8") if processor.is_gpu else ""
    interface, images = _converted(processor.architecture, old_interface, code)
    state = _state_extents(json.loads(old_interface), Interface.parse(interface), block)
    weights = Weights(block, (Extent(0, block.size), *state))
    return Variant(processor, interface, weights, images, ptx)


def _processor(target: Any) -> Processor:
    name = str(target["name"])
    architecture = str(target["architecture"])
    if architecture == NVPTX:
        return Processor(name, architecture)
    return Processor(name, architecture, tuple(map(str, target["features"])), str(target["system"]))


def _converted(architecture: str, old_interface: bytes, code: bytes) -> tuple[str, list[Image]]:
    digests = (hashlib.sha256(content).hexdigest() for content in (old_interface, code))
    key = " ".join(["version 1", architecture, *digests])
    cache = CodeCache()
    converted = cache.load(key)
    if converted is None:
        from apc.driver.migration.lowering import convert  # it imports xDSL and LLVM

        converted = convert(architecture, json.loads(old_interface), code)
        cache.store(key, converted)
    return converted


def _state_extents(fields: Any, interface: Interface, block: Array) -> list[Extent]:
    """The old code takes the whole block as its one weight. Initial values are parts of that."""
    extents: list[Extent] = []
    for entry, spec in zip(fields.get("state", ()), interface.state, strict=True):
        offset = int(entry["offset"])
        size = math.prod(spec.initial_shape) * spec.input.dtype.itemsize
        if not 0 <= offset <= offset + size <= block.size:
            raise Damaged(f"the initial value of {spec.input.label} is outside its weights")
        extents.append(Extent(offset, size))
    return extents
