"""How the warps of a block multiply tiles: with fused multiply-adds, or on the tensor cores.

Either way a thread holds its sums as one vector for each of its rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, VectorType, f16, i32, i64
from xdsl.ir import Attribute, SSAValue

from ap_dialects import kernel, nvvm
from ap_dialects.expr import Expr, Int, expr
from ap_dialects.tensors import FLOAT32, INT32, DType, is_half, named_dtype
from ap_passes.gpu.kernel import Kernel
from ap_passes.gpu.operands import Tile
from ap_passes.gpu.threads import VECTOR_BYTES, WARP, joined
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value, value_type

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")


@dataclass(frozen=True)
class Arithmetic:
    operands: DType
    """In shared memory."""
    mma_type: str | None
    """PTX's name for the operands, if the tensor cores take them."""

    @staticmethod
    def of(dtype: DType, precision: str) -> "Arithmetic":
        name = precision if dtype == FLOAT32 else dtype.name
        mma_type = {"tf32": "tf32", "float16": "f16", "bfloat16": "bf16"}.get(name)
        return Arithmetic(FLOAT32 if name == "tf32" else named_dtype(name), mma_type)

    @property
    def sums(self) -> DType:
        return FLOAT32 if self.mma_type else self.operands

    @property
    def step(self) -> int:
        """The least depth that a warp multiplies."""
        return VECTOR_BYTES // self.operands.itemsize * (2 if self.mma_type else 1)


@dataclass(frozen=True)
class Tiling:
    """A block's tile, and how many warps share each of its three sides."""

    rows: int
    columns: int
    depth: int
    down: int
    across: int = 1
    slices: int = 1

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices * WARP


