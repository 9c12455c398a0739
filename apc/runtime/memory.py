"""Aligned memory, and outputs that reuse it."""

import ctypes
import math
import mmap
import sys
from collections import deque
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 64
_LARGE = 1 << 20
"""From this size an output has pages of its own. `malloc` would keep tens of megabytes of freed
ones, as shapes vary."""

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


def new_pages(size: int) -> mmap.mmap:
    """Memory that goes back to the system when it is dropped."""
    try:
        if sys.platform == "win32":
            return mmap.mmap(-1, size)
        pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None
    with suppress(AttributeError, OSError):  # not every system has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


class _Pages:
    def __init__(self, size: int) -> None:
        self._mapping = new_pages(size)
        self.block, self.used = (np.frombuffer(self._mapping, np.uint8), 0, 0), size

    def trim(self) -> None:
        """Give back most of what the output in them does not use, since it may be kept for long."""
        start = 2 * self.used // mmap.PAGESIZE * mmap.PAGESIZE
        if start < len(self._mapping):
            self._mapping.madvise(mmap.MADV_DONTNEED, start)


class Recycler:
    """Makes the arrays for one output. Fresh pages cost more than most kernels, so an array's
    memory is used again once the caller has dropped it and every view of it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._blocks: deque[tuple[Array, int, int]] = deque(maxlen=2)
        """The memory, and the offset and address of its aligned part. A loop that holds one
        result while it asks for the next needs two."""
        self._large: list[_Pages] = []

    def empty(self, shape: tuple[int, ...]) -> tuple[Array, int]:
        """An array and its address."""
        size = math.prod(shape) * self.dtype.itemsize + ALIGNMENT
        if size >= _LARGE:
            memory = self._pages(size).block[0]
            return np.ndarray(shape, self.dtype, memory, ALIGNMENT), address(memory) + ALIGNMENT
        for block in self._blocks:
            if size <= len(block[0]) <= 2 * size and _references(block) == _UNSHARED:
                break
        else:
            memory = np.empty(size, np.uint8)
            start = -address(memory) % ALIGNMENT
            self._blocks.append(block := (memory, start, address(memory) + start))
        return np.ndarray(shape, self.dtype, block[0], block[1]), block[2]

    def _pages(self, size: int) -> _Pages:
        """Free pages serve any smaller output, so that varying shapes meet no page faults."""
        held = [pages for pages in self._large if _references(pages.block) != _UNSHARED]
        fitting = [p for p in self._large if p not in held and size <= len(p.block[0])]
        for pages in held:
            pages.trim()
        self._large = held[-1:]  # any that are too small go before more are taken
        chosen = fitting[0] if fitting else _Pages(size)
        chosen.used = size
        self._large = [*(held or fitting[1:])[-1:], chosen]
        return chosen
