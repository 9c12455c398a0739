"""The operands of a product, and how tiles of them get into shared memory.

Either operand is seen as lines by depth: a line is a row of the left one or a column of the right.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.ir import SSAValue

from ap_dialects.expr import Expr, Int, ceil_div, maximum, minimum
from ap_dialects.expr.indexing import at, coordinates, exprs, replaced
from ap_dialects.tensors import MAX_RANK, DType, shape_of
from ap_passes.gpu.kernel import Kernel, Write
from ap_passes.gpu.threads import VECTOR_BYTES, both, select
from ap_passes.kernel.body import Body
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder, Condition
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.values import Value

_BANK_VECTORS = 8
"""Vectors that shared memory serves at once, if they differ modulo this."""
_SMALLEST_COPY = 4
_MOST_IN_FLIGHT = 8
"""Vectors of a tile whose addresses and data a thread has registers for."""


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
        """The width of vectors in the tile's direction, and whether each is plainly in memory."""

    @abstractmethod
    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        """Where such a vector is, and whether it is not padding."""

    def compute(
        self, lanes: Lanes, line: Expr, depth: Expr, is_deep: bool
    ) -> tuple[Value, Condition]:
        """Any other vector, and whether it is not padding."""
        raise NotImplementedError

    def fetch(self, k: Kernel, tile: Tile, first_line: Int, first_depth: Int) -> Write:
        """Start to fill a tile, with zeros past the depth. What cannot be copied goes through
        registers, and is stored by the function that is returned."""
        width, is_plain = self.access(k, tile)
        turns = -(-tile.lines * tile.depth // (width * k.threads))
        start = partial(self._start, k, tile, (first_line, first_depth), width, is_plain)
        if turns <= _MOST_IN_FLIGHT:
            return partial(k.write_where, start(exprs(range(turns))))
        for group in k.loop(ceil_div(turns, _MOST_IN_FLIGHT)):
            k.write_where(start([group * _MOST_IN_FLIGHT + i for i in range(_MOST_IN_FLIGHT)]))
        return lambda: None

    def _start(
        self,
        k: Kernel,
        tile: Tile,
        corner: tuple[Int, Int],
        width: int,
        is_plain: bool,
        turns: Sequence[Expr],
    ) -> list[tuple[Condition, Write]]:
        count, per_row = tile.lines * tile.depth // width, tile.pitch // width
        writes: list[tuple[Condition, Write]] = []
        for number in (k.thread + turn * k.threads for turn in turns):
            is_due = k.at_most((number + 1, count))
            place = number // per_row, number % per_row * width
            line, depth = map(k.ranges.simplify, place if tile.is_deep else place[::-1])
            target, line, depth = tile.at(line, depth), line + corner[0], depth + corner[1]
            in_depth = k.at_most((depth + 1, self.depth))
            if is_plain:
                source, is_real = self.address(k, line, depth)
                wanted = both(both(k.at_most((line + 1, self.lines)), in_depth), is_real)
                if source.dtype == target.dtype and width * source.dtype.itemsize >= _SMALLEST_COPY:
                    k.branch(is_due, partial(k.copy, target, source, width, wanted))
                    continue
                value = k.load_where(wanted, source, width)
            else:  # at the nearest place, since a branch would wait for its loads
                line = k.clamped(line, self.lines, 1 if tile.is_deep else width)
                depth = k.clamped(depth, self.depth, width if tile.is_deep else 1)
                value, is_real = self.compute(k.lanes(width), line, depth, tile.is_deep)
                value = select(both(in_depth, is_real), value, 0).cast(target.dtype).spread(width)
            writes.append((is_due, partial(k.store, target, value)))
        return writes


@dataclass(frozen=True)
class Stored(Operand):
    """A dense matrix in memory."""

    memory: Memory

    def access(self, k: Kernel, tile: Tile) -> tuple[int, bool]:
        width = k.width_for(self.depth if self.is_deep else self.lines, tile.vector)
        return k.alignment(self.memory.base, width), True

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        offset = line * self.depth + depth if self.is_deep else depth * self.lines + line
        return self.memory + offset, True


@dataclass(frozen=True)
class Fused(Operand):
    """An anchor's operand, through the ops in front of it."""

    body: Body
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
        axis, run = self.axes[tile.is_deep], self.runs[tile.is_deep]
        load = self.body.plain_load(self.value)
        if axis is None or (load and not contiguous(self.body, [self.value], axis)):
            return 1, load is not None
        if load is None:
            return k.width_for(run, min(k.site.widest([self.value], axis), tile.vector)), False
        lanes, own = k.lanes(k.width_for(run, tile.vector)), coordinates(len(load.shape))
        index = replaced(own, axis, own[axis] * lanes.width + lanes.index)
        offset = k.ranges.simplify(at(self.body.expression(load), index))
        is_whole = offset.stride(lanes.name) == 1
        return k.alignment(lanes.at(offset, 0), lanes.width) if is_whole else 1, True

    def _is_real(self, k: Builder, index: Sequence[Expr]) -> Condition:
        shape = shape_of(self.value)
        return k.inside([index[a] for a in self.padded], [shape[a] for a in self.padded])

    def address(self, k: Kernel, line: Expr, depth: Expr) -> tuple[Memory, Condition]:
        index, load = self.index(line, depth), self.body.plain_load(self.value)
        assert load is not None
        return self.body.at(k.lanes(), index).address(load), self._is_real(k, index)

    def compute(
        self, lanes: Lanes, line: Expr, depth: Expr, is_deep: bool
    ) -> tuple[Value, Condition]:
        k, index, shape = lanes.k, list(self.index(line, depth)), shape_of(self.value)
        is_real = self._is_real(k, index)
        for axis in self.padded:
            last = shape[axis] - 1
            index[axis] = k.let(maximum(minimum(index[axis], last), 0), 0, last)
        if (axis := self.axes[is_deep]) is not None:
            index[axis] += lanes.index
        return self.body.at(lanes, index).read(self.value), is_real


def contiguous(body: Body, roots: Sequence[SSAValue], axis: int | None) -> int:
    """How many of the accesses behind some values start with a step of 1 along an axis."""
    if axis is None:
        return 0
    origin = exprs([0] * MAX_RANK)
    step = replaced(origin, axis, 1)
    return sum(at(access, step) - at(access, origin) == 1 for access in body.accesses(roots))
