"""Every fact about a processor. Imports no xDSL, since a cache hit needs it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_KIB = 1024


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str
    """LLVM's name for it."""
    features: tuple[str, ...]
    """LLVM's names for what it has beyond the least of its architecture."""
    vector_bytes: int
    registers: int
    """Vector registers."""
    cache_bytes: int
    """The largest cache that a core has to itself. On a GPU, a block's shared memory."""
    converts_float16: bool = True
    """Whether it has instructions that convert to float16 and back."""
    narrows_to_bfloat16: bool = False
    has_extrema: bool = False
    """Whether it has a maximum and a minimum of float32 that give NaN for NaN."""
    cache_line_bytes: int = 64
    fmas_in_flight: int = 8
    """Independent multiply-adds that keep a core busy: two units with a latency of four cycles."""

    @property
    def is_gpu(self) -> bool:
        return self.architecture == "nvptx64"

    def lanes(self, dtype: np.dtype[Any]) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def per_cache_line(self, dtype: np.dtype[Any]) -> int:
        return self.cache_line_bytes // dtype.itemsize


@dataclass(frozen=True, kw_only=True)
class GpuTarget(Target):
    warp_threads: int
    block_threads: int
    """The most that a block may have."""
    bank_row_bytes: int
    """Neighbouring bytes of shared memory that have one word in each bank."""


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")


def _x86(name: str, features: tuple[str, ...], vector_bytes: int, cache_bytes: int) -> Target:
    registers = 32 if "avx512f" in features else 16
    if "fma" not in features:
        registers -= 1  # it holds each product until that is added
    return Target(
        name, "x86_64", name, features, vector_bytes, registers, cache_bytes, "f16c" in features
    )


CPUS = {
    target.name: target
    for target in (
        _x86("x86-64-v4", _V4, vector_bytes=64, cache_bytes=1024 * _KIB),
        _x86("x86-64-v3", _V3, vector_bytes=32, cache_bytes=512 * _KIB),
        _x86("x86-64-v2", _V2, vector_bytes=16, cache_bytes=256 * _KIB),
        _x86("x86-64", (), vector_bytes=16, cache_bytes=256 * _KIB),
        Target(
            "aarch64",
            "aarch64",
            "generic",
            (),
            vector_bytes=16,
            registers=32,
            cache_bytes=512 * _KIB,
        ),
    )
}
"""The most capable first."""

CUDA = GpuTarget(
    "cuda",
    "nvptx64",
    "sm_80",
    features=("ptx70",),  # it came with sm_80, so any driver for such a device takes it
    vector_bytes=16,
    registers=255,
    cache_bytes=96 * _KIB,
    narrows_to_bfloat16=True,
    has_extrema=True,
    cache_line_bytes=128,
    warp_threads=32,
    block_threads=1024,
    bank_row_bytes=128,
)

TARGETS = {**CPUS, CUDA.name: CUDA}
