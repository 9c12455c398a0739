"""apc compiles a Paddle model to native code, and runs it with no Paddle installed."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from apc.runtime.errors import DeviceError, Error, InputError, ModelError, UnsupportedError

if TYPE_CHECKING:
    from apc.artifact import Artifact
    from apc.driver.api import build, compile
    from apc.model import Model, Session, load
    from apc.runtime.interface import TensorSpec

__version__ = "0.3.0"

__all__ = [
    "Artifact",
    "DeviceError",
    "Error",
    "InputError",
    "Model",
    "ModelError",
    "Session",
    "TensorSpec",
    "UnsupportedError",
    "build",
    "compile",
    "load",
]

# Every start of xdsl-opt imports this package, so what needs NumPy and LLVM loads on first use.
_LAZY = {
    "Artifact": "apc.artifact",
    "Model": "apc.model",
    "Session": "apc.model",
    "TensorSpec": "apc.runtime.interface",
    "build": "apc.driver.api",
    "compile": "apc.driver.api",
    "load": "apc.model",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'apc' has no attribute '{name}'")
    return getattr(import_module(_LAZY[name]), name)
