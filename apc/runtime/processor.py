"""The processors that code can be made for, and which of them this one is."""

import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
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


def usable_cores(quota_file: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Those that this process may run on, within its container's share of time."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with suppress(OSError, ValueError):  # no such file, or the quota is "max"
        quota, period = map(int, quota_file.read_text().split())
        return max(min(cores, quota // period), 1)
    return cores
