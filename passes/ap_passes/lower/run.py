"""`apc_run`: a CPU's host program in the `llvm` dialect.

It takes one array of addresses, the frame, whose layout is in docs/reference/apc-format.md.
"""

from collections.abc import Sequence
from enum import IntEnum

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i1, i8, i64
from xdsl.ir import Block, Operation, SSAValue

from ap_dialects import host, index
from ap_passes.lower.functions import Declarations, FunctionLowering, define_function
from ap_passes.lower.instructions import POINTER
from ap_passes.lower.interface import Interface, kernel_name
from ap_passes.lower.plan import Plan
from ap_passes.lower.signature import Signature
from ap_passes.lower.sizes import SizeWriter, new_overflow_flag

RUN = "apc_run"

# The back end defines these. Each takes the pool first.
LAUNCH = "apc_launch"
GROWABLE = "apc_cell"
RESERVE = "apc_reserve"
SWAP = "apc_swap"
GOES_ON = "apc_goes_on"


class FrameWord(IntEnum):
    POOL = 0
    WEIGHTS = 1
    ARENA = 2
    PLAN = 3
    STATUS = 4
    FIRST_TENSOR = 5


def task_name(kernel: str) -> str:
    """Of the function that the pool calls, which reads the kernel's arguments from an array."""
    return f"{kernel}_task"


class RunLowering(FunctionLowering):
    def __init__(
        self,
        signature: Signature,
        plan: Plan,
        interface: Interface,
        declared: Declarations,
        used: set[str],
    ) -> None:
        super().__init__(Block(arg_types=[POINTER]), declared)
        self._signature = signature
        self._plan = plan
        self._interface = interface
        self._used = used
        w = self.writer
        self._frame = w.entry.args[0]
        self._pool = self._from_frame(FrameWord.POOL)
        self._weights = self._from_frame(FrameWord.WEIGHTS)
        self._planned = self._from_frame(FrameWord.PLAN)
        self._status = self._from_frame(FrameWord.STATUS)
        longest = max((len(op.arguments) for op in signature.all_of(host.LaunchOp)), default=0)
        self._arguments = w.alloca(max(longest, 1), i64)
        self._argument_words = [w.untyped(w.word(self._arguments, n)) for n in range(longest)]
        self._symbols = self._load_symbols()
        self._overflow = new_overflow_flag(w)

    def lower(self) -> llvm.FuncOp:
        w = self.writer
        w.store(w.integer(0), self._status)
        self.block(self._signature.main.body.block)
        w.emit(llvm.ReturnOp, [w.load(self._status, i64)], None)
        return define_function(RUN, self.region, i64, "external")

    def _from_frame(self, word: int) -> SSAValue:
        return self.writer.load(self.writer.word(self._frame, word), POINTER)

    def _from_plan(self, word: int) -> SSAValue:
        return self.writer.load(self.writer.word(self._planned, word), i64)

    def _load_symbols(self) -> dict[str, SSAValue]:
        """Those in the sizes that depend on data too."""
        ops = self._signature.all_of(host.SizeOp)
        late = [op.sizes.data[0] for op in ops if not self._plan.decides(op.result)]
        names = {name for size in late for name in size.symbols if self._plan.has_symbol(name)}
        return {name: self._from_plan(self._plan.word_of_symbol(name)) for name in sorted(names)}

    def value(self, operand: SSAValue) -> SSAValue:
        """A planned size is loaded where it is used, and so holds no register in between."""
        if operand not in self.values:
            return self._from_plan(self._plan.word_of(operand))
        return self.values[operand]

    def is_needed(self, op: Operation) -> bool:
        is_planned = isinstance(op, host.SizeOp | index.BinaryOp) and self._plan.decides(op.result)
        return not is_planned

    def op(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        w = self.writer
        match op:
            case host.SymbolOp() | host.RequireOp():
                return []
            case host.SizeOp():
                return [self._data_dependent_size(op, operands)]
            case host.InputOp():
                return [self._from_frame(FrameWord.FIRST_TENSOR + op.position)]
            case host.OutputOp():
                return [self._from_frame(self._output_word(op.position))]
            case host.LateOutputOp():
                return self._late_output(op, operands)
            case host.WeightOp():
                return [w.load(w.word(self._weights, self._interface.weights[op]), POINTER)]
            case host.ArenaOp():
                return [self._from_frame(FrameWord.ARENA)]
            case host.ViewOp():
                return [w.untyped(w.element(operands[0], operands[1], i8))]
            case host.GrowableOp():
                return [
                    w.external(GROWABLE, [self._pool, w.integer(op.number.value.data)], POINTER)
                ]
            case host.ReserveOp():
                number = w.integer(op.number.value.data)
                return [w.external(RESERVE, [self._pool, number, *operands], i1)]
            case host.SwapOp():
                numbers = [w.integer(number.value.data) for number in (op.first, op.second)]
                return [w.external(SWAP, [self._pool, *numbers], None)]
            case host.CopyOp():
                return [w.external("memcpy", operands, POINTER)]
            case host.PollOp():
                return [w.external(GOES_ON, [self._pool], i1)]
            case host.LaunchOp():
                return self._launch(op, operands)
            case host.StatusOp():
                return [self._status]
            case host.FailureOp():
                return [w.integer(self._interface.failures[op]), self._shown_words(op)]
            case host.CheckOp():
                return self._check(op, operands)
            case host.CheckStatusOp():
                status = w.load(self._status, i64)
                with self.unless(w.compare("eq", status, w.integer(0))):
                    w.emit(llvm.ReturnOp, [status], None)
                return []
            case _:
                return super().op(op, operands)

    def _data_dependent_size(self, op: host.SizeOp, operands: list[SSAValue]) -> SSAValue:
        w = self.writer
        size = SizeWriter(w, self._used, self._symbols, self._overflow).size_op(op, operands)
        with self.unless(w.compare("eq", w.load(self._overflow, i64), w.integer(0))):
            w.emit(llvm.ReturnOp, [w.integer(self._interface.overflow_code())], None)
        return size

    def _output_word(self, position: int) -> int:
        return FrameWord.FIRST_TENSOR + len(self._signature.inputs) + position

    def _late_output(self, op: host.LateOutputOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        w = self.writer
        address, *sizes = operands
        w.store(address, w.word(self._frame, self._output_word(op.position)))
        for word, size in enumerate(sizes, self._plan.output_words[op.position]):
            w.store(size, w.word(self._planned, word))
        return []

    def _launch(self, op: host.LaunchOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        w = self.writer
        items, grain, *arguments = operands
        for argument, word in zip(arguments, self._argument_words, strict=False):
            w.store(argument, word)
        task = w.add(llvm.AddressOfOp(task_name(kernel_name(op.kernel)), POINTER))
        number = w.integer(self._interface.add_launch(op, op.kernel))
        w.external(LAUNCH, [self._pool, task, self._arguments, items, grain, number], None)
        return []

    def _shown_words(self, op: Operation) -> SSAValue:
        w = self.writer
        return w.untyped(w.word(self._status, self._interface.first_shown_word(op)))

    def _check(self, op: host.CheckOp, operands: list[SSAValue]) -> Sequence[SSAValue]:
        w = self.writer
        holds, *shown = operands
        with self.unless(holds):
            for word, value in enumerate(shown, self._interface.first_shown_word(op)):
                w.store(value, w.word(self._status, word))
            w.emit(llvm.ReturnOp, [w.integer(self._interface.failures[op])], None)
        return []
