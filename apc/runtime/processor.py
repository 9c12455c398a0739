"""What a model's code needs of a processor, and what this machine has."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from apc.runtime.cpuid import x86_features
from apc.runtime.errors import UnsupportedError

X86_64 = "x86_64"
AARCH64 = "aarch64"
NVPTX = "nvptx64"


def _host_architecture() -> str:
    """That of this Python, which may be an emulated or a 32-bit one."""
    if sys.maxsize < 1 << 32:
        return "a 32-bit Python"
    if sys.platform == "win32":
        return AARCH64 if "ARM64" in sys.version else X86_64
    return os.uname().machine.replace("arm64", AARCH64)


HOST_ARCHITECTURE = _host_architecture()


class Processor(NamedTuple):
    name: str
    architecture: str
    features: tuple[str, ...] = ()
    """LLVM's names for what it has beyond the least of its architecture."""
    system: str | None = None
    """The only one that runs the code, if that came from a version-1 file."""

    @property
    def is_gpu(self) -> bool:
        return self.architecture == NVPTX

    def obstacle(self) -> str:
        """Why this machine's CPU cannot run its code, or nothing."""
        if self.architecture != HOST_ARCHITECTURE:
            return f"it needs {self.architecture}, and this is {HOST_ARCHITECTURE}"
        if self.system not in (None, sys.platform):
            return f"an older release built it for {self.system} only; build it again"
        missing = [feature for feature in self.features if feature not in _features()]
        return f"this processor lacks {', '.join(missing)}" if missing else ""


def cannot_run(processors: Iterable[Processor]) -> UnsupportedError:
    obstacles = (f"{processor.name}: {processor.obstacle()}" for processor in processors)
    return UnsupportedError(f"this machine cannot run code for {'; nor for '.join(obstacles)}")


@cache
def _features() -> frozenset[str]:
    return x86_features() if HOST_ARCHITECTURE == X86_64 else frozenset()
