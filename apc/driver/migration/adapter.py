"""The functions that a CPU's image exports today, on top of version 1's `apc_main` and its pool."""

from collections.abc import Iterable

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Region, SSAValue

from ap_dialects import host
from ap_dialects.host.attributes import THREADS
from ap_passes.lower.functions import Declarations, FunctionLowering, define_function
from ap_passes.lower.instructions import POINTER, Writer
from ap_passes.lower.program import ProgramLowering
from ap_passes.lower.run import RUN, FrameWord
from apc.runtime import pool_layout

_OLD_MAIN = "apc_main"
_OLD_POOL_BYTES = 8 * 2112
_OLD_BYTES_FOR_A_THREAD = 8 * 16
_OLD_FIRST_BUFFER_WORD = 64
_OLD_BUFFER_WORDS = 2


def pool_bytes_function(declared: Declarations) -> llvm.FuncOp:
    w = Writer(Block(arg_types=[i64]), declared)
    shares = w.add(llvm.MulOp(w.entry.args[0], w.integer(_OLD_BYTES_FOR_A_THREAD)))
    w.emit(llvm.ReturnOp, [w.add(llvm.AddOp(shares, w.integer(_OLD_POOL_BYTES)))], None)
    return define_function(pool_layout.BYTES, Region(w.block), i64, "external")


class RunAdapter(FunctionLowering):
    """Writes an `apc_run` that makes the old frame from the new one."""

    def __init__(self, program: ProgramLowering, declared: Declarations) -> None:
        super().__init__(Block(arg_types=[POINTER]), declared)
        self._program = program
        self._frame = self.writer.entry.args[0]
        self._first_output = FrameWord.FIRST_TENSOR + len(program.signature.inputs)
        self._pool = self._from_frame(FrameWord.POOL)
        self._plan = self._from_frame(FrameWord.PLAN)
        late = program.signature.all_of(host.LateOutputOp)
        self._reports = {op.position: self.writer.alloca(1 + len(op.shape), i64) for op in late}
        """Where the old code leaves a late output's growable buffer, and then its shape."""

    def lower(self, symbols: Iterable[str]) -> llvm.FuncOp:
        """`symbols` are in the old frame's order."""
        w = self.writer
        words = [*self._addresses(), *map(self._symbol, [str(THREADS), *symbols])]
        old_frame = w.alloca(len(words), i64)
        for number, value in enumerate(words):
            w.store(value, w.word(old_frame, number))
        status = w.external(_OLD_MAIN, [w.untyped(old_frame)], i64)
        with self.unless(w.compare("eq", status, w.integer(0))):
            w.emit(llvm.ReturnOp, [status], None)
        for op in self._program.signature.all_of(host.LateOutputOp):
            self._hand_over(op)
        w.emit(llvm.ReturnOp, [status], None)
        return define_function(RUN, self.region, i64, "external")

    def _addresses(self) -> list[SSAValue]:
        w = self.writer
        weights = w.load(self._from_frame(FrameWord.WEIGHTS), POINTER)
        inputs = map(self._from_frame, range(FrameWord.FIRST_TENSOR, self._first_output))
        outputs = map(self._output, range(len(self._program.signature.outputs)))
        return [self._pool, weights, self._from_frame(FrameWord.ARENA), *inputs, *outputs]

    def _output(self, position: int) -> SSAValue:
        if position in self._reports:
            return self.writer.untyped(self._reports[position])
        return self._from_frame(self._first_output + position)

    def _symbol(self, name: str) -> SSAValue:
        w = self.writer
        return w.load(w.word(self._plan, self._program.plan.word_of_symbol(name)), i64)

    def _from_frame(self, word: int) -> SSAValue:
        return self.writer.load(self.writer.word(self._frame, word), POINTER)

    def _hand_over(self, op: host.LateOutputOp) -> None:
        w = self.writer
        report = self._reports[op.position]
        buffer, *shape = [w.load(w.word(report, word), i64) for word in range(1 + len(op.shape))]
        buffers = w.word(self._pool, _OLD_FIRST_BUFFER_WORD)
        offset = w.add(llvm.MulOp(buffer, w.integer(_OLD_BUFFER_WORDS)))
        address = w.load(w.element(buffers, offset, i64), POINTER)
        w.store(address, w.word(self._frame, self._first_output + op.position))
        for word, size in enumerate(shape, self._program.plan.output_words[op.position]):
            w.store(size, w.word(self._plan, word))
