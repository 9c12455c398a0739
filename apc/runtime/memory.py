"""Aligned memory, and outputs that reuse it."""

import ctypes
import math
import sys
from collections import deque
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 64

_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def address(array: Array) -> int:
    """`array.ctypes.data`, ten times as fast. The pointer is the first field in NumPy's ABI."""
    return _word_at(id(array) + _DATA_FIELD).value


def aligned(size: int) -> Array:
    spare = np.empty(size + ALIGNMENT, np.uint8)
    start = -address(spare) % ALIGNMENT
    return spare[start : start + size]


def as_aligned(data: Array) -> Array:
    """The same bytes, copied only if they have to be."""
    if address(data) % ALIGNMENT == 0:
        return data
    copy = aligned(data.size)
    copy[:] = data
    return copy


def _references(block: "tuple[Array, int, int]") -> int:
    return sys.getrefcount(block[0])


_UNSHARED = _references((np.empty(0), 0, 0))


class Recycler:
    """Makes the arrays for one output. Fresh pages cost more than most kernels, so an array's
    memory is used again once the caller has dropped it and every view of it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._blocks: deque[tuple[Array, int, int]] = deque(maxlen=2)
        """The memory, and the offset and address of its aligned part. A loop that holds one
        result while it asks for the next needs two."""

    def empty(self, shape: tuple[int, ...]) -> tuple[Array, int]:
        """An array and its address."""
        size = math.prod(shape) * self.dtype.itemsize + ALIGNMENT
        for block in self._blocks:
            if size <= len(block[0]) <= 2 * size and _references(block) == _UNSHARED:
                break
        else:
            memory = np.empty(size, np.uint8)
            start = -address(memory) % ALIGNMENT
            self._blocks.append(block := (memory, start, address(memory) + start))
        return np.ndarray(shape, self.dtype, block[0], block[1]), block[2]
