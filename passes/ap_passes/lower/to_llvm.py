"""Lowers scheduled functions to the `llvm` dialect, in one sweep that builds each anew."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func, llvm, scf
from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, ModuleOp, UnitAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ap_dialects import ap
from ap_dialects.errors import Unsupported
from ap_dialects.program import MAIN
from ap_passes.lower.instructions import LOWERINGS, POINTER, Writer, lower_type

ENTRY = "apc_main"
"""Takes the address of `main`'s arguments, each in 8 bytes."""
LAUNCH = "apc_launch"
"""The thread pool's function: pool, task, frame, items, grain, number. The back end defines it."""
_DIRECT = 3
"""A task is given its range and its thread directly, and the rest through a frame."""


class FunctionLowering:
    def __init__(self, body: Block, declared: dict[str, llvm.LLVMFunctionType]) -> None:
        self.region = Region(entry := _block_like(body.args))
        self.writer = Writer(entry, declared)
        self.values: dict[SSAValue, SSAValue] = dict(zip(body.args, entry.args, strict=True))
        launches = [op for op in body.walk() if isinstance(op, ap.LaunchOp)]
        self.launch_numbers = {op: number for number, op in enumerate(launches)}
        if launches:
            self.frame = self.writer.alloca(max(len(op.arguments) for op in launches), i64)
        self.writer.emit(llvm.ReturnOp, self.block(body), None)

    def block(self, block: Block) -> list[SSAValue]:
        """Lower a block's ops, and return the operands of its terminator."""
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            if op is block.last_op:
                return operands
            self.values.update(zip(op.results, self.op(op, operands), strict=False))
        return []

    def op(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        if (lowering := LOWERINGS.get(type(op))) is not None:
            return [
                lowering(
                    self.writer, op, operands, lower_type(op.results[0].type) if op.results else i64
                )
            ]
        match op:
            case scf.ForOp():
                return self.loop(op, operands)
            case scf.WhileOp():
                return self.repeat(op, operands)
            case scf.IfOp():
                return self.branch(op, operands[0])
            case func.CallOp():
                result = next(map(lower_type, op.result_types), None)
                return [self.writer.external(op.callee.string_value(), operands, result)]
            case ap.StopOp():
                return self.stop(*operands)
            case ap.LaunchOp():
                return self.launch(op, operands)
            case _:
                raise Unsupported(f"{op.name} cannot be lowered to the llvm dialect")

    def enter(self, block: Block) -> None:
        self.region.add_block(block)
        self.writer.block = block

    def loop(self, op: scf.ForOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        """Tested once before and then at the bottom, which is the form that LLVM wants."""
        w, (start, stop, step, *initial) = self.writer, operands
        body, done = _block_like(op.body.block.args), _block_like(op.results)
        w.add(llvm.CondBrOp(w.compare("slt", start, stop), body, [start, *initial], done, initial))
        self.enter(body)
        self.values.update(zip(op.body.block.args, body.args, strict=True))
        carried = self.block(op.body.block)
        following = w.add(llvm.AddOp(body.args[0], step, overflow=_NO_SIGNED_WRAP))
        w.add(
            llvm.CondBrOp(
                w.compare("slt", following, stop), body, [following, *carried], done, carried
            )
        )
        self.enter(done)
        return done.args

    def repeat(self, op: scf.WhileOp, initial: list[SSAValue]) -> Sequence[SSAValue]:
        before, after = op.before_region.block, op.after_region.block
        test, body, done = map(_block_like, (before.args, after.args, op.results))
        self.writer.add(llvm.BrOp(test, *initial))
        self.enter(test)
        self.values.update(zip(before.args, test.args, strict=True))
        holds, *passed = self.block(before)
        self.writer.add(llvm.CondBrOp(holds, body, passed, done, passed))
        self.enter(body)
        self.values.update(zip(after.args, body.args, strict=True))
        carried = self.block(after)
        self.writer.add(llvm.BrOp(test, *carried))
        self.enter(done)
        return done.args

    def branch(self, op: scf.IfOp, condition: SSAValue) -> Sequence[SSAValue]:
        sides, done = (Block(), Block()), _block_like(op.results)
        self.writer.add(llvm.CondBrOp(condition, sides[0], [], sides[1], []))
        for side, region in zip(sides, op.regions, strict=True):
            self.enter(side)
            results = self.block(region.block) if region.blocks else []
            self.writer.add(llvm.BrOp(done, *results))
        self.enter(done)
        return done.args

    def stop(self, holds: SSAValue, status: SSAValue) -> Sequence[SSAValue]:
        goes_on, stops = Block(), Block()
        self.writer.add(llvm.CondBrOp(holds, goes_on, [], stops, []))
        self.enter(stops)
        self.writer.emit(llvm.ReturnOp, [status], None)
        self.enter(goes_on)
        return []

    def launch(self, op: ap.LaunchOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        w, (pool, items, grain, *arguments) = self.writer, operands
        for number, argument in enumerate(arguments):
            w.store(argument, w.element(self.frame, w.integer(number), i64))
        task = w.add(llvm.AddressOfOp(_task_name(op.kernel.string_value()), POINTER))
        number = w.integer(self.launch_numbers[op])
        w.external(LAUNCH, [pool, task, self.frame, items, grain, number], None)
        return []


_NO_SIGNED_WRAP = llvm.OverflowAttr([llvm.OverflowFlag.NO_SIGNED_WRAP])


def _block_like(values: Sequence[SSAValue]) -> Block:
    return Block(arg_types=[lower_type(value.type) for value in values])


def _task_name(kernel: str) -> str:
    return f"{kernel}_task"


def define_function(
    name: str, body: Region, result: Attribute | None, linkage: str = "internal"
) -> llvm.FuncOp:
    """No two pointers that a function is given reach the same memory, unless it only reads it."""
    types, distinct = body.blocks[0].arg_types, {"llvm.noalias": UnitAttr()}
    attributes = ArrayAttr(DictionaryAttr(distinct if type == POINTER else {}) for type in types)
    signature = llvm.LLVMFunctionType(types, result)
    return llvm.FuncOp(
        name, signature, llvm.LinkageAttr(linkage), body=body, other_props={"arg_attrs": attributes}
    )


def _unpacking(callee: llvm.FuncOp, result: Attribute | None, direct: int) -> Region:
    """The body of a function that reads most of the callee's arguments from a frame."""
    w = Writer(Block(arg_types=[POINTER, *[i64] * direct]), {})
    frame, arguments = w.block.args[0], list[SSAValue](w.block.args[1:])
    for number, type in enumerate(callee.function_type.inputs.data[direct:]):
        arguments.append(w.load(w.element(frame, w.integer(number), i64), type))
    returned = w.call(callee.sym_name.data, arguments, result)
    w.emit(llvm.ReturnOp, [] if result is None else [returned], None)
    return Region(w.block)


@dataclass(frozen=True)
class LowerToLlvmPass(ModulePass):
    """Lower kernels and their launches to the `llvm` dialect. Any other op is an error."""

    name = "ap-lower-to-llvm"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block, declared, lowered = (
            op.body.block,
            dict[str, llvm.LLVMFunctionType](),
            list[llvm.FuncOp](),
        )
        for function in list(block.ops):
            if not isinstance(function, func.FuncOp):
                raise Unsupported(f"{function.name} cannot be lowered to the llvm dialect")
            if function.is_declaration:  # declared anew where it is called
                block.detach_op(function)
                continue
            name, result = (
                function.sym_name.data,
                next(map(lower_type, function.function_type.outputs), None),
            )
            lowered.append(
                callee := define_function(
                    name, FunctionLowering(function.body.block, declared).region, result
                )
            )
            if name == MAIN:
                lowered.append(
                    define_function(ENTRY, _unpacking(callee, result, 0), result, "external")
                )
            else:
                lowered.append(
                    define_function(_task_name(name), _unpacking(callee, result, _DIRECT), result)
                )
            block.detach_op(function)
        external = llvm.LinkageAttr("external")
        block.add_ops(
            [*(llvm.FuncOp(name, type, external) for name, type in declared.items()), *lowered]
        )
