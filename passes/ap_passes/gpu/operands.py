"""The operands of a product, and how tiles of them get into shared memory.

Either operand is seen as lines by depth: a line is a row of the left one or a column of the right.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.ir import SSAValue

from ap_dialects.expr import Expr, Int, maximum, minimum
from ap_dialects.indexing import at, coordinates, exprs, replaced
from ap_dialects.tensors import MAX_RANK, DType, dtype_of, shape_of
from ap_passes.gpu.kernel import Kernel, Write
from ap_passes.gpu.threads import VECTOR_BYTES, both, select
from ap_passes.kernel.body import Body
from ap_passes.kernel.builder import Condition, Memory
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

_BANK_VECTORS = 8
"""Vectors that shared memory serves at once, if they differ modulo this."""
_SMALLEST_COPY = 4


@dataclass(frozen=True)
class Tile:
    """Part of an operand in shared memory."""

    memory: Memory
    lines: int
    depth: int
    is_deep: bool
    """Whether neighbours in depth are neighbours in memory."""

    @staticmethod
    def make(
        k: Kernel, lines: int, depth: int, is_deep: bool, dtype: DType, stages: int = 1
    ) -> "Tile":
        return Tile(k.shared(stages * lines * depth, dtype), lines, depth, is_deep)

    def stage(self, number: Int) -> "Tile":
        return replace(self, memory=self.memory + number * self.lines * self.depth)

    @property
    def pitch(self) -> int:
        return self.depth if self.is_deep else self.lines

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.memory.dtype.itemsize

    def at(self, line: Int, depth: Int) -> Memory:
        """The vectors of each row in memory are rotated, so that those of eight neighbouring rows
        lie in different banks, with no padding."""
        outer, inner = exprs((line, depth) if self.is_deep else (depth, line))
        group, number = math.gcd(self.pitch // self.vector, _BANK_VECTORS), inner // self.vector
        turn = outer // (_BANK_VECTORS // group)
        if not self.is_deep and self.vector == 4:  # tf32 fragments read two vectors of four rows
            turn *= 2
        number = number // group * group + (number + turn) % group
        return self.memory + outer * self.pitch + number * self.vector + inner % self.vector


@dataclass(frozen=True)
class Operand(ABC):
    lines: Expr
    depth: Expr
    is_deep: bool
    """Whether it is best read along the depth."""

    @abstractmethod
    def access(self, k: Kernel, tile: Tile) -> tuple[int, bool]:
        """The width of vectors in the tile's direction, and whether they are only to be copied."""

    @abstractmethod
    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        """Where an element that is only to be copied is, and whether it is not padding."""

    @abstractmethod
    def read(self, k: Kernel, line: Expr, depth: Expr, lanes: Lanes, is_deep: bool) -> Value:
        """The vector that starts at an element."""

    def fetch(self, k: Kernel, tile: Tile, first_line: Int, first_depth: Int) -> Write:
        """Start to fill a tile, with zeros past the depth. What has to be computed goes through
        registers, and is stored by the function that is returned."""
        width, is_plain = self.access(k, tile)
        count, per_row = tile.lines * tile.depth // width, tile.pitch // width
        writes: list[tuple[Condition, Write]] = []
        for start in range(0, count, k.threads):
            number, is_due = k.thread + start, k.at_most((k.thread + start + 1, count))
            place = number // per_row, number % per_row * width
            line, depth = map(k.ranges.simplify, place if tile.is_deep else place[::-1])
            target, line, depth = tile.at(line, depth), line + first_line, depth + first_depth
            if is_plain:
                source, is_real = self.address(k, line, depth)
                wanted = both(k.at_most((line + 1, self.lines), (depth + 1, self.depth)), is_real)
                k.branch(is_due, partial(k.copy, target, source, width, wanted))
                continue
            # Loads that need no branch can all be in flight at once.
            line = k.clamped(line, self.lines, 1 if tile.is_deep else width)
            near = k.clamped(depth, self.depth, width if tile.is_deep else 1)
            value = self.read(k, line, near, k.lanes(width), tile.is_deep).cast(target.dtype)
            value = select(k.at_most((depth + 1, self.depth)), value, 0).spread(width)
            writes.append((is_due, partial(k.store, target, value)))
        return lambda: k.write_where(writes)


