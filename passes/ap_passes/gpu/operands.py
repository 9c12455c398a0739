"""The operands of a GEMM, and how tiles of them get into shared memory.

Either operand is seen as lines by depth: a line is a row of the left one or a column of the right.
An operand or a tile is K-major if neighbours in depth are neighbours in memory.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from xdsl.ir import SSAValue

from ap_dialects.expr import Expr, Int, ceil_div, maximum, minimum
from ap_dialects.expr.indexing import at, coordinates, exprs, replaced
from ap_dialects.target import CUDA
from ap_dialects.tensors import MAX_RANK, DType, shape_of
from ap_passes.gpu.kernel import Kernel, Write
from ap_passes.gpu.threads import VECTOR_BYTES, WORD_BYTES, both, full_vector, select
from ap_passes.kernel.body import Body
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder, Condition
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

_BANK_VECTORS = CUDA.bank_row_bytes // VECTOR_BYTES
"""Vectors that shared memory serves at once, if they differ modulo this."""
_MOST_IN_FLIGHT = 8
"""Vectors of a tile whose addresses and data a thread has registers for."""


@dataclass(frozen=True)
class Tile:
    """Part of an operand in shared memory."""

    memory: Memory
    lines: int
    depth: int
    is_k_major: bool

    @staticmethod
    def allocate(
        k: Kernel, lines: int, depth: int, is_k_major: bool, dtype: DType, stages: int = 1
    ) -> "Tile":
        return Tile(k.shared(stages * lines * depth, dtype), lines, depth, is_k_major)

    def stage(self, number: Int) -> "Tile":
        """One of the `stages` copies that were allocated."""
        return replace(self, memory=self.memory + number * self.lines * self.depth)

    @property
    def pitch(self) -> int:
        return self.depth if self.is_k_major else self.lines

    @property
    def vector(self) -> int:
        return full_vector(self.memory.dtype)

    def at(self, line: Int, depth: Int) -> Memory:
        """The layout is swizzled: each row in memory has its vectors shifted cyclically within
        groups, so that those of eight neighbouring rows lie in different banks with no padding."""
        outer, inner = exprs((line, depth) if self.is_k_major else (depth, line))
        group = math.gcd(self.pitch // self.vector, _BANK_VECTORS)
        shift = outer // (_BANK_VECTORS // group)
        if not self.is_k_major and self.memory.dtype.itemsize == WORD_BYTES:
            shift *= 2  # a tf32 fragment reads two vectors from each of four rows
        number = inner // self.vector
        swizzled = number // group * group + (number + shift) % group
        return self.memory + outer * self.pitch + swizzled * self.vector + inner % self.vector


class Access(NamedTuple):
    """How an operand is read along a tile's contiguous direction."""

    width: int
    is_in_memory: bool
    """Whether each vector has an address. If not, it is computed."""


@dataclass(frozen=True)
class Operand(ABC):
    lines: Expr
    depth: Expr
    is_k_major: bool

    @abstractmethod
    def access(self, k: Kernel, tile: Tile) -> Access: ...

    @abstractmethod
    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        """Where a vector is, if it is in memory, and whether it is data rather than padding."""

    def compute(
        self, lanes: Lanes, line: Expr, depth: Expr, along_depth: bool
    ) -> tuple[Value, Condition]:
        """A vector that is not in memory, and whether it is data rather than padding."""
        raise NotImplementedError

    def fetch(self, k: Kernel, tile: Tile, first_line: Int, first_depth: Int) -> Write:
        """Start to fill a tile, with zeros past the depth. What cannot be copied goes through
        registers, and is stored by the function that is returned."""
        fetch = _Fetch(k, self, tile, first_line, first_depth, self.access(k, tile))
        turns = math.ceil(fetch.vectors / k.threads)
        if turns <= _MOST_IN_FLIGHT:
            return partial(k.write_where, fetch.start(exprs(range(turns))))
        for group in k.loop(ceil_div(turns, _MOST_IN_FLIGHT)):
            first = group * _MOST_IN_FLIGHT
            k.write_where(fetch.start([first + i for i in range(_MOST_IN_FLIGHT)]))
        return lambda: None


