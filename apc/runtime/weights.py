"""A model's weights, as extents of one block of memory."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from apc.runtime.memory import ALIGNMENT, Array, address, new_pages
from apc.runtime.processor import usable_cores

_SAMPLES = 61
"""How many elements of a weight are compared before all of them are. A prime spreads them over
the columns too."""
_THREADED_BYTES = 16 << 20


class Extent(NamedTuple):
    offset: int
    size: int


class Weights(NamedTuple):
    block: Array
    """Bytes. The variants that were read from one file share them."""
    extents: tuple[Extent, ...]
    """One for each weight. They are aligned, and equal weights have the same one."""

    @staticmethod
    def pack(arrays: Sequence[Array]) -> "Weights":
        """Copies each distinct array once, in row-major order. It may be a strided view."""
        extents, distinct = lay_out(arrays)
        size = _block_size(extents)
        block = np.frombuffer(new_pages(max(size, 1)), np.uint8, size)

        def copy(extent: Extent) -> None:
            array = distinct[extent]
            np.ndarray(array.shape, array.dtype, block, extent.offset)[...] = array

        if size < _THREADED_BYTES or len(distinct) == 1:
            for extent in distinct:
                copy(extent)
        else:
            from concurrent.futures import ThreadPoolExecutor  # loading a model does without it

            with ThreadPoolExecutor(usable_cores()) as threads:
                list(threads.map(copy, distinct))
        return Weights(block, extents)

    @property
    def size(self) -> int:
        """In bytes, without other variants' weights."""
        return sum(_padded(extent.size) for extent in set(self.extents))

    def arrays(self) -> list[Array]:
        """Each weight's bytes, in place."""
        return [self.block[offset : offset + size] for offset, size in self.extents]

    def addresses(self) -> Array:
        """The table through which native code finds each weight."""
        start = address(self.block)
        return np.array([start + extent.offset for extent in self.extents], np.uint64)

    def compact(self) -> "Weights":
        """In a block that holds nothing else, such as another variant's weights."""
        return self if self.size == self.block.size else Weights.pack(self.arrays())


def lay_out(arrays: Iterable[Array]) -> tuple[tuple[Extent, ...], dict[Extent, Array]]:
    """An extent for each array, and what each distinct extent holds, in order of offset."""
    extents: list[Extent] = []
    distinct: dict[Extent, Array] = {}
    by_sample: defaultdict[tuple[int, bytes], list[Extent]] = defaultdict(list)
    end = 0
    for array in arrays:
        similar = by_sample[array.nbytes, _sample(array)]
        extent = next((known for known in similar if _same_bytes(distinct[known], array)), None)
        if extent is None:
            extent = Extent(end, array.nbytes)
            end += _padded(array.nbytes)
            similar.append(extent)
            distinct[extent] = array
        extents.append(extent)
    return tuple(extents), distinct


def _block_size(extents: Iterable[Extent]) -> int:
    return max((offset + _padded(size) for offset, size in extents), default=0)


def _padded(size: int) -> int:
    return size + -size % ALIGNMENT


def _sample(array: Array) -> bytes:
    return array.flat[np.arange(_SAMPLES) * array.size // _SAMPLES].tobytes() if array.size else b""


def _same_bytes(a: Array, b: Array) -> bool:
    """Bits are compared, since as numbers 0.0 equals -0.0 and a NaN equals nothing."""
    if address(a) == address(b) and (a.shape, a.strides) == (b.shape, b.strides):
        return True
    return np.array_equal(a.ravel().view(np.uint8), b.ravel().view(np.uint8))