@dataclass(frozen=True)
class Stored(Operand):
    """A dense matrix in memory."""

    memory: Memory

    def access(self, k: Kernel, tile: Tile) -> tuple[int, bool]:
        width = k.width_for(self.depth if self.is_deep else self.lines, tile.vector)
        width = k.alignment(self.memory.base, width) if tile.is_deep == self.is_deep else 1
        dtype = self.memory.dtype
        return width, dtype == tile.memory.dtype and width * dtype.itemsize >= _SMALLEST_COPY

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        offset = line * self.depth + depth if self.is_deep else depth * self.lines + line
        return self.memory + offset, True

    def read(self, k: Kernel, line: Expr, depth: Expr, lanes: Lanes, is_deep: bool) -> Value:
        return k.load(self.address(k, line, depth)[0], lanes.width)


@dataclass(frozen=True)
class Fused(Operand):
    """An anchor's operand, through the ops in front of it."""

    value: SSAValue
    index: Callable[[Expr, Expr], Sequence[Expr]]
    """The coordinates for a line and a depth."""
    axes: tuple[int | None, int | None]
    """Those along which a vector of lines and a vector of depths can lie."""
    runs: tuple[Expr, Expr]
    """No such vector may straddle a multiple of these."""
    padded: Sequence[int] = ()
    """Axes whose coordinate may be outside the tensor, where the operand is 0."""

    def access(self, k: Kernel, tile: Tile) -> tuple[int, bool]:
        axis, run, dtype = self.axes[tile.is_deep], self.runs[tile.is_deep], tile.memory.dtype
        load = k.body.plain_load(self.value) if dtype_of(self.value) == dtype else None
        if axis is not None and load is not None and contiguous(k.body, [self.value], axis):
            width = k.width_for(run, tile.vector)
            lanes, own = k.lanes(width), coordinates(len(shape_of(self.value)))
            index = replaced(own, axis, own[axis] * width + lanes.index)
            offset = k.ranges.simplify(at(k.body.expression(load), index))
            if offset.stride(lanes.name) == 1:
                width = k.alignment(lanes.at(offset, 0), width)
                if width * dtype.itemsize >= _SMALLEST_COPY:
                    return width, True
        if load is not None and dtype.itemsize >= _SMALLEST_COPY:
            return 1, True
        if axis is None:
            return 1, False
        return k.width_for(run, min(k.site.widest([self.value], axis), tile.vector)), False

    def _is_real(self, k: Kernel, index: Sequence[Expr]) -> Condition:
        shape = shape_of(self.value)
        return k.inside([index[a] for a in self.padded], [shape[a] for a in self.padded])

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        index, load = self.index(line, depth), k.body.plain_load(self.value)
        assert load is not None
        return k.body.at(k.lanes(), index).address(load), self._is_real(k, index)

    def read(self, k: Kernel, line: Expr, depth: Expr, lanes: Lanes, is_deep: bool) -> Value:
        index, shape = list(self.index(line, depth)), shape_of(self.value)
        is_real = self._is_real(k, index)
        for axis in self.padded:
            index[axis] = k.let(
                maximum(minimum(index[axis], shape[axis] - 1), 0), 0, shape[axis] - 1
            )
        if (axis := self.axes[is_deep]) is not None:
            index[axis] += lanes.index
        return select(is_real, k.body.at(lanes, index).read(self.value), 0)


def contiguous(body: Body, roots: Sequence[SSAValue], axis: int | None) -> int:
    """How many of the accesses behind some values start with a step of 1 along an axis."""
    if axis is None:
        return 0
    origin = exprs([0] * MAX_RANK)
    step = replaced(origin, axis, 1)
    return sum(at(access, step) - at(access, origin) == 1 for access in body.accesses(roots))
