"""The builder for the code of one GPU thread.

A vector in a GPU kernel is a thread's own registers, and is only ever loaded or stored at a
multiple of its size. `Thread.load` and `Thread.store` split it as far as they must.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from xdsl.dialects import gpu, llvm, memref
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    IntAttr,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StringAttr,
    SymbolRefAttr,
    UnrealizedConversionCastOp,
    i8,
    i32,
)
from xdsl.ir import Attribute, SSAValue

from ap_dialects import kernel, nvvm
from ap_dialects.expr import Expr, Int, Monomial, Role, expr, minimum, round_up
from ap_dialects.index import INDEX
from ap_dialects.target import CUDA
from ap_dialects.tensors import BOOL, INT32, INT64, DType
from ap_passes.gpu.math import FUNCTIONS
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.builder import Builder, Condition, memory_type
from ap_passes.kernel.lanes import Lanes, floor_power_of_two
from ap_passes.kernel.values import Value

WARP = CUDA.warp_threads
VECTOR_BYTES = CUDA.vector_bytes
WORD_BYTES = 4
"""A register, and the least that an asynchronous copy moves."""
SHARED_NAME = "shared"
_SHARED_SPACE = IntegerAttr(nvvm.SHARED, 64)
SHARED_TYPE = MemRefType(i8, [0], NoneAttr(), _SHARED_SPACE)
"""All of a block's shared memory, whose size the launch gives."""

_X: dict[str, Attribute] = {"dimension": gpu.DimensionAttr(gpu.DimensionEnum.X)}
_SHARED: dict[str, Attribute] = {"name": SymbolRefAttr(SHARED_NAME)}
_UNSIGNED_LESS: dict[str, Attribute] = {"predicate": StringAttr("ult")}
_BUTTERFLY = {"kind": nvvm.ShuffleKindAttr(nvvm.ShuffleKind.BFLY)}


@cache
def _shared_type(dtype: DType) -> Attribute:
    return MemRefType(memory_type(dtype).element_type, [DYNAMIC_INDEX], NoneAttr(), _SHARED_SPACE)


@cache
def _pointer_type(space: int) -> Attribute:
    return llvm.LLVMPointerType(IntAttr(space))


@cache
def _gep_properties(dtype: DType) -> dict[str, Attribute]:
    return {
        "rawConstantIndices": DenseArrayBase.from_list(i32, [llvm.GEP_USE_SSA_VAL]),
        "elem_type": memory_type(dtype).element_type,
        "noWrapFlags": IntegerAttr(0, 32),
    }


def full_vector(dtype: DType) -> int:
    """The elements that the widest access moves."""
    return VECTOR_BYTES // dtype.itemsize


def concat_lanes(parts: Sequence[Value]) -> Value:
    """One vector of the lanes of all the parts."""
    width = sum(part.width for part in parts)
    result: Value | None = None
    start = 0
    for part in parts:
        lanes = range(start, start + part.width)
        placed = part.lanes([lane - start if lane in lanes else -1 for lane in range(width)])
        result = placed if result is None else result.merged(placed, lanes, width)
        start = lanes.stop
    assert result is not None
    return result


def both(a: Condition, b: Condition) -> Condition:
    if isinstance(a, bool):
        return a and b
    return both(b, a) if isinstance(b, bool) else a & b


def select(condition: Condition, chosen: Value, otherwise: Value | float) -> Value:
    if isinstance(condition, bool):
        return chosen if condition else chosen.like(otherwise)
    return condition.where(chosen, otherwise)


@dataclass(frozen=True)
class Registers(Lanes):
    """Lanes that are taken one at a time by unrolling, since registers cannot be indexed."""

    def assemble(self, dtype: DType, element: Callable[[Expr], Value]) -> Value:
        zero = self.k.constant(0, dtype).widened()
        return concat_lanes(
            [element(expr(i)) if i in self.active else zero for i in range(self.width)]
        )

    def picker(self, vector: Value) -> Callable[[Expr], Value]:
        return lambda lane: vector.lanes([int(lane)])


