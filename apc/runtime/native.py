"""A model's code in this process, with the threads and memory that run it."""

import ctypes
import os
import threading
from collections.abc import Sequence

from apc.runtime import pool_layout as layout
from apc.runtime.image import Image, LoadedImage
from apc.runtime.interface import TensorSpec
from apc.runtime.lifetimes import keep_forever, when_dropped
from apc.runtime.memory import Array, Recycler, address, aligned
from apc.runtime.signals import SignalWatch

MAIN = "apc_main"
EXPORTS = (MAIN, layout.START, layout.STOP, layout.NOW)
"""What the image of a model for a CPU exports."""


class Library:
    """A model's functions."""

    def __init__(self, image: Image) -> None:
        self.image = LoadedImage(image)
        self.main = self.image.function(MAIN, ctypes.c_int64, ctypes.c_char_p)
        self.start = self.image.function(layout.START, None, ctypes.c_void_p, ctypes.c_int64)
        self.stop = self.image.function(layout.STOP, None, ctypes.c_void_p)
        self.now = self.image.function(layout.NOW, ctypes.c_int64)


class Workspace:
    """A thread pool, an arena that only grows, and outputs' memory, for one run at a time."""

    def __init__(self, library: Library, threads: int, outputs: Sequence[TensorSpec]) -> None:
        self.recyclers = [Recycler(spec.dtype) for spec in outputs]
        self.words = aligned((layout.SHARES + threads * layout.SHARE_WORDS) * 8).view("int64")
        self.words[:] = 0
        self.pool, self.process = address(self.words), os.getpid()
        self._watch = SignalWatch()
        self.words[layout.POLL] = self._watch.address
        self.words[layout.POLLER] = threading.main_thread().ident  # only it handles signals
        self.reserve(0)
        _in_use[self.pool] = library, self.words
        when_dropped(self, _stop, self.pool, self.process)
        library.start(self.pool, threads)

    def recover(self) -> BaseException | None:
        """Call it after a failed run. Gives what a signal handler raised to end it, if one did."""
        self.words[layout.CANCELLED] = 0
        return self._watch.raised.pop() if self._watch.raised else None

    def collect(self, output: int, cell: int, shape: tuple[int, ...]) -> Array:
        """A copy of an output that a run has left in a cell."""
        array, start = self.recyclers[output].empty(shape)
        ctypes.memmove(start, int(self.words[layout.BUFFERS + 2 * cell]), array.nbytes)
        return array

    def read(self, array: Array, offset: int) -> None:
        """Fill an array from the arena."""
        ctypes.memmove(address(array), self.arena + offset, array.nbytes)

    def reserve(self, size: int) -> None:
        self.capacity, self._arena = 0, None  # freed first, so that both are never held
        self._arena = aligned(size)
        self.arena, self.capacity = address(self._arena), size


_in_use: dict[int, tuple[Library, Array]] = {}
"""Each pool's code and memory. They are freed only after its threads have ended, even if Ctrl-C
comes in between, or Python exits."""
keep_forever(_in_use)


def _stop(pool: int, process: int) -> None:
    if process == os.getpid():  # a forked child has none of the threads
        _in_use[pool][0].stop(pool)
    del _in_use[pool]
