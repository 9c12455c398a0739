"""When native resources are freed. At exit, daemon threads, `atexit` hooks and a pool's workers
may still use them, so what is alive then is left to the system."""

import ctypes
import weakref
from collections.abc import Callable


def when_dropped(owner: object, action: Callable[..., object], *held: object) -> None:
    """Calls `action(*held)` on whichever thread drops the owner, and never just because Python
    exits."""
    weakref.finalize(owner, action, *held).atexit = False


def keep_forever(owner: object) -> None:
    """Python clears modules as it exits, which frees what only their globals hold."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
