"""The result of compiling, before it is loaded."""

from dataclasses import dataclass

from apc.runtime.memory import Array


@dataclass(frozen=True)
class Artifact:
    interface: str
    """JSON, which `Interface.parse` reads."""
    code: bytes
    """An object file."""
    constants: Array
    """Bytes: every weight, packed as the kernels read it."""