class Warps(ABC):
    rows: list[Expr]
    """The thread's rows of the tile."""
    width: int
    """The thread's columns."""
    run: int
    """So many of those at a time are neighbours."""
    mates: int
    """Neighbouring threads that share the warp's part of a row."""

    def __init__(self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic) -> None:
        self.k, self.tiling, self.arithmetic = k, tiling, arithmetic
        self.lane, warp = k.let(k.thread % WARP, 0, WARP - 1), k.thread // WARP
        self.height, self.breadth = tiling.rows // tiling.down, tiling.columns // tiling.across
        self.top = k.let(warp // tiling.across % tiling.down, 0, tiling.down - 1) * self.height
        self.left = k.let(warp % tiling.across, 0, tiling.across - 1) * self.breadth
        self.slice = k.let(warp // (tiling.across * tiling.down), 0, tiling.slices - 1)
        self.depth = tiling.depth // tiling.slices

    @staticmethod
    def of(k: Kernel, tiling: Tiling, arithmetic: Arithmetic, left: Tile, right: Tile) -> "Warps":
        if arithmetic.mma_type:
            return TensorCores(k, tiling, arithmetic)
        return Cores(k, tiling, arithmetic, left.is_deep, right.is_deep)

    def column(self, lane: Int) -> Expr:
        """The column of the tile that a lane of the sums is in."""
        return self.left + _spread(expr(lane), self.lane % self.mates, self.mates, self.run)

    def zeros(self) -> list[Value]:
        return [self.k.constant(0, self.arithmetic.sums).spread(self.width)] * len(self.rows)

    def store(self, sums: Sequence[Value], at: Callable[[Expr, Expr], Memory]) -> None:
        for row, vector in zip(self.rows, sums, strict=True):
            for lane in range(0, self.width, self.run):
                self.k.store(at(row, self.column(lane)), vector.lanes(range(lane, lane + self.run)))

    @abstractmethod
    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        """The sums plus the product of the warp's slice of the tiles."""


def _spread(number: Expr, thread: Expr, threads: int, run: int) -> Expr:
    """The place of a thread's element, where the threads take turns at `run` elements."""
    return (number // run * threads + thread) * run + number % run


class Cores(Warps):
    """A warp is 4 by 8 threads, and each reads only whole vectors of shared memory."""

    def __init__(self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic, *is_deep: bool) -> None:
        super().__init__(k, tiling, arithmetic)
        self.mates, down = 8, WARP // 8
        count, self.width = self.height // down, self.breadth // self.mates
        self._row_run, self.run = (
            1 if deep else math.gcd(lines, arithmetic.step)
            for deep, lines in zip(is_deep, (count, self.width), strict=True)
        )
        own = self.lane // self.mates
        self.rows = [self.top + _spread(expr(i), own, down, self._row_run) for i in range(count)]

    def _read(self, tile: Tile, lines: Sequence[Expr], run: int, first: Expr) -> list[list[Value]]:
        """For each depth of a step, the lines in pieces."""
        k, step = self.k, self.arithmetic.step
        if not tile.is_deep:
            return [
                [k.load(tile.at(at, first + d), run) for at in lines[::run]] for d in range(step)
            ]
        vectors = [k.load(tile.at(line, first), step) for line in lines]
        return [[vector.lanes([d]) for vector in vectors] for d in range(step)]

    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        columns = [self.column(lane) for lane in range(self.width)]

        def step(number: Expr, sums: list[Value]) -> list[Value]:
            first = self.slice * self.depth + number * self.arithmetic.step
            lefts = self._read(left, self.rows, self._row_run, first)
            for pieces, row in zip(lefts, self._read(right, columns, self.run, first), strict=True):
                factors = [piece.lanes([i]) for piece in pieces for i in range(piece.width)]
                vector = joined(row)
                sums = [a.fma(vector, total) for a, total in zip(factors, sums, strict=True)]
            return sums

        return self.k.fold(self.depth // self.arithmetic.step, sums, step)


_FRAGMENT = 16
"""The lines that one ldmatrix loads, and the rows of an mma. Its columns are half as many."""
_PAIR = VectorType(f16, [2])
_BITCAST: dict[str, Attribute] = {"kind": StringAttr("bitcast")}
_NEAREST: dict[str, Attribute] = {"rnd": nvvm.RoundingAttr("rna")}


@cache
def _four(dtype: DType) -> Attribute:
    return llvm.LLVMStructType.from_type_list([value_type(dtype)] * 4)


@cache
def _position(number: int) -> dict[str, Attribute]:
    return {"position": DenseArrayBase.from_list(i64, [number])}


@cache
def _matrix_load(is_transposed: bool) -> dict[str, Attribute]:
    return {
        "num": IntegerAttr(4, 32),
        "layout": nvvm.LayoutAttr("col" if is_transposed else "row"),
        "shape": nvvm.MatrixShapeAttr((8, 8)),
        "eltType": nvvm.MatrixElementAttr("b16"),
    }


@cache
def _mma(type: str, depth: int) -> dict[str, Attribute]:
    return {
        "shape": nvvm.MmaShapeAttr((_FRAGMENT, 8, depth)),
        "layoutA": nvvm.LayoutAttr("row"),
        "layoutB": nvvm.LayoutAttr("col"),
        "multiplicandAPtxType": nvvm.MmaTypeAttr(type),
        "multiplicandBPtxType": nvvm.MmaTypeAttr(type),
        "operandSegmentSizes": DenseArrayBase.from_list(i32, [4, 2, 4]),
    }


class TensorCores(Warps):
    """A fragment of an operand is four registers, each from a matrix of 8 lines by 16 bytes."""

    def __init__(self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic) -> None:
        super().__init__(k, tiling, arithmetic)
        self.mates, self.run, self.width = 4, 2, self.breadth // 4
        self.rows = [self.top + i + self.lane // 4 for i in range(0, self.height, 8)]

    def _members(self, four: SSAValue, dtype: DType) -> list[Value]:
        k, type = self.k, value_type(dtype)
        members = (k.pure(llvm.ExtractValueOp, [four], type, _position(i)) for i in range(4))
        return [Value(k, member, dtype) for member in members]

    def _register(self, value: Value) -> SSAValue:
        """As the mma takes it."""
        if self.arithmetic.mma_type == "tf32":
            return self.k.pure(nvvm.ToTf32Op, [value.ssa], i32, _NEAREST)
        type = _PAIR if self.arithmetic.mma_type == "f16" else i32
        is_same = value.ssa.type == type
        return value.ssa if is_same else self.k.pure(kernel.ConvertOp, [value.ssa], type, _BITCAST)

    def _fragment(self, tile: Tile, line: Expr, depth: Expr, is_left: bool) -> list[SSAValue]:
        k, lane, is_wide = self.k, self.lane, not is_half(tile.memory.dtype)

        def inside(matrix: Expr, down: Int, along: Int) -> Memory:
            lower, deeper = (matrix % 2, matrix // 2) if is_left else (matrix // 2, matrix % 2)
            return tile.at(line + lower * 8 + down, depth + deeper * tile.vector + along)

        if is_wide and not tile.is_deep:  # ldmatrix transposes only 16-bit elements
            values = [k.load(inside(expr(i), lane // 4, lane % 4)) for i in range(4)]
        else:
            matrix, row = k.let(lane // 8, 0, 3), k.let(lane % 8, 0, 7)
            start = inside(matrix, row, 0) if tile.is_deep else inside(matrix, 0, row)
            op = nvvm.LoadMatrixOp.create(
                operands=[k.pointer(start, nvvm.SHARED)],
                result_types=[_four(INT32)],
                properties=_matrix_load(not tile.is_deep),
            )
            values = self._members(k.place(op)[0], INT32)
            values = [v.convert("bitcast", FLOAT32) if is_wide else v for v in values]
        return list(map(self._register, values))

    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        def fragment(row: int, depth: int) -> list[SSAValue]:
            return self._fragment(left, self.top + row * 8, self.slice * self.depth + depth, True)

        return self._accumulate(sums, fragment, right)

    def multiply_held(
        self, sums: Sequence[Value], left: Sequence[Value], right: Tile
    ) -> list[Value]:
        """With an earlier product's sums on the left, which as halves are already fragments."""
        halves = [row.cast(self.arithmetic.operands) for row in left]

        def fragment(row: int, depth: int) -> list[SSAValue]:
            pairs = [(depth // 4 + i, depth // 4 + i + 1) for i in (0, 2)]
            return [self._register(h.lanes(pair)) for pair in pairs for h in halves[row : row + 2]]

        return self._accumulate(sums, fragment, right)

    def _accumulate(
        self, sums: Sequence[Value], left: Callable[[int, int], list[SSAValue]], right: Tile
    ) -> list[Value]:
        k, mma_type, step = self.k, self.arithmetic.mma_type, self.arithmetic.step
        cells = [[row.lanes([i]) for i in range(self.width)] for row in sums]
        for depth in range(0, self.depth, step):
            lefts = {row: left(row, depth) for row in range(0, len(cells), 2)}
            rights = [
                register
                for line in range(0, self.breadth, _FRAGMENT)
                for register in self._fragment(
                    right, self.left + line, self.slice * self.depth + depth, False
                )
            ]
            for row, a in lefts.items():
                for lane in range(0, self.width, 2):
                    pair, (upper, lower) = slice(lane, lane + 2), cells[row : row + 2]
                    op = nvvm.MmaOp.create(
                        operands=[*a, *rights[pair], *(v.ssa for v in upper[pair] + lower[pair])],
                        result_types=[_four(FLOAT32)],
                        properties=_mma(mma_type, step),
                    )
                    results = self._members(k.place(op)[0], FLOAT32)
                    upper[pair], lower[pair] = results[:2], results[2:]
        return list(map(joined, cells))
