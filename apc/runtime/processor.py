"""The processors that code can be made for, and which of them this one is."""

import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from apc.runtime.cgroups import cpu_quota
from apc.runtime.errors import UnsupportedError

llvm: Any = import_module("llvmlite.binding")  # it has no type information


# A child that was forked while another thread was inside LLVM would wait for its lock forever.
_lock = llvm.ffi.lib._lock
os.register_at_fork(
    before=_lock.__enter__, after_in_parent=_lock.__exit__, after_in_child=_lock.__exit__
)

_ARCHITECTURE = platform.machine().replace("arm64", "aarch64")


@dataclass(frozen=True)
class Processor:
    name: str
    architecture: str
    system: str
    cpu: str
    """LLVM's name for it."""
    features: tuple[str, ...] = ()
    """LLVM's names for what it has beyond the least of its architecture."""

    @property
    def triple(self) -> str:
        native = self.architecture == _ARCHITECTURE
        return llvm.get_process_triple() if native else f"{self.architecture}-unknown-linux-gnu"

    def runs_here(self) -> bool:
        return not self.obstacle()

    def obstacle(self) -> str:
        """Why this machine's CPU cannot run its code, or nothing."""
        if (self.architecture, self.system) != (_ARCHITECTURE, sys.platform):
            return (
                f"it needs {self.system} on {self.architecture}, "
                f"and this is {sys.platform} on {_ARCHITECTURE}"
            )
        missing = [feature for feature in self.features if feature not in _features()]
        return f"this processor lacks {', '.join(missing)}" if missing else ""


def _cpu(name: str, architecture: str, cpu: str, features: str = "") -> Processor:
    system = sys.platform if architecture == _ARCHITECTURE else "linux"
    return Processor(name, architecture, system, cpu, tuple(features.split()))


_V2 = "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

PROCESSORS = {
    processor.name: processor
    for processor in (
        _cpu("x86-64-v4", "x86_64", "x86-64-v4", _V4),
        _cpu("x86-64-v3", "x86_64", "x86-64-v3", _V3),
        _cpu("x86-64-v2", "x86_64", "x86-64-v2", _V2),
        _cpu("x86-64", "x86_64", "x86-64"),
        _cpu("aarch64", "aarch64", "generic"),
    )
}
"""The CPUs, the most capable first."""

CUDA = Processor("cuda", "nvptx64", "cuda", "sm_80")
TARGETS = PROCESSORS | {CUDA.name: CUDA}


@cache
def _features() -> frozenset[str]:
    return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)


def resolve(target: str, among: Mapping[str, Processor] = PROCESSORS) -> Processor:
    """`cpu` is the best that this machine runs."""
    for processor in among.values():
        if processor.name == target or (target == "cpu" and processor.runs_here()):
            return processor
    asked = f"the processor {platform.machine()}" if target == "cpu" else f"the target '{target}'"
    raise UnsupportedError(f"{asked} is not supported; the targets are cpu, {', '.join(among)}")


def usable_cores() -> int:
    """Those that this process may run on, within its container's share of time."""
    cores = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return max(min(cores, int(cpu_quota() or cores)), 1)
