"""The processors that code can be made for."""

from collections.abc import Mapping
from dataclasses import dataclass

from apc.runtime.errors import UnsupportedError
from apc.runtime.processor import AARCH64, HOST_ARCHITECTURE, NVPTX, X86_64, Processor


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    cpu: str
    """LLVM's name for it."""
    features: tuple[str, ...] = ()

    @property
    def processor(self) -> Processor:
        return Processor(self.name, self.architecture, self.features)

    def runs_here(self) -> bool:
        return not self.processor.obstacle()


_V2 = ("cx16", "popcnt", "sahf", "sse3", "sse4.1", "sse4.2", "ssse3")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

PROCESSORS = {
    target.name: target
    for target in (
        Target("x86-64-v4", X86_64, "x86-64-v4", _V4),
        Target("x86-64-v3", X86_64, "x86-64-v3", _V3),
        Target("x86-64-v2", X86_64, "x86-64-v2", _V2),
        Target("x86-64", X86_64, "x86-64"),
        Target("aarch64", AARCH64, "generic"),
    )
}
"""The CPUs, the most capable first."""

CUDA = Target("cuda", NVPTX, "sm_80")
TARGETS = PROCESSORS | {CUDA.name: CUDA}


def resolve(name: str, among: Mapping[str, Target] = PROCESSORS) -> Target:
    """`cpu` is the best that this machine runs."""
    for target in among.values():
        if target.name == name or (name == "cpu" and target.runs_here()):
            return target
    asked = f"the processor {HOST_ARCHITECTURE}" if name == "cpu" else f"the target '{name}'"
    raise UnsupportedError(f"{asked} is not supported; the targets are cpu, {', '.join(among)}")
