"""How the warps of a block multiply tiles: with fused multiply-adds, or on the tensor cores.

Either way a thread holds its sums as one vector for each of its rows.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from xdsl.dialects import llvm
from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, StringAttr, VectorType, f16, i32, i64
from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects import kernel, nvvm
from ap_dialects.expr import Expr, Int
from ap_dialects.tensors import FLOAT32, INT32, DType, is_half, named_dtype
from ap_passes.gpu.kernel import Kernel
from ap_passes.gpu.operands import Tile
from ap_passes.gpu.threads import WARP, concat_lanes, full_vector
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.values import Value, value_type

PRECISIONS = ("float32", "tf32", "float16", "bfloat16")
_MMA_TYPES = {"tf32": "tf32", "float16": "f16", "bfloat16": "bf16"}


@dataclass(frozen=True)
class Arithmetic:
    """The types that a GEMM computes in."""

    operands: DType
    """As they are in shared memory."""
    mma_type: str | None
    """PTX's name for the operands, if the tensor cores take them."""

    @staticmethod
    def of(dtype: DType, precision: str) -> "Arithmetic":
        name = precision if dtype == FLOAT32 else dtype.name
        operands = FLOAT32 if name == "tf32" else named_dtype(name)
        return Arithmetic(operands, _MMA_TYPES.get(name))

    @property
    def sums(self) -> DType:
        return FLOAT32 if self.mma_type else self.operands

    @property
    def step(self) -> int:
        """The least depth that a warp multiplies."""
        return full_vector(self.operands) * (2 if self.mma_type else 1)


@dataclass(frozen=True)
class Tiling:
    """A block's tile, and how many warps share each of its three sides."""

    rows: int
    columns: int
    depth: int
    row_warps: int = 1
    column_warps: int = 1
    depth_warps: int = 1
    """Each has a slice of the depth, and sums of its own that are added at the end."""

    @property
    def threads(self) -> int:
        return self.row_warps * self.column_warps * self.depth_warps * WARP