class Thread(Builder):
    """One of the `threads` of a block. With `may_assume`, a size that is not known to be a
    multiple of a vector's width is taken to be one, and its remainder is put in `assumed`."""

    functions = FUNCTIONS

    def __init__(self, threads: int, may_assume: bool) -> None:
        super().__init__(CUDA)
        self.threads = threads
        self.may_assume = may_assume
        self.thread = self.name(self.pure(gpu.ThreadIdOp, (), INDEX, _X), 0, threads - 1)
        self.assumed: set[Expr] = set()
        self.blocks = expr(0)
        self.shared_bytes = 0
        self._shared_in_use = 0

    def grid(self, blocks: Int) -> Expr:
        """Set the number of blocks, and give this block's."""
        self.blocks = expr(blocks)
        return self.name(self.pure(gpu.BlockIdOp, (), INDEX, _X), 0, self.blocks - 1)

    def lanes(self, width: int = 1) -> Lanes:
        return Registers(self, width)

    def clamped(self, position: Expr, size: Int, width: int = 1) -> Expr:
        """The position, or the last at which a vector of `width` ends within `size`. Both the
        position and the size are multiples of the width."""
        last = expr(size) // width - 1
        return self.let(minimum(position // width, last), 0, last) * width

    def below(self, position: Int, size: Int) -> Condition:
        return self.at_most((position + 1, size))

    def inside(self, positions: Sequence[Expr], sizes: Sequence[Expr]) -> Condition:
        """One unsigned comparison tests both ends."""
        result: Condition = True
        for position, size in zip(positions, sizes, strict=True):
            if not self.ranges.within(position, size):
                a, b = self.integer(position), self.integer(size)
                is_inside = a.apply(kernel.CompareOp, b, dtype=BOOL, properties=_UNSIGNED_LESS)
                result = both(result, is_inside)
        return result

    # Alignment

    def width_for(self, size: Expr, most: int) -> int:
        """The greatest power of two up to `most` that the size is a multiple of."""
        known = math.gcd(most, *size.terms.values())
        if known == most or not (self.may_assume and size.symbols):
            return known
        self.assumed.add(size % most)
        return most

    def alignment(self, offset: Expr, most: int) -> int:
        """The greatest power of two up to `most` that divides an offset at all of its indices."""
        strides: dict[Monomial, Expr] = {}
        for monomial, factor in (offset - offset.offset).terms.items():
            indices = tuple(atom for atom in monomial if self._is_index(atom.symbols))
            sizes = Expr({tuple(atom for atom in monomial if atom not in indices): factor})
            strides[indices] = strides.get(indices, expr(0)) + sizes
        # What is known comes first, so that no more is assumed than can be used.
        parts = [expr(offset.offset), *strides.values()]
        for stride in sorted(parts, key=lambda part: len(part.symbols)):
            most = self.width_for(stride, most)
        return most

    def _is_index(self, symbols: frozenset[str]) -> bool:
        return any(
            name in self.ranges.bounds or Role.of(name) is Role.COORDINATE for name in symbols
        )

    def _aligned_pieces(self, memory: Memory, width: int) -> Iterator[range]:
        """The lanes of a vector, cut into as few aligned accesses as possible."""
        base = self.ranges.simplify(memory.base)
        start = 0
        while start < width:
            most = min(floor_power_of_two(width - start), full_vector(memory.dtype))
            stop = start + self.alignment(base + start, most)
            yield range(start, stop)
            start = stop

    def load(self, memory: Memory, width: int = 1, count: Expr | None = None) -> Value:
        load = super().load
        pieces = self._aligned_pieces(memory, width)
        return concat_lanes([load(memory + piece.start, len(piece)) for piece in pieces])

    def load_where(self, condition: Condition, memory: Memory, width: int) -> Value:
        zeros = self.constant(0, memory.dtype).spread(width)
        return self.branch(condition, lambda: [self.load(memory, width)], lambda: [zeros])[0]

    def store(self, memory: Memory, value: Value, count: Expr | None = None) -> None:
        value = value.cast(memory.dtype)
        for piece in self._aligned_pieces(memory, value.width):
            super().store(memory + piece.start, value.lanes(piece))

    # The block

    def shared(self, count: int, dtype: DType) -> Memory:
        """An array in the block's shared memory."""
        whole = self.pure(memref.GetGlobalOp, (), SHARED_TYPE, _SHARED)
        operands = whole, self.index(self._shared_in_use), self.index(count)
        self._shared_in_use += int(round_up(count * dtype.itemsize, CUDA.bank_row_bytes))
        self.shared_bytes = max(self.shared_bytes, self._shared_in_use)
        return Memory(self.pure(memref.ViewOp, operands, _shared_type(dtype)), dtype, expr(0))

    def reuse_shared(self) -> None:
        """Wait for the block to be done with its arrays, whose memory later ones then take."""
        self.barrier(copies_left=0)
        self._shared_in_use = 0

    def barrier(self, copies_left: int | None = None) -> None:
        """Wait for the block, and first for all but the latest groups of copies."""
        if copies_left is not None:
            self.place(nvvm.WaitGroupOp.create(properties={"n": IntegerAttr(copies_left, 32)}))
        self.place(gpu.BarrierOp())

    def pointer(self, memory: Memory, space: int) -> SSAValue:
        type = _pointer_type(space)
        array, _ = self._address(memory)
        start = self.pure(UnrealizedConversionCastOp, [array], type)
        operands = start, self.integer(memory.base).ssa
        return self.pure(llvm.GEPOp, operands, type, _gep_properties(memory.dtype))

    def copy(self, target: Memory, source: Memory, width: int, wanted: Condition) -> None:
        """Start to copy 4, 8 or 16 bytes into shared memory, or zeros where they are not wanted."""
        size = width * target.dtype.itemsize
        count = select(wanted, self.constant(size, INT32), 0)
        operands = self.pointer(target, nvvm.SHARED), self.pointer(source, nvvm.GLOBAL), count.ssa
        caching = nvvm.CachingAttr(nvvm.Caching.CG if size == VECTOR_BYTES else nvvm.Caching.CA)
        properties = {"size": IntegerAttr(size, 32), "modifier": caching}
        self.place(nvvm.CopyAsyncOp.create(operands=operands, properties=properties))

    def end_copies(self) -> None:
        """The copies since the last call are a group."""
        self.place(nvvm.CommitGroupOp.create())

    def exchange(self, value: Value, distance: int) -> Value:
        """The value in the thread of the warp whose number differs in this bit."""
        dtype = value.dtype
        if value.width > 1:
            return concat_lanes(
                [self.exchange(value.lanes([i]), distance) for i in range(value.width)]
            )
        if dtype.kind == "f":
            bits = value.convert("bitcast", INT32 if dtype.itemsize == WORD_BYTES else INT64)
            return self.exchange(bits, distance).convert("bitcast", dtype)
        if dtype == INT64:
            words = value, value >> 32
            low, high = (self.exchange(word.cast(INT32), distance) for word in words)
            return (high.cast(INT64) << 32) | low.convert("zext", INT64)
        all_lanes = self.constant(-1, INT32)
        bit = self.constant(distance, INT32)
        last_lane = self.constant(WARP - 1, INT32)
        operands = all_lanes.ssa, value.cast(INT32).ssa, bit.ssa, last_lane.ssa
        op = nvvm.ShuffleOp.create(operands=operands, result_types=[i32], properties=_BUTTERFLY)
        return Value(self, self.place(op)[0], INT32).cast(dtype)
