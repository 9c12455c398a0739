"""What the schedules need to know about a processor."""

from dataclasses import dataclass

from ap_dialects.errors import Unsupported
from ap_dialects.tensors import DType


@dataclass(frozen=True)
class Target:
    vector_bytes: int
    registers: int
    """Vector registers."""
    cache_bytes: int = 512 * 1024
    """The largest cache that a core has to itself."""
    converts_float16: bool = True

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)


# With no fused multiply-add, one register holds each product.
_SSE = Target(vector_bytes=16, registers=15, cache_bytes=256 * 1024, converts_float16=False)

TARGETS = {
    "x86-64": _SSE,
    "x86-64-v2": _SSE,
    "x86-64-v3": Target(vector_bytes=32, registers=16),
    "x86-64-v4": Target(vector_bytes=64, registers=32, cache_bytes=1024 * 1024),
    "aarch64": Target(vector_bytes=16, registers=32),
}


def named_target(name: str) -> Target:
    if name not in TARGETS:
        raise Unsupported(f"the processor {name} is not one of {', '.join(TARGETS)}")
    return TARGETS[name]
