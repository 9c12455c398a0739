"""The host program's own steps: branches, loops, appends, and reading sizes from data."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.builtin import i1
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from ap_dialects import ap, host
from ap_dialects.ap.base import int_attr
from ap_dialects.errors import Unsupported
from ap_dialects.expr import Expr, expr
from ap_dialects.index import INDEX
from ap_dialects.shape import Relation, RequireOp
from ap_dialects.shape_manager import ShapeManager
from ap_dialects.shape_manager.binding import Bindings, sizes_of
from ap_dialects.support.failures import RELATION_DETAILS
from ap_dialects.support.locations import origin
from ap_dialects.tensors import BOOL, INT64, dtype_of, shape_of
from ap_passes.host.buffers import BYTE, Buffers
from ap_passes.host.builder import HostBuilder
from ap_passes.kernel.buffers import Memory
from ap_passes.kernel.math import relation_holds
from ap_passes.kernel.values import Value
from ap_passes.memory.plan import value_bytes


class _Sizes(Bindings[Value]):
    def __init__(self, k: HostBuilder, shapes: ShapeManager) -> None:
        self.k = k
        super().__init__(k.given_symbols, shapes.conditions)

    def evaluate(self, size: Expr) -> Value:
        return self.k.integer(size)

    def bind(self, name: str, value: Value) -> None:
        self.k.bound[name] = self.k.pure(arith.IndexCastOp, [value.ssa], INDEX)

    def check(self, left: Value, relation: Relation, right: Value, failure: str) -> None:
        if left.ssa is not right.ssa:
            holds = relation_holds(left, relation, right)
            self.k.require(holds, failure, RELATION_DETAILS[relation], left, right)


class Steps:
    """`launch` writes the launches of one fusion."""

    def __init__(
        self,
        k: HostBuilder,
        shapes: ShapeManager,
        buffers: Buffers,
        launch: Callable[[ap.FusionOp], None],
    ) -> None:
        self.k = k
        self.sizes = _Sizes(k, shapes)
        self.buffers = buffers
        self.launch = launch

    def block(self, block: Block) -> None:
        for op in block.ops:
            match op:
                case ap.ConstantOp() | ap.YieldOp() | RequireOp() | ReturnOp():
                    pass
                case ap.FusionOp():
                    self.launch(op)
                case ap.FindOp():
                    actual = self.read(op.source, len(op.values.data))
                    self.sizes.settle(op.values.data, actual, origin(op))
                case ap.AppendOp():
                    self.append(op)
                case ap.IfOp():
                    self.branch(op)
                case ap.LoopOp():
                    self.loop(op)
                case _:
                    raise Unsupported(f"{origin(op)} is not in a fusion, so it has no kernel")

    def read(self, value: SSAValue, count: int = 1) -> list[Value]:
        """The first elements of a tensor."""
        self.k.step(host.CheckStatusOp)
        memory = Memory(self.buffers.of(value), dtype_of(value), expr(0))
        return [self.k.load(memory + number) for number in range(count)]

    def append(self, op: ap.AppendOp) -> None:
        k = self.k
        buffers = self.buffers
        used = value_bytes(op.head)
        buffers.limit([op.result], origin(op))
        number = buffers.planned_growable(op.result)
        buffers.reserve(number, value_bytes(op.result), origin(op), kept=used)
        end = k.view(buffers.of(op.result), k.index(used), BYTE)
        k.step(host.CopyOp, [end, buffers.of(op.tail), k.index(value_bytes(op.tail))])

    def branch(self, op: ap.IfOp) -> None:
        stated = sizes_of(op.results)
        yielded = [sizes_of(op.yielded(block)) for block in op.blocks]
        unproved = [n for n, size in enumerate(stated) if any(side[n] != size for side in yielded)]

        def side(block: Block, sizes: Sequence[Expr]) -> list[Value]:
            with self.sizes.within(block):
                self.block(block)
                self.hand_on(op, block)
                return self.evaluate(sizes[n] for n in unproved)

        [condition] = self.read(op.operands[0])
        then, otherwise = (partial(side, *pair) for pair in zip(op.blocks, yielded, strict=True))
        actual = self.k.branch(condition, then, otherwise)
        self.sizes.settle([stated[n] for n in unproved], actual, origin(op))

    def loop(self, op: ap.LoopOp) -> None:
        """It carries whether to go on, the step, and each size that does not follow from that."""
        k = self.k
        block = op.body.block
        carried_axes = [(n, axis) for n in range(op.carried) for axis in op.open_axes(n)]

        def carried_sizes(values: Sequence[SSAValue]) -> list[Expr]:
            return [shape_of(values[n])[axis] for n, axis in carried_axes]

        def one_step(state: list[Value]) -> list[Value]:
            _, step, *sizes = state
            with self.sizes.within(block):
                stated = [op.step, *carried_sizes(block.args)]
                self.sizes.settle(stated, [step, *sizes], origin(op))
                self.block(block)
                assert block.last_op is not None
                again = self.goes_on(op, block.last_op.operands, step + 1)
                self.hand_on(op, block)
                return [again, step + 1, *self.evaluate(carried_sizes(op.yielded(block)))]

        zero = k.constant(0, INT64)
        starts = self.goes_on(op, op.operands, zero)
        initial = [starts, zero, *self.evaluate(carried_sizes(op.inputs))]
        _, trips, *last = k.repeat(initial, lambda state: state[0], one_step)
        self.sizes.settle([op.trips], [trips], origin(op))
        known = dict(zip(carried_axes, last, strict=True))
        actual = [
            known.get((n, axis)) or k.integer(size)
            for n in range(op.carried)
            for axis, size in enumerate(op.stated_at(op.trips, n))
        ]
        self.sizes.settle(sizes_of(op.results), actual, origin(op))

    def goes_on(self, op: ap.LoopOp, operands: Sequence[SSAValue], done: Value) -> Value:
        k = self.k
        if isinstance(op, ap.ForOp):
            return done.compare("lt", k.integer(op.trips))
        [is_wanted] = k.step(host.PollOp, (), [i1])
        k.require(Value(k, is_wanted, BOOL), f"{origin(op)} was interrupted")
        return self.read(operands[0])[0]

    def hand_on(self, op: ap.ControlOp, block: Block) -> None:
        """Swap what a block yields into the results' buffers."""
        sources = list(map(self.buffers.planned_growable, op.yielded(block)))
        for number, target in enumerate(map(self.buffers.planned_growable, op.results)):
            source = sources[number]
            if source != target:
                self.k.step(host.SwapOp, first=int_attr(source), second=int_attr(target))
                sources = [source if other == target else other for other in sources]

    def evaluate(self, sizes: Iterable[Expr]) -> list[Value]:
        return list(map(self.k.integer, sizes))
