"""`apc_plan`, which checks the inputs' shapes and computes every size that they decide.

It works on one array of words, the plan, whose layout is in docs/reference/apc-format.md.
"""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import accumulate

from xdsl.dialects import llvm
from xdsl.dialects.builtin import i64
from xdsl.ir import Block, Operation, Region, SSAValue

from ap_dialects import host, index
from ap_dialects.host.attributes import THREADS
from ap_passes.lower.functions import Declarations, define_function
from ap_passes.lower.instructions import LOWERINGS, POINTER, Writer
from ap_passes.lower.signature import Signature, axis_symbol
from ap_passes.lower.size_functions import CHECK_WORDS
from ap_passes.lower.sizes import SizeWriter, new_overflow_flag

PLAN = "apc_plan"

_THREADS_WORD = 0
_ARENA_WORD = 1
_FIRST_SHAPE_WORD = 2


class Plan:
    """The host program's sizes that the inputs decide are computed here, and not in each run."""

    def __init__(self, signature: Signature, declared: Declarations, used: set[str]) -> None:
        self._signature = signature
        self._writer = Writer(Block(arg_types=[POINTER]), declared)
        self._words: dict[SSAValue, int] = {}
        ranks = [len(op.shape) for op in signature.outputs]
        first_output_word = _FIRST_SHAPE_WORD + len(signature.axes)
        *self.output_words, first_check_word = accumulate(ranks, initial=first_output_word)
        """Where each output's shape starts."""
        self.length = first_check_word + CHECK_WORDS * len(signature.checks)
        self.check_words = range(first_check_word, self.length, CHECK_WORDS)
        self._symbols: dict[str, SSAValue] = {}
        self._overflow = new_overflow_flag(self._writer)
        self._sizes = SizeWriter(self._writer, used, self._symbols, self._overflow)
        self._values: dict[SSAValue, SSAValue] = {}
        self._status = self._writer.integer(0)
        self._bind_symbols()
        self._check()
        self._size_memory()
        for op in signature.all_of(Operation):
            self._evaluate(op)

    def decides(self, value: SSAValue) -> bool:
        return value in self._values

    def word_of(self, value: SSAValue) -> int:
        """Where the plan has a size of the host program that it decides."""
        return self._keep(self._values[value])

    def has_symbol(self, name: str) -> bool:
        return name in self._symbols

    def word_of_symbol(self, name: str) -> int:
        return self._keep(self._symbols[name])

    def word_of_sum(self, number: int, values: Sequence[SSAValue] = ()) -> int:
        terms = [self._values[value] for value in values]
        if number or not terms:
            terms.append(self._writer.integer(number))
        return self._keep(reduce(partial(self._sizes.call, "add"), terms))

    def finish(self) -> llvm.FuncOp:
        self._note_overflow()
        self._writer.emit(llvm.ReturnOp, [self._status], None)
        return define_function(PLAN, Region(self._writer.block), i64, "external")

    def _keep(self, value: SSAValue) -> int:
        if value not in self._words:
            self._words[value] = self.length
            self._store(value, self.length)
            self.length += 1
        return self._words[value]

    def _address(self, word: int) -> SSAValue:
        return self._writer.word(self._writer.entry.args[0], word)

    def _store(self, value: SSAValue, word: int) -> None:
        self._writer.store(value, self._address(word))

    def _bind_symbols(self) -> None:
        signature = self._signature
        self._symbols[str(THREADS)] = self._writer.load(self._address(_THREADS_WORD), i64)
        for word, axis in enumerate(signature.axes, _FIRST_SHAPE_WORD):
            self._symbols[str(axis_symbol(axis))] = self._writer.load(self._address(word), i64)
        for name, axis in signature.sources.items():
            self._symbols[name] = self._symbols[str(axis_symbol(axis))]
        for name, size in signature.definitions.items():
            self._symbols[name] = self._sizes.size(size)

    def _check(self) -> None:
        """All are made, even after one has failed, so that the caller can search for sizes that
        meet some of them."""
        for number, check in enumerate(self._signature.checks):
            sides = [self._sizes.size(check.left), self._sizes.size(check.right)]
            if len(check.text) > 1:  # its message would show a wrong value
                self._note_overflow()
            words = self._address(self.check_words[number])
            code = self._writer.integer(number + 1)
            self._status = self._sizes.call(
                check.relation, self._writer.untyped(words), self._status, code, *sides
            )

    def _size_memory(self) -> None:
        sizes = {_ARENA_WORD: self._signature.arena_bytes}
        for op, first in zip(self._signature.outputs, self.output_words, strict=True):
            if isinstance(op, host.OutputOp):
                sizes |= dict(enumerate(op.shape, first))
        for word, size in sizes.items():
            self._store(self._sizes.size(size), word)

    def _note_overflow(self) -> None:
        self._status = self._sizes.call("note_overflow", self._overflow, self._status)

    def _evaluate(self, op: Operation) -> None:
        if not isinstance(op, host.SizeOp | index.ConstantOp | index.BinaryOp):
            return
        if not all(map(self.decides, op.operands)):
            return
        operands = [self._values[operand] for operand in op.operands]
        if isinstance(op, host.SizeOp):
            self._values[op.result] = self._sizes.size_op(op, operands)
        else:
            self._values[op.result] = LOWERINGS[type(op)](self._writer, op, operands, i64)
