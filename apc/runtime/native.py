"""A model's code in this process, with the threads and memory that run it."""

import ctypes
import os
import struct
import threading
from functools import partial

import numpy as np

from apc.runtime import pool_layout as layout
from apc.runtime.image import Image, LoadedImage
from apc.runtime.interface import Interface
from apc.runtime.lifetimes import keep_forever, when_dropped
from apc.runtime.memory import Array, Recycler, address, aligned
from apc.runtime.plan import PLAN, Plan
from apc.runtime.signals import SignalWatch

RUN = "apc_run"
EXPORTS = (PLAN, RUN, layout.BYTES, layout.START, layout.STOP, layout.NOW)
"""What the image of a model for a CPU exports."""

_POOL, _WEIGHTS, _ARENA, _PLAN, _STATUS, _TENSORS = range(6)
"""The words of the frame."""


class Library:
    """A model's functions."""

    def __init__(self, image: Image) -> None:
        self.image = LoadedImage(image)
        self.run = self.image.function(RUN, ctypes.c_int64, ctypes.c_void_p)
        self.pool_bytes = self.image.function(layout.BYTES, ctypes.c_int64, ctypes.c_int64)
        self.start = self.image.function(layout.START, None, ctypes.c_void_p, ctypes.c_int64)
        self.stop = self.image.function(layout.STOP, None, ctypes.c_void_p)
        self.now = self.image.function(layout.NOW, ctypes.c_int64)


class Workspace:
    """A thread pool, an arena that only grows, and outputs' memory, for one run at a time."""

    def __init__(self, library: Library, interface: Interface, weights: int, threads: int) -> None:
        """`weights` is the address of their table."""
        self.recyclers = [Recycler(spec.dtype) for spec in interface.outputs]
        self.plan = Plan(interface, library.image, threads)
        self.status = np.zeros(interface.status_words, np.int64)
        self.pool_words = aligned(library.pool_bytes(threads)).view(np.int64)
        self.pool_words[:] = 0
        self.process = os.getpid()
        self._watch = SignalWatch()
        self.pool_words[layout.POLL] = self._watch.address
        main_thread = threading.main_thread().ident or 0  # only it handles signals
        self.pool_words[layout.POLLER] = main_thread
        pool = address(self.pool_words)
        self._first_output = _TENSORS + len(interface.inputs)
        self._frame = np.zeros(self._first_output + len(interface.outputs), np.uint64)
        self._frame[_POOL] = pool
        self._frame[_WEIGHTS] = weights
        self._frame[_PLAN] = self.plan.address
        self._frame[_STATUS] = address(self.status)
        self.frame = address(self._frame)
        tensors = self._frame[_TENSORS:]
        self.set_tensors = partial(struct.Struct(f"{tensors.size}Q").pack_into, tensors.data, 0)
        """Takes the addresses of the inputs and the outputs."""
        self.reserve(0)
        _in_use[pool] = library, self.pool_words
        when_dropped(self, _stop, pool, self.process)
        library.start(pool, threads)

    def recover(self) -> BaseException | None:
        """Call it after a failed run. Gives what a signal handler raised to end it, if one did."""
        self.pool_words[layout.CANCELLED] = 0
        return self._watch.raised.pop() if self._watch.raised else None

    def collect(self, output: int) -> Array:
        """A copy of a late output, which the run has left in a growable buffer."""
        array, start = self.recyclers[output].empty(self.plan.output_shape(output))
        ctypes.memmove(start, int(self._frame[self._first_output + output]), array.nbytes)
        return array

    def reserve(self, size: int) -> None:
        self.capacity = 0
        self._arena = None  # freed first, so that both are never held
        self._arena = aligned(size)
        self._frame[_ARENA] = address(self._arena)
        self.capacity = size


_in_use: dict[int, tuple[Library, Array]] = {}
"""Each pool's code and memory. They are freed only after its threads have ended, even if Ctrl-C
comes in between, or Python exits."""
keep_forever(_in_use)


def _stop(pool: int, process: int) -> None:
    if process == os.getpid():  # a forked child has none of the threads
        _in_use[pool][0].stop(pool)
    del _in_use[pool]