class Warps(ABC):
    """A thread's view of the multiplication. Its warp has `height` by `breadth` of the block's
    tile from (`top`, `left`) on, and `depth` of its depth."""

    threads_per_row: ClassVar[int]
    """Neighbouring threads that share the warp's part of a row."""
    rows: list[Expr]
    """The thread's rows of the tile."""
    column_run: int
    """So many of the thread's columns at a time are neighbours."""

    def __init__(self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic) -> None:
        self.k = k
        self.tiling = tiling
        self.arithmetic = arithmetic
        self.height = tiling.rows // tiling.row_warps
        self.breadth = tiling.columns // tiling.column_warps
        self.depth = tiling.depth // tiling.depth_warps

        self.lane = k.let(k.thread % WARP, 0, WARP - 1)
        warp = k.thread // WARP
        down, across = tiling.row_warps, tiling.column_warps
        self.top = k.let(warp // across % down, 0, down - 1) * self.height
        self.left = k.let(warp % across, 0, across - 1) * self.breadth
        self.depth_slice = k.let(warp // (across * down), 0, tiling.depth_warps - 1)
        self.first_depth = self.depth_slice * self.depth

    @staticmethod
    def of(k: Kernel, tiling: Tiling, arithmetic: Arithmetic, left: Tile, right: Tile) -> "Warps":
        if arithmetic.mma_type:
            return TensorCores(k, tiling, arithmetic)
        return FmaCores(k, tiling, arithmetic, left, right)

    @property
    def width(self) -> int:
        """How many columns the thread has, which is the width of its vectors of sums."""
        return self.breadth // self.threads_per_row

    def column(self, number: Int) -> Expr:
        """Where in the tile one of the thread's columns is."""
        thread = self.lane % self.threads_per_row
        return self.left + _interleaved(number, thread, self.threads_per_row, self.column_run)

    def zeros(self) -> list[Value]:
        return [self.k.constant(0, self.arithmetic.sums).spread(self.width)] * len(self.rows)

    def store(self, sums: Sequence[Value], at: Callable[[Expr, Expr], Memory]) -> None:
        """`at` gives the place for a row and a column of the tile."""
        for row, vector in zip(self.rows, sums, strict=True):
            for first in range(0, self.width, self.column_run):
                run = vector.lanes(range(first, first + self.column_run))
                self.k.store(at(row, self.column(first)), run)

    @abstractmethod
    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        """The sums plus the product of the warp's slice of the tiles."""


def _interleaved(number: Int, thread: Expr, threads: int, run: int) -> Expr:
    """The place of a thread's element, where the threads take turns at `run` elements."""
    return (number // run * threads + thread) * run + number % run


class FmaCores(Warps):
    """A warp is 4 by 8 threads, and each reads only whole vectors of shared memory."""

    threads_per_row = 8

    def __init__(
        self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic, left: Tile, right: Tile
    ) -> None:
        super().__init__(k, tiling, arithmetic)
        threads_per_column = WARP // self.threads_per_row
        row_count = self.height // threads_per_column
        self._row_run = 1 if left.is_k_major else math.gcd(row_count, arithmetic.step)
        self.column_run = 1 if right.is_k_major else math.gcd(self.width, arithmetic.step)
        thread = self.lane // self.threads_per_row
        self.rows = [
            self.top + _interleaved(number, thread, threads_per_column, self._row_run)
            for number in range(row_count)
        ]

    def _read(self, tile: Tile, lines: Sequence[Expr], run: int, first: Expr) -> list[list[Value]]:
        """For each depth of a step from `first` on, the lines' elements in vectors of `run`."""
        load = self.k.load
        depths = range(self.arithmetic.step)
        if tile.is_k_major:
            vectors = [load(tile.at(line, first), len(depths)) for line in lines]
            return [[vector.lanes([d]) for vector in vectors] for d in depths]
        return [[load(tile.at(line, first + d), run) for line in lines[::run]] for d in depths]

    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        columns = [self.column(number) for number in range(self.width)]

        def step(number: Expr, sums: list[Value]) -> list[Value]:
            first = self.first_depth + number * self.arithmetic.step
            lefts = self._read(left, self.rows, self._row_run, first)
            rights = self._read(right, columns, self.column_run, first)
            for left_runs, right_runs in zip(lefts, rights, strict=True):
                factors = [run.lanes([i]) for run in left_runs for i in range(run.width)]
                vector = concat_lanes(right_runs)
                sums = [a.fma(vector, total) for a, total in zip(factors, sums, strict=True)]
            return sums

        return self.k.fold(self.depth // self.arithmetic.step, sums, step)


_MATRIX_LINES = 8
"""The tensor cores' unit is a matrix of 8 lines by 16 bytes, of which each thread holds a word."""
_FRAGMENT_MATRICES = 4
"""A fragment, which one ldmatrix loads, is two matrices of lines by two of depth."""
FRAGMENT_LINES = 2 * _MATRIX_LINES
"""These are the rows of an mma too. Its columns are half as many."""
_HALF_PAIR = VectorType(f16, [2])
_BITCAST: dict[str, Attribute] = {"kind": StringAttr("bitcast")}
_NEAREST: dict[str, Attribute] = {"rnd": nvvm.RoundingAttr("rna")}


@cache
def _fragment_type(dtype: DType) -> Attribute:
    return llvm.LLVMStructType.from_type_list([value_type(dtype)] * _FRAGMENT_MATRICES)


@cache
def _position(number: int) -> dict[str, Attribute]:
    return {"position": DenseArrayBase.from_list(i64, [number])}


@cache
def _ldmatrix_properties(is_transposed: bool) -> dict[str, Attribute]:
    return {
        "num": IntegerAttr(_FRAGMENT_MATRICES, 32),
        "layout": nvvm.LayoutAttr("col" if is_transposed else "row"),
        "shape": nvvm.MatrixShapeAttr((8, 8)),
        "eltType": nvvm.MatrixElementAttr("b16"),
    }


@cache
def _mma_properties(type: str, depth: int) -> dict[str, Attribute]:
    return {
        "shape": nvvm.MmaShapeAttr((FRAGMENT_LINES, _MATRIX_LINES, depth)),
        "layoutA": nvvm.LayoutAttr("row"),
        "layoutB": nvvm.LayoutAttr("col"),
        "multiplicandAPtxType": nvvm.MmaTypeAttr(type),
        "multiplicandBPtxType": nvvm.MmaTypeAttr(type),
        "operandSegmentSizes": DenseArrayBase.from_list(i32, [4, 2, 4]),
    }


class TensorCores(Warps):
    """Multiplies with `mma.sync`, whose layouts fix which sums a thread holds: of every eighth row,
    two neighbouring columns in each eight."""

    threads_per_row = WARP // _MATRIX_LINES
    column_run = 2

    def __init__(self, k: Kernel, tiling: Tiling, arithmetic: Arithmetic) -> None:
        super().__init__(k, tiling, arithmetic)
        first = self.top + self.lane // self.threads_per_row
        self.rows = [first + row for row in range(0, self.height, _MATRIX_LINES)]

    def _unpack(self, op: Operation, dtype: DType) -> list[Value]:
        """Places an op whose result is a struct, and gives the members."""
        k = self.k
        struct = k.place(op)
        members = (
            k.pure(llvm.ExtractValueOp, struct, value_type(dtype), _position(i))
            for i in range(_FRAGMENT_MATRICES)
        )
        return [Value(k, member, dtype) for member in members]

    def _register(self, value: Value) -> SSAValue:
        """A word of an operand, in the type that the mma takes."""
        if self.arithmetic.mma_type == "tf32":
            return self.k.pure(nvvm.ToTf32Op, [value.ssa], i32, _NEAREST)
        type = _HALF_PAIR if self.arithmetic.mma_type == "f16" else i32
        if value.ssa.type == type:
            return value.ssa
        return self.k.pure(kernel.ConvertOp, [value.ssa], type, _BITCAST)

    def _fragment(self, tile: Tile, line: Expr, depth: Expr, is_left: bool) -> list[SSAValue]:
        """The thread's word of each matrix of the fragment that starts at a line and a depth."""
        k = self.k
        is_tf32 = not is_half(tile.memory.dtype)

        def element(matrix: Int, own_line: Int, own_depth: Int) -> Memory:
            # A left fragment's matrices go along the lines first, a right one's along the depth.
            lower, deeper = (matrix % 2, matrix // 2) if is_left else (matrix // 2, matrix % 2)
            first_line = line + lower * _MATRIX_LINES
            first_depth = depth + deeper * tile.vector
            return tile.at(first_line + own_line, first_depth + own_depth)

        if is_tf32 and not tile.is_k_major:  # ldmatrix transposes only 16-bit elements
            own = self.lane // self.threads_per_row, self.lane % self.threads_per_row
            words = [k.load(element(matrix, *own)) for matrix in range(_FRAGMENT_MATRICES)]
        else:  # each thread gives the address of one row of one matrix
            matrix = k.let(self.lane // _MATRIX_LINES, 0, _FRAGMENT_MATRICES - 1)
            row = k.let(self.lane % _MATRIX_LINES, 0, _MATRIX_LINES - 1)
            start = element(matrix, row, 0) if tile.is_k_major else element(matrix, 0, row)
            op = nvvm.LoadMatrixOp.create(
                operands=[k.pointer(start, nvvm.SHARED)],
                result_types=[_fragment_type(INT32)],
                properties=_ldmatrix_properties(is_transposed=not tile.is_k_major),
            )
            words = self._unpack(op, INT32)
            if is_tf32:
                words = [word.convert("bitcast", FLOAT32) for word in words]
        return list(map(self._register, words))

    def multiply(self, sums: Sequence[Value], left: Tile, right: Tile) -> list[Value]:
        def fragment(row: int, depth: int) -> list[SSAValue]:
            line = self.top + row * _MATRIX_LINES
            return self._fragment(left, line, self.first_depth + depth, is_left=True)

        return self._accumulate(sums, fragment, right)

    def multiply_registers(
        self, sums: Sequence[Value], left: Sequence[Value], right: Tile
    ) -> list[Value]:
        """With an earlier matmul's sums on the left, which as halves are already fragments."""
        halves = [row.cast(self.arithmetic.operands) for row in left]

        def fragment(row: int, depth: int) -> list[SSAValue]:
            first = depth // self.threads_per_row
            pairs = (first, first + 1), (first + 2, first + 3)
            two_rows = halves[row : row + 2]
            return [self._register(half.lanes(pair)) for pair in pairs for half in two_rows]

        return self._accumulate(sums, fragment, right)

    def _accumulate(
        self, sums: Sequence[Value], left: Callable[[int, int], list[SSAValue]], right: Tile
    ) -> list[Value]:
        """An mma adds to two rows by two columns of the thread's sums. `left` gives the fragment
        for the first of those rows and a depth."""
        scalars = [[row.lanes([i]) for i in range(self.width)] for row in sums]
        for depth in range(0, self.depth, self.arithmetic.step):
            lefts = {row: left(row, depth) for row in range(0, len(scalars), 2)}
            rights: list[SSAValue] = []
            for line in range(0, self.breadth, FRAGMENT_LINES):
                corner = self.left + line, self.first_depth + depth
                rights += self._fragment(right, *corner, is_left=False)
            for row, a in lefts.items():
                upper, lower = scalars[row : row + 2]
                for column in range(0, self.width, 2):
                    pair = slice(column, column + 2)
                    results = self._mma(a, rights[pair], upper[pair] + lower[pair])
                    upper[pair], lower[pair] = results[:2], results[2:]
        return list(map(concat_lanes, scalars))

    def _mma(self, a: list[SSAValue], b: list[SSAValue], sums: list[Value]) -> list[Value]:
        op = nvvm.MmaOp.create(
            operands=[*a, *b, *(value.ssa for value in sums)],
            result_types=[_fragment_type(FLOAT32)],
            properties=_mma_properties(self.arithmetic.mma_type, self.arithmetic.step),
        )
        return self._unpack(op, FLOAT32)
