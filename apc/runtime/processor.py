"""The processors that code can be made for, and which of them this one is."""

import platform
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from apc.runtime.errors import UnsupportedError

llvm: Any = import_module("llvmlite.binding")  # it has no type information


@dataclass(frozen=True)
class Processor:
    name: str
    architecture: str
    cpu: str
    """LLVM's name for it."""
    features: tuple[str, ...] = ()

    @property
    def triple(self) -> str:
        native = self.architecture == _architecture()
        return llvm.get_process_triple() if native else f"{self.architecture}-unknown-linux-gnu"

    def runs_here(self) -> bool:
        return self.architecture == _architecture() and _features().issuperset(self.features)


_V3 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

PROCESSORS = {
    processor.name: processor
    for processor in (
        Processor("x86-64-v4", "x86_64", "x86-64-v4", _V4),
        Processor("x86-64-v3", "x86_64", "x86-64-v3", _V3),
        Processor("x86-64", "x86_64", "x86-64"),
        Processor("aarch64", "aarch64", "generic"),
    )
}
"""The most capable first."""


def _architecture() -> str:
    return platform.machine().replace("arm64", "aarch64")


@cache
def _features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def resolve(target: str) -> Processor:
    """`cpu` is the best that this machine runs."""
    for processor in PROCESSORS.values():
        if processor.name == target or (target == "cpu" and processor.runs_here()):
            return processor
    asked = f"the processor {platform.machine()}" if target == "cpu" else f"the target '{target}'"
    raise UnsupportedError(
        f"{asked} is not supported; the targets are cpu, {', '.join(PROCESSORS)}"
    )
