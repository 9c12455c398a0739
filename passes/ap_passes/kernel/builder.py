"""The builder that kernels are written with. Indices are `Expr`s, and data are `Value`s."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import numpy as np
from xdsl.dialects import arith, func, memref, scf, vector
from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerAttr, MemRefType, i64
from xdsl.ir import Attribute, Operation, Region, SSAValue

from ap_dialects import index, kernel
from ap_dialects.expr import Atom, Expr, Int, Role, expr, from_atom, maximum, symbol
from ap_dialects.index import INDEX
from ap_dialects.index.translation import Translator
from ap_dialects.ranges import FixedRanges, Ranges
from ap_dialects.target import Target
from ap_dialects.tensors import BOOL, INT32, INT64, DType
from ap_passes.kernel import halves
from ap_passes.kernel.buffers import Argument, Buffer, FailureCode, Memory
from ap_passes.kernel.math import ELEMENTWISE
from ap_passes.kernel.values import Value, ValueEmitter, constant, value_type

Condition: TypeAlias = Value | bool
_BYTE: DType = np.dtype("uint8")


@cache
def memory_type(dtype: DType) -> MemRefType[Attribute]:
    return MemRefType(value_type(_stored(dtype)), [DYNAMIC_INDEX])


def _stored(dtype: DType) -> DType:
    return _BYTE if dtype == BOOL else dtype


@cache
def _index_literal(value: int) -> dict[str, Attribute]:
    return {"value": IntegerAttr(value, INDEX, truncate_bits=True)}


class Builder(ValueEmitter, Translator):
    """Sizes and buffers become parameters when they are first used; `captures` lists them."""

    functions = ELEMENTWISE
    """The code for each elementwise primitive."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.ranges = FixedRanges()
        self.captures: dict[Argument, SSAValue] = {}
        self._symbols: dict[str, SSAValue] = {}
        self._translated: dict[Expr, SSAValue] = {}

    def finish(self, name: str, *results: SSAValue) -> func.FuncOp:
        self.place(func.ReturnOp(*results))
        types = self.entry.arg_types, [result.type for result in results]
        return func.FuncOp(name, types, Region(self.entry))

    # Indices

    def index_constant(self, value: int) -> SSAValue:
        return self.pure(index.ConstantOp, (), INDEX, _index_literal(value))

    def index_binary(self, kind: type[index.BinaryOp], a: SSAValue, b: SSAValue) -> SSAValue:
        return self.pure(kind, (a, b), INDEX)

    def given(self, atom: Atom) -> SSAValue | None:
        if self.ranges.bounds.keys().isdisjoint(atom.symbols):
            return self._capture(from_atom(atom), INDEX)
        return self._symbols.get(atom)

    def positive(self, divisor: Expr) -> Expr:
        """Divisions are hoisted above the loops that would have been empty."""
        is_safe = self._is_size(divisor) and Ranges().interval(divisor)[0] >= 1
        return divisor if is_safe else maximum(divisor, 1)

    def _is_size(self, value: Expr) -> bool:
        return self.ranges.bounds.keys().isdisjoint(value.symbols)

    def _capture(self, what: Argument, type: Attribute) -> SSAValue:
        if what not in self.captures:
            self.captures[what] = self.parameter(type)
        return self.captures[what]

    def index(self, value: Int) -> SSAValue:
        value = expr(value)
        if value not in self._translated:
            self._translated[value] = self.translate(self.ranges.simplify(value))
        return self._translated[value]

    def name(self, value: SSAValue, first: Int, last: Int) -> Expr:
        """A symbol for an index that is known to lie from `first` to `last`."""
        name = Role.LOOP_INDEX.name_of(len(self._symbols))
        self._symbols[name] = value
        self.ranges.bounds[name] = expr(first), expr(last)
        return symbol(name)

    def let(self, value: Int, first: Int, last: Int) -> Expr:
        """`value` as one symbol, which keeps the expressions that use it short."""
        value = self.ranges.simplify(expr(value))
        if not value.symbols or value.is_symbol:
            return value
        return self.name(self.index(value), first, last)

    def integer(self, value: Int) -> Value:
        if not expr(value).symbols:
            return self.constant(int(value), INT64)
        return Value(self, self.pure(arith.IndexCastOp, [self.index(value)], i64), INT64)

    def as_index(self, value: Value, first: Int, last: Int) -> Expr:
        return self.name(self.pure(arith.IndexCastOp, [value.ssa], INDEX), first, last)

    def failure_code(self, code: FailureCode) -> Value:
        return Value(self, self.pure(arith.IndexCastOp, [self._capture(code, INDEX)], i64), INT64)

    # Data

    def constant(self, numbers: float | Sequence[float], dtype: DType) -> Value:
        return constant(self, numbers, dtype)

    def widen(self, half: Value) -> Value:
        return halves.widen(half)

    def narrow(self, single: Value, dtype: DType) -> Value:
        return halves.narrow(single, dtype)

    # Control flow

    def at_most(self, *pairs: tuple[Int, Int]) -> Condition:
        """Whether a <= b for every pair (a, b); a bool where the ranges decide it."""
        result: Condition = True
        for low, high in pairs:
            if self.ranges.proves(high + 1, low):
                return False
            if not self.ranges.proves(low, high):
                holds = self.integer(low).compare("le", self.integer(high))
                result = holds if isinstance(result, bool) else result & holds
        return result

    def inside(self, positions: Sequence[Expr], sizes: Sequence[Expr]) -> Condition:
        pairs = zip(positions, sizes, strict=True)
        return self.at_most(*(bound for p, size in pairs for bound in ((0, p), (p + 1, size))))

    def loop(self, stop: Int, start: Int = 0) -> Iterator[Expr]:
        """`for i in k.loop(n)` runs its body once, to emit a loop."""
        for position, _ in self._loop(expr(start), expr(stop), []):
            yield position

    def fold(
        self,
        stop: Int,
        initial: Sequence[Value],
        step: Callable[[Expr, list[Value]], Sequence[Value]],
        start: Int = 0,
    ) -> list[Value]:
        """A loop that carries values from one step to the next."""
        carried = list(initial)
        for position, values in self._loop(expr(start), expr(stop), carried):
            values[:] = step(position, list(values))
        return carried

    def _loop(
        self, start: Expr, stop: Expr, carried: list[Value]
    ) -> Iterator[tuple[Expr, list[Value]]]:
        count = self.ranges.simplify(stop - start).static
        if count is not None and count <= 1:
            if count == 1:
                yield start, carried
            return
        limits = self.index(start), self.index(stop), self.index_constant(1)
        with self.nested([INDEX, *(value.ssa.type for value in carried)]) as body:
            values = _standing_for(carried, body.args[1:])
            yield self.name(body.args[0], start, stop - 1), values
            self._yield([new.spread(old.width) for new, old in zip(values, carried, strict=True)])
        initial = [value.ssa for value in carried]
        types = [value.type for value in initial]
        loop = scf.ForOp.create(
            operands=[*limits, *initial], result_types=types, regions=[Region(body)]
        )
        carried[:] = _standing_for(carried, self.place(loop))

    def repeat(
        self,
        initial: Sequence[Value],
        holds: Callable[[list[Value]], Value],
        step: Callable[[list[Value]], Sequence[Value]],
    ) -> list[Value]:
        """A loop that carries values for as long as a test of them holds."""
        types = [value.ssa.type for value in initial]
        with self.nested(types) as test:
            self.place(scf.ConditionOp(holds(_standing_for(initial, test.args)).ssa, *test.args))
        with self.nested(types) as body:
            following = zip(step(_standing_for(initial, body.args)), initial, strict=True)
            self._yield([new.spread(old.width) for new, old in following])
        loop = scf.WhileOp([value.ssa for value in initial], types, Region(test), Region(body))
        return _standing_for(initial, self.place(loop))

    def branch(
        self,
        condition: Condition,
        then: Callable[[], Sequence[Value] | None],
        otherwise: Callable[[], Sequence[Value] | None] = tuple,
    ) -> list[Value]:
        """Both sides must give values of the same types and widths."""
        if isinstance(condition, bool):
            return list((then if condition else otherwise)() or ())
        regions: list[Region] = []
        values: list[Value] = []
        for side in (then, otherwise):
            with self.nested() as block:
                values = list(side() or ())
                self._yield(values)
            regions.append(Region(block))
        types = [value.ssa.type for value in values]
        op = scf.IfOp.create(operands=[condition.ssa], result_types=types, regions=regions)
        return _standing_for(values, self.place(op))

    def _yield(self, values: Sequence[Value]) -> None:
        self.place(scf.YieldOp.create(operands=[value.ssa for value in values]))

    # Memory

    def stack(self, size: int, dtype: DType) -> Memory:
        array = memref.AllocaOp.get(value_type(_stored(dtype)), 64, [size])
        return Memory(self.place(array, depth=0)[0], dtype, expr(0))

    def _address(self, memory: Memory) -> list[SSAValue]:
        home = memory.home
        base = self._capture(home, memory_type(home.dtype)) if isinstance(home, Buffer) else home
        return [base, self.index(memory.base)]

    def prefetch(self, memory: Memory) -> None:
        self.place(kernel.PrefetchOp.create(operands=self._address(memory)))

    def first_lanes(self, count: Expr, width: int) -> Value:
        return self.constant(range(width), INT32).compare("lt", self.integer(count).cast(INT32))

    def load(self, memory: Memory, width: int = 1, count: Expr | None = None) -> Value:
        """`width` neighbours, of which only the first `count` are touched. The rest are 0."""
        dtype = _stored(memory.dtype)
        operands = self._address(memory)
        kind: type[Operation] = memref.LoadOp if width == 1 else vector.LoadOp
        if count is not None and width > 1:
            kind = vector.MaskedLoadOp
            zero = self.constant(0, dtype).spread(width)
            operands += [self.first_lanes(count, width).ssa, zero.ssa]
        op = kind.create(operands=operands, result_types=[value_type(dtype, width)])
        return Value(self, self.place(op)[0], dtype, width).cast(memory.dtype)

    def store(self, memory: Memory, value: Value, count: Expr | None = None) -> None:
        address = self._address(memory)
        data = value.cast(_stored(memory.dtype)).ssa
        if count is not None and value.width > 1:
            mask = self.first_lanes(count, value.width).ssa
            self.place(vector.MaskedStoreOp.create(operands=[*address, mask, data]))
        else:
            kind = memref.StoreOp if value.width == 1 else vector.StoreOp
            self.place(kind.create(operands=[data, *address]))


def _standing_for(values: Sequence[Value], ssas: Sequence[SSAValue]) -> list[Value]:
    return [replace(value, ssa=ssa, number=None) for value, ssa in zip(values, ssas, strict=True)]
