"""The code for a fusion's trivial ops, at whatever coordinates a schedule asks for.

A schedule writes the anchor's loop nest. It gets the anchor's operands from `Body.at(...).read`,
and hands over the anchor's result to get the epilogue and the stores.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias, cast

from xdsl.ir import BlockArgument, Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, Int
from ap_dialects.expr.indexing import Index, at, axis_name, exprs
from ap_dialects.support.failures import INDEX_DETAIL
from ap_dialects.tensors import Array, DType, dtype_of, shape_of
from ap_dialects.weights import read_contents
from ap_passes.kernel.buffers import Buffer, BufferKind, Memory
from ap_passes.kernel.builder import Builder
from ap_passes.kernel.canonical import CanonicalFusion, WeightTest
from ap_passes.kernel.lanes import Lanes
from ap_passes.kernel.math import floor_divide
from ap_passes.kernel.requests import Failure, Packing, Requests
from ap_passes.kernel.values import Value

Source: TypeAlias = Value | Callable[["Point"], Value]

_COSTLY_INSTRUCTIONS = 14
"""For a function such as exp."""


@dataclass
class Body:
    fusion: ap.FusionOp
    """Made from `canonical`, so it belongs to no model."""
    canonical: CanonicalFusion
    host: Requests
    _expressions: dict[Operation, Expr] = field(default_factory=dict[Operation, Expr])

    @cached_property
    def stores(self) -> list[ap.StoreOp]:
        return [cast(ap.StoreOp, value.owner) for value in self.fusion.yielded]

    def expression(self, op: Operation) -> Expr:
        if op not in self._expressions:
            is_iota = isinstance(op, ap.IotaOp)
            self._expressions[op] = op.element if is_iota else cast(ap.IndexedOp, op).expression
        return self._expressions[op]

    def fail(
        self, k: Builder, op: Operation, complaint: str, detail: str = "", *shown: Value
    ) -> None:
        """Emits code that ends the run with an error that names the op."""
        position = self.fusion.body.block.get_operation_index(op)
        self.host.fail(k, Failure(position, complaint, detail), shown)

    def out_of_range(self, k: Builder, op: Operation, index: Value, size: Value) -> None:
        self.fail(k, op, "has an index that is out of range", INDEX_DETAIL, index, size)

    def memory(self, value: SSAValue) -> Memory:
        """Of an argument of the region, or of the result of a store."""
        if isinstance(value, BlockArgument):
            return Buffer(BufferKind.OPERAND, value.index, dtype_of(value)).memory
        number = self.fusion.yielded.index(value)
        if (operand := dict(self.canonical.in_place).get(number)) is not None:
            return self.memory(self.fusion.body.block.args[operand])
        return Buffer(BufferKind.RESULT, number, dtype_of(value)).memory

    def cone(self, values: Iterable[SSAValue]) -> list[Operation]:
        """The trivial ops that compute these values."""
        ops: dict[Operation, None] = {}
        pending = list(values)
        while pending:
            op = pending.pop().owner
            if isinstance(op, ap.Primitive) and not isinstance(op, ap.AnchorOp) and op not in ops:
                ops[op] = None
                pending += op.operands
        return list(ops)

    def accesses(self, values: Iterable[SSAValue]) -> list[Expr]:
        """Every expression in the coordinates that computing these values involves."""
        ops = [op for op in self.cone(values) if isinstance(op, ap.IndexedOp | ap.IotaOp)]
        return [self.expression(op) for op in ops if not _reads_anchor(op)]

    def cuts(self, values: Iterable[SSAValue], axis: int) -> list[int]:
        """The positions along an axis where one part of a concat ends and the next begins."""
        guards = [self.expression(op) for op in self.cone(values) if isinstance(op, ap.ChooseOp)]
        own = axis_name(axis)
        return [-g.offset for g in guards if g.symbols <= {own} and g.stride(own) == 1]

    def cost(self, values: Iterable[SSAValue]) -> int:
        """About how many vector instructions computing these values takes."""
        ops = [op for op in self.cone(values) if not isinstance(op, ap.SplatOp)]
        costly = [op for op in ops if isinstance(op, ap.ElementwiseOp) and op.IS_COSTLY]
        return len(ops) - len(costly) + _COSTLY_INSTRUCTIONS * len(costly)

    def plain_load(self, value: SSAValue) -> ap.LoadOp | None:
        op = value.owner
        return op if isinstance(op, ap.LoadOp) and op.positions is None else None

    def weights(self, value: SSAValue) -> "Weights | None":
        """For a value that is a constant operand, unchanged."""
        number = self.fusion.loaded_whole(value)
        if number is None or not self.canonical.operands[number].is_constant:
            return None
        return Weights(self, number, dtype_of(value))

    def constant(self, value: SSAValue) -> Array | None:
        """The elements of such a value, which only a schedule from outside is shown."""
        weights = self.weights(value)
        if weights is None:
            return None
        contents = self.canonical.operands[weights.number].contents
        assert contents is not None, "a built-in schedule must not depend on the weights"
        return read_contents(contents, tuple(map(int, shape_of(value))), weights.dtype)

    def at(
        self, lanes: Lanes, index: Sequence[Int], given: Mapping[SSAValue, Source] | None = None
    ) -> "Point":
        """`index` may involve `lanes.index`. `given` holds the anchors' results."""
        return Point(self, lanes, exprs(index), dict(given or {}))


