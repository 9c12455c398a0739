"""Python's collector of cycles, set for compiling. Imports no xDSL, whose import it speeds up."""

import gc
from collections.abc import Generator
from contextlib import contextmanager

_THRESHOLDS = (200_000, 1 << 30, 1 << 30)
"""Young objects are scanned rarely, and those that survive are not scanned again."""


@contextmanager
def rare_collections() -> Generator[None]:
    """IR is many small objects that stay alive, and scanning them takes a third of the time."""
    before = gc.get_threshold()
    gc.set_threshold(*_THRESHOLDS)
    try:
        yield
    finally:
        if before != _THRESHOLDS:  # else a compile on another thread has the program's own
            gc.set_threshold(*before)
        if gc.isenabled():
            gc.collect(1)  # the IR holds the weights, and only a collection frees it


@contextmanager
def no_collections() -> Generator[None]:
    """For a process that ends with its compile. Exiting frees the IR much sooner."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def collect_young() -> None:
    """For after a short task. Its garbage is quickest to free while it is still in the cache."""
    gc.collect(0)
