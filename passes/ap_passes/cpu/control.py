"""The entry point's own steps: branches, loops, appends, and reading sizes from data."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from xdsl.dialects import arith
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, SSAValue

from ap_dialects import ap
from ap_dialects.errors import InvalidProgram, Unsupported
from ap_dialects.expr import Expr
from ap_dialects.index import INDEX
from ap_dialects.shape import Relation, RequireOp
from ap_dialects.shape_manager.binding import Bindings, sizes_of
from ap_dialects.support.failures import RELATION_DETAILS
from ap_dialects.support.locations import origin
from ap_dialects.tensors import INT64, shape_of
from ap_passes.cpu.host import BYTE, GOES_ON, SWAP, Host
from ap_passes.kernel.builder import Buffer, memory_type
from ap_passes.kernel.failures import Detail
from ap_passes.kernel.values import Value
from ap_passes.memory.plan import value_bytes


class _Sizes(Bindings[Value]):
    def __init__(self, host: Host) -> None:
        self.host, self.k = host, host.entry
        given = host.shapes.minimum.keys() - host.shapes.data_dependent
        super().__init__(given, host.shapes.conditions)

    def evaluate(self, size: Expr) -> Value:
        return self.k.integer(size)

    def bind(self, name: str, value: Value) -> None:
        self.k.sizes[name] = self.k.pure(arith.IndexCastOp, [value.ssa], INDEX)

    def check(self, left: Value, relation: Relation, right: Value, failure: str) -> None:
        if left.ssa is not right.ssa:
            holds = left.compare("ge" if relation == "at_least" else "eq", right)
            if relation == "broadcasts_with":
                holds = holds | left.compare("eq", 1) | right.compare("eq", 1)
            self.host.require(holds, failure, Detail(RELATION_DETAILS[relation], (left, right)))


class Steps:
    """Writes the entry point. `schedule` writes the kernels of one fusion."""

    def __init__(self, host: Host, schedule: Callable[[ap.FusionOp], None]) -> None:
        self.host, self.k, self.schedule = host, host.entry, schedule
        self.sizes = _Sizes(host)

    def block(self, block: Block) -> None:
        for op in block.ops:
            match op:
                case ap.ConstantOp() | ap.YieldOp() | RequireOp() | ReturnOp():
                    pass
                case ap.FusionOp():
                    self.schedule(op)
                case ap.FindOp():
                    actual = self.host.read(op.source, len(op.values.data))
                    self.sizes.settle(op.values.data, actual, origin(op))
                case ap.AppendOp():
                    self.append(op)
                case ap.IfOp():
                    self.branch(op)
                case ap.LoopOp():
                    self.loop(op)
                case _:
                    raise Unsupported(f"{origin(op)} is not in a fusion, so it has no kernel")

    def append(self, op: ap.AppendOp) -> None:
        host, used = self.host, value_bytes(op.head)
        host.limit([op.result], origin(op))
        host.reserve(self.cell(op.result), value_bytes(op.result), origin(op), kept=used)
        end, tail = (host.memory(value).home for value in (op.result, op.tail))
        assert isinstance(end, Buffer) and isinstance(tail, Buffer)
        places = replace(end, start=used, dtype=BYTE), replace(tail, dtype=BYTE)
        arguments = map(host.address, (*places, value_bytes(op.tail)))
        host.call("memcpy", list(arguments), memory_type(BYTE))

    def branch(self, op: ap.IfOp) -> None:
        stated, sides = sizes_of(op.results), [sizes_of(op.yielded(b)) for b in op.blocks]
        open_ = [n for n, size in enumerate(stated) if any(side[n] != size for side in sides)]

        def side(block: Block, sizes: Sequence[Expr]) -> list[Value]:
            with self.sizes.within(block):
                self.block(block)
                self.hand_on(op, block)
                return self.evaluate(sizes[n] for n in open_)

        [condition] = self.host.read(op.operands[0])
        actual = self.k.branch(
            condition, *(partial(side, *both) for both in zip(op.blocks, sides, strict=True))
        )
        self.sizes.settle([stated[n] for n in open_], actual, origin(op))

    def loop(self, op: ap.LoopOp) -> None:
        """The state is whether to go on, the step, and each size that does not follow from it."""
        block, k = op.body.block, self.k
        open_ = [(n, axis) for n in range(op.carried) for axis in op.open_axes(n)]
        stated, first, following = (
            [shape_of(values[n])[axis] for n, axis in open_]
            for values in (block.args, op.inputs, op.yielded(block))
        )

        def goes_on(operands: Sequence[SSAValue], done: Value) -> Value:
            if isinstance(op, ap.ForOp):
                return done.compare("lt", k.integer(op.trips))
            self.host.require(self.host.ask(GOES_ON), f"{origin(op)} was interrupted")
            return self.host.read(operands[0])[0]

        def one_step(state: list[Value]) -> list[Value]:
            with self.sizes.within(block):
                self.sizes.settle([op.step, *stated], state[1:], origin(op))
                self.block(block)
                assert block.last_op is not None
                again = goes_on(block.last_op.operands, state[1] + 1)
                self.hand_on(op, block)
                return [again, state[1] + 1, *self.evaluate(following)]

        zero = k.constant(0, INT64)
        initial = [goes_on(op.operands, zero), zero, *self.evaluate(first)]
        _, trips, *last = k.repeat(initial, lambda state: state[0], one_step)
        self.sizes.settle([op.trips], [trips], origin(op))
        known = dict(zip(open_, last, strict=True))
        actual = [
            known.get((n, axis)) or k.integer(size)
            for n in range(op.carried)
            for axis, size in enumerate(op.stated_at(op.trips, n))
        ]
        self.sizes.settle(sizes_of(op.results), actual, origin(op))

    def hand_on(self, op: ap.ControlOp, block: Block) -> None:
        """Swap what a block yields into the results' cells."""
        places = list(map(self.cell, op.yielded(block)))
        for number, target in enumerate(map(self.cell, op.results)):
            if (source := places[number]) != target:
                cells = map(self.k.index, (source, target))
                self.host.call(SWAP, [self.k.blocks["pool"], *cells])
                places = [source if place == target else place for place in places]

    def cell(self, value: SSAValue) -> int:
        if (cell := self.host.cell(value)) is None:
            raise InvalidProgram("the module has no memory plan: run ap-plan-memory")
        return cell

    def evaluate(self, sizes: Iterable[Expr]) -> list[Value]:
        return list(map(self.k.integer, sizes))
