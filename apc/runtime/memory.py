"""Aligned memory, and outputs that reuse it."""

import ctypes
import math
import weakref
from collections import deque
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 64
RECYCLED_BYTES = 128 * 1024
"""From this size on, malloc may hand out fresh pages, which cost more than most kernels."""

_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def address(array: Array) -> int:
    """`array.ctypes.data`, ten times as fast. The pointer is the first field in NumPy's ABI."""
    return _word_at(id(array) + _DATA_FIELD).value


def aligned(size: int) -> Array:
    spare = np.empty(size + ALIGNMENT, np.uint8)
    start = -address(spare) % ALIGNMENT
    return spare[start : start + size]


class Recycler:
    """Makes the arrays for one output. A large one's memory is used again once the caller has
    dropped it and every view of it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._free: deque[memoryview] = deque(maxlen=2)
        self._lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}

    def empty(self, shape: tuple[int, ...]) -> Array:
        count = math.prod(shape)
        if (size := count * self._dtype.itemsize) < RECYCLED_BYTES:
            return np.empty(shape, self._dtype)
        try:
            block = self._free.pop()
        except IndexError:
            block = None
        if block is None or not size <= len(block) <= 4 * size:
            block = aligned(size).data
        # Views of `owner` keep it alive, since its own base is not an array.
        owner = np.frombuffer(block, self._dtype, count)
        reference = weakref.ref(owner, self._take_back)
        self._lent[id(reference)] = reference, block
        return owner.reshape(shape)

    def _take_back(self, reference: "weakref.ref[Array]") -> None:
        self._free.append(self._lent.pop(id(reference))[1])
