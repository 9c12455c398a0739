"""Between expressions and `index` ops. Index programs and kernels share this one translator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, cast

from xdsl.ir import Block, Operation, Region, SSAValue

from ap_dialects import index
from ap_dialects.expr import Atom, Expr, expr, from_atom, maximum, minimum
from ap_dialects.expr.indexing import Index, Shape, at, coordinates, flatten, ranges_of
from ap_dialects.ranges import Ranges
from ap_dialects.shape import SizeOp


class Translator(ABC):
    """Emits the arithmetic of expressions. A subclass says where ops go and what symbols are."""

    ranges: Ranges

    @abstractmethod
    def index_constant(self, value: int) -> SSAValue: ...

    @abstractmethod
    def index_binary(self, kind: type[index.BinaryOp], a: SSAValue, b: SSAValue) -> SSAValue: ...

    @abstractmethod
    def given(self, atom: Atom) -> SSAValue | None:
        """The value of a symbol, or of any other atom that need not be computed here."""

    def depth(self, value: SSAValue) -> int:
        """Values of lesser depth are combined first, so that they can leave inner loops."""
        return 0

    def positive(self, divisor: Expr) -> Expr:
        return divisor

    def translate(self, value: Expr) -> SSAValue:
        terms: list[SSAValue] = []
        for monomial, factor in sorted(value.terms.items()):
            if monomial:
                scale = [self.index_constant(factor)] if factor != 1 else []
                terms.append(self._combine(index.MulOp, [*map(self._atom, monomial), *scale]))
        if not terms:
            return self.index_constant(value.offset)
        result = self._combine(index.AddOp, terms)
        if value.offset:  # last, where it becomes the displacement of an address
            return self.index_binary(index.AddOp, result, self.index_constant(value.offset))
        return result

    def _combine(self, kind: type[index.BinaryOp], values: Iterable[SSAValue]) -> SSAValue:
        return reduce(lambda a, b: self.index_binary(kind, a, b), sorted(values, key=self.depth))

    def _atom(self, atom: Atom) -> SSAValue:
        if (value := self.given(atom)) is not None:
            return value
        first = atom.args[0]
        match atom.kind:
            case "floordiv" | "mod":
                unsigned = self.ranges.proves(0, first)
                if atom.kind == "mod" and not unsigned:
                    return self.translate(first - first // atom.args[1] * atom.args[1])
                divide = index.DivUOp if unsigned else index.FloorDivSOp
                operands = self.translate(first), self.translate(self.positive(atom.args[1]))
                return self.index_binary(index.RemUOp if atom.kind == "mod" else divide, *operands)
            case "min" | "max":
                kind = index.MinSOp if atom.kind == "min" else index.MaxSOp
                return self._combine(kind, map(self.translate, atom.args))
            case "varies":
                return self.translate(minimum(maximum(first - 1, 1 - first), 1))
            case _:  # sizes that are equal or 1 broadcast to the greatest, or to 0 if one is 0
                return self.translate(maximum(*atom.args) * minimum(*atom.args, 1))


class _ProgramWriter(Translator):
    def __init__(self, shape: Shape) -> None:
        self.ranges = ranges_of(shape)
        self.block = Block(arg_types=[index.INDEX] * len(shape))
        self.values: dict[object, SSAValue] = dict(
            zip(self.ranges.bounds, self.block.args, strict=True)
        )

    def _once(self, key: object, make: Callable[[], Operation]) -> SSAValue:
        if key not in self.values:
            op = make()
            self.block.add_op(op)
            self.values[key] = op.results[0]
        return self.values[key]

    def index_constant(self, value: int) -> SSAValue:
        return self._once(value, lambda: index.ConstantOp(value))

    def index_binary(self, kind: type[index.BinaryOp], a: SSAValue, b: SSAValue) -> SSAValue:
        return self._once(
            (kind, a, b), lambda: kind.create(operands=[a, b], result_types=[index.INDEX])
        )

    def given(self, atom: Atom) -> SSAValue | None:
        if self.ranges.bounds.keys().isdisjoint(atom.symbols):
            return self._once(atom, lambda: SizeOp(from_atom(atom)))
        return self.values.get(atom)


def write_program(value: Expr, shape: Shape) -> index.ProgramOp:
    """The program that computes `value` from the coordinates of `shape`."""
    writer = _ProgramWriter(shape)
    writer.block.add_op(index.YieldOp.create(operands=[writer.translate(value)]))
    return index.ProgramOp(Region(writer.block))


_MEANINGS: dict[type[Operation], Callable[[Expr, Expr], Expr]] = {
    index.AddOp: Expr.__add__,
    index.MulOp: Expr.__mul__,
    index.DivUOp: Expr.__floordiv__,
    index.FloorDivSOp: Expr.__floordiv__,
    index.RemUOp: Expr.__mod__,
    index.MinSOp: minimum,
    index.MaxSOp: maximum,
}


class Access(NamedTuple):
    """An index program before translation."""

    maps: tuple[Index, ...]
    """Each is in the coordinates that the one before gives."""
    source: Shape | None = None
    """The tensor that the last index is into. Without one, that index is the program's value."""


def write_steps(access: Access, rank: int) -> index.ProgramOp:
    block = Block(arg_types=[index.INDEX] * rank)
    values: Sequence[SSAValue] = block.args
    for step in access.maps:
        if step != coordinates(len(values)):
            op = index.MapOp(values, step)
            block.add_op(op)
            values = op.results
    if access.source is not None:
        op = index.FlattenOp(values, access.source)
        block.add_op(op)
        values = op.results
    block.add_op(index.YieldOp.create(operands=values))
    return index.ProgramOp(Region(block))


def read_access(program: index.ProgramOp) -> Access:
    """With one map, which is all of the program's composed."""
    values = dict(zip(program.arguments, coordinates(len(program.arguments)), strict=True))
    *arithmetic, end = program.body.ops
    for op in arithmetic:
        operands = [values[operand] for operand in op.operands]
        if (meaning := _MEANINGS.get(type(op))) is not None:
            results = [meaning(*operands)]
        elif isinstance(op, index.MapOp):
            results = [at(part, operands) for part in op.expressions.data]
        elif isinstance(op, index.FlattenOp):
            results = [flatten(operands, op.expressions.data)]
        elif isinstance(op, index.ConstantOp):
            results = [expr(op.value.value.data)]
        else:
            results = cast(SizeOp, op).value.data
        values.update(zip(op.results, results, strict=True))
    last = end.operands[0].owner
    if isinstance(last, index.FlattenOp):
        return Access((tuple(values[part] for part in last.operands),), last.expressions.data)
    return Access(((values[end.operands[0]],),))


def read_program(program: index.ProgramOp) -> Expr:
    [composed], source = read_access(program)
    return composed[0] if source is None else flatten(composed, source)