@dataclass(frozen=True)
class _Fetch:
    """The filling of one tile. In each turn, neighbouring threads take neighbouring vectors."""

    k: Kernel
    operand: Operand
    tile: Tile
    first_line: Int
    first_depth: Int
    access: Access

    @property
    def vectors(self) -> int:
        return self.tile.lines * self.tile.depth // self.access.width

    def start(self, turns: Sequence[Expr]) -> list[tuple[Condition, Write]]:
        """Issues the copies and loads of some turns, and returns the stores that are left."""
        k = self.k
        width = self.access.width
        writes: list[tuple[Condition, Write]] = []
        for turn in turns:
            number = k.thread + turn * k.threads
            exists = k.below(number, self.vectors)
            line, depth = self._place_in_tile(number)
            target = self.tile.at(line, depth)
            line += self.first_line
            depth += self.first_depth
            in_depth = k.below(depth, self.operand.depth)
            if self.access.is_in_memory:
                source, is_data = self.operand.address(k, line, depth)
                wanted = both(both(k.below(line, self.operand.lines), in_depth), is_data)
                if source.dtype == target.dtype and width * source.dtype.itemsize >= WORD_BYTES:
                    k.branch(exists, partial(k.copy, target, source, width, wanted))
                    continue
                value = k.load_where(wanted, source, width)
            else:
                value, is_data = self._compute_nearest(line, depth)
                value = select(both(in_depth, is_data), value, 0).cast(target.dtype).spread(width)
            writes.append((exists, partial(k.store, target, value)))
        return writes

    def _place_in_tile(self, number: Expr) -> tuple[Expr, Expr]:
        """The line and the depth at which a vector starts."""
        per_row = self.tile.pitch // self.access.width
        outer = self.k.ranges.simplify(number // per_row)
        inner = self.k.ranges.simplify(number % per_row * self.access.width)
        return (outer, inner) if self.tile.is_k_major else (inner, outer)

    def _compute_nearest(self, line: Expr, depth: Expr) -> tuple[Value, Condition]:
        """The place is clamped into the operand, since a branch would wait for its loads."""
        k = self.k
        width = self.access.width
        along_depth = self.tile.is_k_major
        line = k.clamped(line, self.operand.lines, 1 if along_depth else width)
        depth = k.clamped(depth, self.operand.depth, width if along_depth else 1)
        return self.operand.compute(k.lanes(width), line, depth, along_depth)


@dataclass(frozen=True)
class Stored(Operand):
    """A dense matrix in memory."""

    memory: Memory

    def access(self, k: Kernel, tile: Tile) -> Access:
        width = k.width_for(self.depth if self.is_k_major else self.lines, tile.vector)
        return Access(k.alignment(self.memory.base, width), is_in_memory=True)

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        offset = line * self.depth + depth if self.is_k_major else depth * self.lines + line
        return self.memory + offset, True


class VectorAxis(NamedTuple):
    """The axis of a tensor along which a vector of lines, or one of depths, can lie."""

    axis: int
    period: Expr
    """No vector may straddle a multiple of this."""


@dataclass(frozen=True)
class Fused(Operand):
    """An anchor's operand, through the ops in front of it."""

    body: Body
    value: SSAValue
    index: Callable[[Expr, Expr], Sequence[Expr]]
    """The coordinates for a line and a depth."""
    line_axis: VectorAxis | None = None
    depth_axis: VectorAxis | None = None
    padded: Sequence[int] = ()
    """Axes whose coordinate may be outside the tensor, where the operand is 0."""

    def access(self, k: Kernel, tile: Tile) -> Access:
        along = self.depth_axis if tile.is_k_major else self.line_axis
        load = self.body.plain_load(self.value)
        if along is None:
            return Access(1, is_in_memory=load is not None)
        axis, period = along
        if load is None:
            most = min(k.site.vector_width([self.value], axis), tile.vector)
            return Access(k.width_for(period, most), is_in_memory=False)
        if not contiguous_accesses(self.body, [self.value], axis):
            return Access(1, is_in_memory=True)

        lanes = k.lanes(k.width_for(period, tile.vector))
        index = coordinates(len(load.shape))
        index = replaced(index, axis, index[axis] * lanes.width + lanes.index)
        offset = k.ranges.simplify(at(self.body.expression(load), index))
        if offset.stride(lanes.name) != 1:
            return Access(1, is_in_memory=True)
        return Access(k.alignment(lanes.at(offset, 0), lanes.width), is_in_memory=True)

    def _is_data(self, k: Builder, index: Sequence[Expr]) -> Condition:
        shape = shape_of(self.value)
        return k.inside([index[a] for a in self.padded], [shape[a] for a in self.padded])

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        index = self.index(line, depth)
        load = self.body.plain_load(self.value)
        assert load is not None
        return self.body.at(k.lanes(), index).address(load), self._is_data(k, index)

    def compute(
        self, lanes: Lanes, line: Expr, depth: Expr, along_depth: bool
    ) -> tuple[Value, Condition]:
        k = lanes.k
        index = list(self.index(line, depth))
        is_data = self._is_data(k, index)
        for axis in self.padded:
            last = shape_of(self.value)[axis] - 1
            index[axis] = k.let(maximum(minimum(index[axis], last), 0), 0, last)
        along = self.depth_axis if along_depth else self.line_axis
        if along is not None:
            index[along.axis] += lanes.index
        return self.body.at(lanes, index).read(self.value), is_data


def contiguous_accesses(body: Body, roots: Sequence[SSAValue], axis: int | None) -> int:
    """How many of the accesses behind some values start with a step of 1 along an axis."""
    if axis is None:
        return 0
    origin = exprs([0] * MAX_RANK)
    step = replaced(origin, axis, 1)
    return sum(at(access, step) - at(access, origin) == 1 for access in body.accesses(roots))
