"""Lowers a function to the `llvm` dialect, in one sweep that builds it anew."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from xdsl.dialects import func, llvm, scf
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from ap_dialects.errors import Unsupported
from ap_passes.lower.instructions import LOWERINGS, POINTER, Edge, Writer, lower_type

Declarations: TypeAlias = dict[str, llvm.LLVMFunctionType]
"""The functions that a module calls and does not define."""


class FunctionLowering:
    def __init__(self, entry: Block, declared: Declarations) -> None:
        self.region = Region(entry)
        self.writer = Writer(entry, declared)
        self.values: dict[SSAValue, SSAValue] = {}

    @classmethod
    def lower_body(cls, body: Block, declared: Declarations) -> Region:
        lowering = cls(_block_like(body.args), declared)
        lowering.values.update(zip(body.args, lowering.writer.entry.args, strict=True))
        lowering.writer.emit(llvm.ReturnOp, lowering.block(body), None)
        return lowering.region

    def value(self, operand: SSAValue) -> SSAValue:
        return self.values[operand]

    def is_needed(self, op: Operation) -> bool:
        return True

    def block(self, block: Block) -> list[SSAValue]:
        """Lower a block's ops, and return the operands of its terminator."""
        terminator = block.last_op
        for op in filter(self.is_needed, block.ops):
            operands = list(map(self.value, op.operands))
            if op is terminator:
                return operands
            self.values.update(zip(op.results, self.op(op, operands), strict=False))
        return []

    def op(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        if (lowering := LOWERINGS.get(type(op))) is not None:
            result = lower_type(op.results[0].type) if op.results else i64
            return [lowering(self.writer, op, operands, result)]
        match op:
            case scf.ForOp():
                return self.loop(op, operands)
            case scf.WhileOp():
                return self.repeat(op, operands)
            case scf.IfOp():
                return self.branch(op, operands[0])
            case _:
                raise Unsupported(f"{op.name} cannot be lowered to the llvm dialect")

    def enter(self, block: Block) -> None:
        self.region.add_block(block)
        self.writer.block = block

    def loop(self, op: scf.ForOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        """Tested once before and then at the bottom, which is the form that LLVM wants."""
        w = self.writer
        start, stop, step, *initial = operands
        body = _block_like(op.body.block.args)
        done = _block_like(op.results)
        w.branch(w.compare("slt", start, stop), Edge(body, [start, *initial]), Edge(done, initial))
        self.enter(body)
        self.values.update(zip(op.body.block.args, body.args, strict=True))
        carried = self.block(op.body.block)
        following = w.increment(body.args[0], step)
        goes_on = w.compare("slt", following, stop)
        w.branch(goes_on, Edge(body, [following, *carried]), Edge(done, carried))
        self.enter(done)
        return done.args

    def repeat(self, op: scf.WhileOp, initial: list[SSAValue]) -> Sequence[SSAValue]:
        before = op.before_region.block
        after = op.after_region.block
        test, body, done = map(_block_like, (before.args, after.args, op.results))
        self.writer.jump(test, initial)
        self.enter(test)
        self.values.update(zip(before.args, test.args, strict=True))
        holds, *passed = self.block(before)
        self.writer.branch(holds, Edge(body, passed), Edge(done, passed))
        self.enter(body)
        self.values.update(zip(after.args, body.args, strict=True))
        carried = self.block(after)
        self.writer.jump(test, carried)
        self.enter(done)
        return done.args

    def branch(self, op: scf.IfOp, condition: SSAValue) -> Sequence[SSAValue]:
        sides = Block(), Block()
        done = _block_like(op.results)
        self.writer.branch(condition, Edge(sides[0]), Edge(sides[1]))
        for side, region in zip(sides, op.regions, strict=True):
            self.enter(side)
            results = self.block(region.block) if region.blocks else []
            self.writer.jump(done, results)
        self.enter(done)
        return done.args

    @contextmanager
    def unless(self, holds: SSAValue) -> Generator[None]:
        """For code that runs if the condition is false, and ends in a return."""
        goes_on = Block()
        stops = Block()
        self.writer.branch(holds, Edge(goes_on), Edge(stops))
        self.enter(stops)
        yield
        self.enter(goes_on)


def _block_like(values: Sequence[SSAValue]) -> Block:
    return Block(arg_types=[lower_type(value.type) for value in values])


def lower_function(function: func.FuncOp, declared: Declarations) -> llvm.FuncOp:
    result = next(map(lower_type, function.function_type.outputs), None)
    body = FunctionLowering.lower_body(function.body.block, declared)
    return define_function(function.sym_name.data, body, result, "internal")


def define_function(name: str, body: Region, result: Attribute | None, linkage: str) -> llvm.FuncOp:
    """No two pointers that a function is given reach the same memory, unless it only reads it."""
    types = body.blocks[0].arg_types
    distinct = {"llvm.noalias": UnitAttr()}
    attributes = ArrayAttr(DictionaryAttr(distinct if type == POINTER else {}) for type in types)
    signature = llvm.LLVMFunctionType(types, result)
    return llvm.FuncOp(
        name, signature, llvm.LinkageAttr(linkage), body=body, other_props={"arg_attrs": attributes}
    )
