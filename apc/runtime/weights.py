"""A model's weights, as extents of one block of memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

import numpy as np

from apc.runtime.cores import usable_cpus
from apc.runtime.memory import ALIGNMENT, Array, address, new_pages

_SAMPLES = 61
"""How many elements of a weight are compared before all of them are. A prime spreads them over
the columns too."""
_THREADED_BYTES = 16 << 20
_MAX_THREADS = 8
"""Memory limits the copying before cores do."""


class Extent(NamedTuple):
    offset: int
    size: int


class Source(Protocol):
    nbytes: int

    @property
    def array(self) -> Array: ...


class Weights(NamedTuple):
    block: Array
    """Bytes. The variants that were read from one file share them."""
    extents: tuple[Extent, ...]
    """One for each weight. They are aligned, and equal weights may have the same one."""

    @staticmethod
    def pack(arrays: Sequence[Array]) -> "Weights":
        """Copies each distinct array once, in row-major order. It may be a strided view."""
        extents, distinct = lay_out(arrays)
        return Weights(_filled(list(distinct), distinct.__getitem__), extents)

    @staticmethod
    def compute(sources: Sequence[Source]) -> "Weights":
        """Each array lasts only until it is copied, so equal ones are not found."""
        offsets = accumulate((_padded(source.nbytes) for source in sources), initial=0)
        extents = tuple(map(Extent, offsets, (source.nbytes for source in sources)))
        by_extent = dict(zip(extents, sources, strict=True))
        return Weights(_filled(extents, lambda extent: by_extent[extent].array), extents)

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
        """In a block that holds each once, and nothing else, such as another variant's weights."""
        arrays = self.arrays()
        extents, _ = lay_out(arrays)
        is_compact = extents == self.extents and _block_size(extents) == self.block.size
        return self if is_compact else Weights.pack(arrays)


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


def _filled(extents: Sequence[Extent], array_at: Callable[[Extent], Array]) -> Array:
    size = _block_size(extents)
    block = np.frombuffer(new_pages(max(size, 1)), np.uint8, size)

    def copy(extent: Extent) -> None:
        array = array_at(extent)
        np.ndarray(array.shape, array.dtype, block, extent.offset)[...] = array

    if size < _THREADED_BYTES:
        for extent in extents:
            copy(extent)
    else:
        from concurrent.futures import ThreadPoolExecutor  # loading a model does without it

        with ThreadPoolExecutor(min(usable_cpus(), _MAX_THREADS)) as threads:
            list(threads.map(copy, sorted(extents, key=lambda extent: -extent.size)))
    return block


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
