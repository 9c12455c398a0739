"""Aligned memory, and outputs that reuse it."""

import ctypes
import math
import mmap
import sys
from collections import deque
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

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


class _Block:
    """Memory for an output, which starts at its first aligned byte."""

    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.aligned_offset = -address(memory) % ALIGNMENT
        self.aligned_address = address(memory) + self.aligned_offset


def _references(block: _Block) -> int:
    return sys.getrefcount(block.memory)


_UNSHARED = _references(_Block(np.empty(0)))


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
        self.block = _Block(np.frombuffer(self._mapping, np.uint8))
        self.size = size
        self.used = size

    def trim(self) -> None:
        """Give back most of what the output in them does not use, since it may be kept for long.
        Windows has no `madvise`."""
        start = 2 * self.used // mmap.PAGESIZE * mmap.PAGESIZE
        if start < self.size and sys.platform != "win32":
            self._mapping.madvise(mmap.MADV_DONTNEED, start)


class Recycler:
    """Makes the arrays for one output. Fresh pages cost more than most kernels, so an array's
    memory is used again once the caller has dropped it and every view of it."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        self._small: deque[_Block] = deque(maxlen=2)
        """A loop that holds one result while it asks for the next needs two."""
        self._large: list[_Pages] = []

    def empty(self, shape: tuple[int, ...]) -> tuple[Array, int]:
        """An array and its address."""
        size = math.prod(shape) * self.dtype.itemsize + ALIGNMENT
        if size >= _LARGE:
            block = self._pages(size).block
        else:
            for block in self._small:
                if size <= len(block.memory) <= 2 * size and _references(block) == _UNSHARED:
                    break
            else:
                block = _Block(np.empty(size, np.uint8))
                self._small.append(block)
        array = np.ndarray(shape, self.dtype, block.memory, block.aligned_offset)
        return array, block.aligned_address

    def _pages(self, size: int) -> _Pages:
        """Free pages serve any smaller output, so that varying shapes meet no page faults."""
        held = [pages for pages in self._large if _references(pages.block) != _UNSHARED]
        fitting = [pages for pages in self._large if pages not in held and size <= pages.size]
        for pages in held:
            pages.trim()
        self._large = held[-1:]  # any that are too small go before more are taken
        chosen = fitting[0] if fitting else _Pages(size)
        chosen.used = size
        others = held or fitting[1:]
        self._large = [*others[-1:], chosen]
        return chosen
