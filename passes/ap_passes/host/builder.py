"""The builder that the host program is written with."""

from collections.abc import Callable, Collection, Sequence

from xdsl.ir import Attribute, Operation, SSAValue

from ap_dialects import host
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr, Int, Role, expr, symbol
from ap_dialects.host.attributes import THREADS, texts_attr
from ap_dialects.index import INDEX
from ap_dialects.target import Target
from ap_dialects.tensors import DType
from ap_passes.kernel.builder import Builder, memory_type
from ap_passes.kernel.values import Value

Meaning = Callable[[str], Expr | SSAValue]
"""What a symbol stands for: one of the model's that the inputs decide, or a computed size."""


class HostBuilder(Builder):
    """A size is one `host.size`, however long its expression."""

    def __init__(self, target: Target, given: Collection[str]) -> None:
        super().__init__(target)
        self.given_symbols = {*given, *THREADS.symbols}
        self.bound: dict[str, SSAValue] = {}
        """The data-dependent symbols that have got their values."""
        self._properties: dict[Expr, dict[str, Attribute]] = {}

    def is_given(self, *sizes: Expr) -> bool:
        """Whether the inputs' shapes decide these sizes."""
        return all(size.symbols <= self.given_symbols for size in sizes)

    def meaning(self, name: str) -> Expr | SSAValue:
        if name in self.given_symbols:
            return symbol(name)
        if name not in self.bound:
            raise InvalidProgram(f"the size {name} is used before anything has found it")
        return self.bound[name]

    def index(self, value: Int) -> SSAValue:
        return self.size(expr(value), self.meaning)

    def size(self, value: Expr, meaning: Meaning) -> SSAValue:
        if not value.symbols:
            return self.index_constant(value.offset)
        operands: list[SSAValue] = []
        renaming: dict[str, Expr] = {}
        for name in sorted(value.symbols):
            stands_for = meaning(name)
            if isinstance(stands_for, Expr):
                renaming[name] = stands_for
            else:
                renaming[name] = symbol(Role.OPERAND.name_of(len(operands)))
                operands.append(stands_for)
        if operands and value.is_symbol:
            return operands[0]
        value = value.substitute(renaming)
        if value not in self._properties:
            self._properties[value] = {"sizes": host.SizesAttr.of(value)}
        return self.pure(host.SizeOp, operands, INDEX, self._properties[value])

    def formula(self, function: Callable[..., Expr], *sizes: SSAValue) -> SSAValue:
        """A function on expressions, applied to computed sizes."""
        operands = {Role.OPERAND.name_of(number): size for number, size in enumerate(sizes)}
        return self.size(function(*map(symbol, operands)), operands.__getitem__)

    def view(self, buffer: SSAValue, offset: SSAValue, dtype: DType) -> SSAValue:
        return self.pure(host.ViewOp, [buffer, offset], memory_type(dtype))

    def step(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        **properties: Attribute,
    ) -> Sequence[SSAValue]:
        """An op that happens at this point of the run."""
        return self.place(kind.create(operands=operands, result_types=types, properties=properties))

    def declare(
        self,
        kind: type[Operation],
        operands: Sequence[SSAValue] = (),
        types: Sequence[Attribute] = (),
        **properties: Attribute,
    ) -> Sequence[SSAValue]:
        """An op that holds for the whole run."""
        op = kind.create(operands=operands, result_types=types, properties=properties)
        return self.place(op, depth=0)

    def require(self, holds: Value, message: str, detail: str = "", *shown: Value) -> None:
        """The run ends here unless the condition holds."""
        operands = [holds.ssa, *(value.ssa for value in shown)]
        self.step(host.CheckOp, operands, text=message_attr(message, detail))


def message_attr(message: str, detail: str) -> Attribute:
    """The parts around the values. Only `detail` has a `{}` for each, so a name stays text."""
    first, *rest = detail.split("{}")
    return texts_attr([f"{message}: {first}" if detail else message, *rest])
