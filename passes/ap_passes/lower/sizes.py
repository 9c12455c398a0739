"""Expressions as calls of the size functions."""

from collections.abc import Mapping
from functools import reduce

from xdsl.dialects.builtin import i64
from xdsl.ir import SSAValue

from ap_dialects import host
from ap_dialects.errors import InvalidProgram, blamed_on
from ap_dialects.expr import Atom, Expr, Role
from ap_dialects.support.locations import place
from ap_passes.lower.instructions import Writer
from ap_passes.lower.size_functions import CHECKED, LARGEST, function_name


class SizeWriter:
    """Each step is computed once, so one of these serves straight-line code."""

    def __init__(
        self, writer: Writer, used: set[str], symbols: Mapping[str, SSAValue], overflow: SSAValue
    ) -> None:
        """`used` gains the operations whose functions the module has to define, and `overflow`
        is the address of their flag."""
        self._overflow = overflow
        self._writer = writer
        self._used = used
        self._symbols = symbols
        self._steps: dict[tuple[str | SSAValue, ...], SSAValue] = {}
        self._atoms: dict[Atom, SSAValue] = {}

    def call(self, operation: str, *operands: SSAValue) -> SSAValue:
        step = (operation, *operands)
        if step not in self._steps:
            self._used.add(operation)
            arguments = (self._overflow, *operands) if operation in CHECKED else operands
            self._steps[step] = self._writer.call(function_name(operation), arguments, i64)
        return self._steps[step]

    def size_op(self, op: host.SizeOp, operands: list[SSAValue]) -> SSAValue:
        named = {Role.OPERAND.name_of(number): value for number, value in enumerate(operands)}
        with blamed_on(place(op)):
            return self.size(op.sizes.data[0], named)

    def size(self, value: Expr, operands: Mapping[str, SSAValue] = {}) -> SSAValue:
        terms: list[SSAValue] = []
        for monomial, factor in sorted(value.terms.items()):
            factors = [self._atom(atom, operands) for atom in monomial]
            if factor != 1 or not factors:
                factors.append(self._number(factor))
            terms.append(self._fold("multiply", factors))
        return self._fold("add", terms) if terms else self._number(0)

    def _number(self, number: int) -> SSAValue:
        if -LARGEST - 1 <= number <= LARGEST:
            return self._writer.integer(number)
        largest = self._writer.integer(LARGEST)
        return self.call("add", largest, largest)  # which sets the flag

    def _fold(self, operation: str, values: list[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.call(operation, a, b), values)

    def _atom(self, atom: Atom, operands: Mapping[str, SSAValue]) -> SSAValue:
        if not operands.keys().isdisjoint(atom.symbols):
            return operands[atom] if atom.kind == "symbol" else self._function(atom, operands)
        if atom.kind == "symbol":
            if atom not in self._symbols:
                raise InvalidProgram(f"nothing gives the size {atom} a value")
            return self._symbols[atom]
        if atom not in self._atoms:
            self._atoms[atom] = self._function(atom, {})
        return self._atoms[atom]

    def _function(self, atom: Atom, operands: Mapping[str, SSAValue]) -> SSAValue:
        arguments = [self.size(argument, operands) for argument in atom.args]
        if len(arguments) == 1:
            return self.call(atom.kind, *arguments)
        return self._fold(atom.kind, arguments)


def new_overflow_flag(writer: Writer) -> SSAValue:
    flag = writer.untyped(writer.alloca(1, i64))
    writer.store(writer.integer(0), flag)
    return flag