@dataclass(frozen=True)
class Weights:
    """A constant operand as a schedule knows it, which is without its elements."""

    body: Body
    number: int
    dtype: DType

    def passes(self, test: WeightTest) -> bool:
        """The test must be in the target's `ScheduleTable`."""
        return test.__name__ in self.body.canonical.operands[self.number].passes

    def packed(
        self, pack: Callable[[Array], Array], count: Int, dtype: DType | None = None
    ) -> Memory:
        """The `count` elements that `pack` makes of it."""
        dtype = self.dtype if dtype is None else dtype
        return self.body.host.packed(Packing(self.number, pack, int(count), dtype))


def _reads_anchor(op: Operation) -> bool:
    return isinstance(op, ap.LoadOp) and isinstance(op.source.owner, ap.AnchorOp)


@dataclass
class Point:
    """One vector of coordinates."""

    body: Body
    lanes: Lanes
    index: Index
    known: dict[SSAValue, Source]

    def read(self, value: SSAValue) -> Value:
        """A scalar if the value is the same in every lane, and float32 for a half type."""
        source = self.known.get(value) or self._compute(cast(ap.Primitive, value.owner))
        result = (source if isinstance(source, Value) else source(self)).widened()
        self.known[value] = result
        return result

    def vector(self, value: SSAValue) -> Value:
        return self.read(value).spread(self.lanes.width)

    def store(self, stores: Iterable[ap.StoreOp] | None = None) -> None:
        """Compute the fusion's results here, and write them."""
        for store in self.body.stores if stores is None else stores:
            memory = self.body.memory(store.result)
            self.lanes.write(memory, self._here(store), self.read(store.value))

    def address(self, op: ap.LoadOp | ap.StoreOp) -> Memory:
        """Where the first lane of a plain load or of a store is."""
        value = op.source if isinstance(op, ap.LoadOp) else op.result
        return self.body.memory(value) + self.lanes.at(self._here(op), 0)

    def prefetch(self, values: Iterable[SSAValue]) -> None:
        """Fetch what computing these values here would touch, but for what is broadcast."""
        wide = {axis_name(axis) for axis, part in enumerate(self.index) if part.symbols}
        for op in self.body.cone(values):
            access = op if isinstance(op, ap.StoreOp) else self.body.plain_load(op.results[0])
            if access and not _reads_anchor(op) and wide <= self.body.expression(op).symbols:
                line = self.lanes.k.target.per_cache_line(access.dtype)
                for first in range(0, self.lanes.width, line):
                    self.lanes.k.prefetch(self.address(access) + first)

    def _here(self, op: Operation, *more: Expr) -> Expr:
        return self.lanes.k.ranges.simplify(at(self.body.expression(op), (*self.index, *more)))

    def _compute(self, op: ap.Primitive) -> Value:
        match op:
            case ap.SplatOp():
                return self.lanes.k.constant(op.number, op.dtype)
            case ap.IotaOp():
                return self.lanes.tabulate(self._here(op))
            case ap.LoadOp() if _reads_anchor(op):
                return self.read(op.source)
            case ap.LoadOp():
                return self._load(op)
            case ap.ChooseOp():
                return self._choose(op)
            case ap.CastOp():
                return self.read(op.operands[0]).cast(op.dtype)
            case ap.CheckIndexOp():
                return self._check_index(op)
            case ap.FloorDivOp():
                return self._floor_divide(op)
            case _:
                return self.lanes.k.functions[type(op)](*map(self.read, op.operands))

    def _fork(self, lanes: Lanes | None = None) -> "Point":
        """For a nested block, whose values the code after it cannot use."""
        return Point(self.body, lanes or self.lanes, self.index, dict(self.known))

    def _by_lane(self, value: SSAValue) -> Value:
        def element(lane: Expr) -> Value:
            index = tuple(self.lanes.at(part, lane) for part in self.index)
            shared = {
                v: s for v, s in self.known.items() if not isinstance(s, Value) or s.width == 1
            }
            shared |= {vector: pick(lane) for vector, pick in pickers.items()}
            return Point(self.body, Lanes(k), index, shared).read(value)

        k = self.lanes.k
        pickers: dict[SSAValue, Callable[[Expr], Value]] = {}
        needed = {operand for op in self.body.cone([value]) for operand in op.operands}
        for vector, source in self.known.items():
            if vector in needed and isinstance(source, Value) and source.width > 1:
                pickers[vector] = self.lanes.picker(source)
        return self.lanes.assemble(dtype_of(value), element)

    def _load(self, op: ap.LoadOp) -> Value:
        k = self.lanes.k
        memory = self.body.memory(op.source)
        if op.positions is None or op.limit is None:
            return self.lanes.read(memory, self._here(op))
        position = self.read(op.positions)
        [limit] = op.limit.data
        if position.width > 1:
            return self._by_lane(op.result)

        def inside() -> list[Value]:
            offset = self._here(op, k.as_index(position, 0, limit - 1))
            return [self.lanes.read(memory, offset).spread(self.lanes.width)]

        def outside() -> list[Value]:
            self.body.out_of_range(k, op, position, k.integer(limit))
            return [k.constant(0, op.dtype).spread(self.lanes.width)]

        in_range = position.compare("ge", 0) & position.compare("lt", k.integer(limit))
        return k.branch(in_range, inside, outside)[0]

    def _check_index(self, op: ap.CheckIndexOp) -> Value:
        """Lanes are looked at singly only if one may fail. A failed index goes on as it is, which
        is safe, since each load and scatter checks its own position."""
        k = self.lanes.k
        index, size = map(self.read, op.operands)
        resolved = index + index.compare("lt", 0).where(size, 0)
        # Once LLVM sees that the size is not negative, these are one unsigned comparison.
        outside = resolved.compare("lt", 0) | resolved.compare("ge", size.maximum(0))

        def report() -> None:
            if outside.width == 1:
                self.body.out_of_range(k, op, index, size)
            else:
                self._by_lane(op.result)

        k.branch(outside.reduce("max"), report)
        return resolved

    def _floor_divide(self, op: ap.FloorDivOp) -> Value:
        k = self.lanes.k
        a, b = map(self.read, op.operands)
        if b.width > 1:
            return self._by_lane(op.result)
        if not b.number:
            k.branch(b.compare("eq", 0), lambda: self.body.fail(k, op, "divides by zero"))
        return floor_divide(a, b)

    def _choose(self, op: ap.ChooseOp) -> Value:
        lanes = self.lanes
        k = lanes.k
        guard = self._here(op)

        def side(value: SSAValue) -> Callable[[], list[Value]]:
            return lambda: [self._fork().vector(value)]

        if k.ranges.proves(guard, -1) or k.ranges.proves(0, guard):
            return self.read(op.above if k.ranges.proves(0, guard) else op.below)
        coarse = k.ranges.simplify(guard // lanes.width)
        if lanes.name not in coarse.symbols:
            guard = coarse
        if lanes.name not in guard.symbols:
            return k.branch(k.at_most((guard, -1)), side(op.below), side(op.above))[0]

        each = {lane: lanes.at(guard, lane) for lane in lanes.active}
        below = tuple(lane for lane, g in each.items() if k.ranges.proves(g, -1))
        above = tuple(lane for lane, g in each.items() if k.ranges.proves(0, g))
        if len(below + above) == len(each) and not (below and above):
            return self.read(op.below if below else op.above)
        if len(below + above) == len(each) and lanes.count is None:
            low = self._fork(replace(lanes, only=below)).read(op.below)
            high = self._fork(replace(lanes, only=above)).read(op.above)
            return low.merged(high, above, lanes.width)
        if guard.stride(lanes.name) is None:
            return self._by_lane(op.result)
        ends = each[lanes.active[0]], each[lanes.active[-1]]
        return k.branch(
            k.at_most(*((end, -1) for end in ends)),
            side(op.below),
            lambda: k.branch(
                k.at_most(*((0, end) for end in ends)),
                side(op.above),
                lambda: [self._by_lane(op.result)],
            ),
        )[0]
