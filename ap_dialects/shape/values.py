"""Sizes as SSA values, and tying a tensor to them."""

from collections.abc import Collection, Sequence
from typing import Self, cast

from xdsl.dialects.builtin import IndexType, IntAttr, TensorType
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr
from ap_dialects.shape.dims import DimsAttr, Sizes
from ap_dialects.support.checked import CheckedOp
from ap_dialects.support.syntax import (
    operand_symbol,
    parse_expr,
    parse_exprs,
    parse_value,
    print_exprs,
)

_INDEX = IndexType()


@irdl_op_definition
class TieShapeOp(CheckedOp):
    """Ties a tensor to its sizes, which may use symbols and index values: `%x [S0, 2 * %d]`."""

    name = "shape.tie_shape"
    tensor = operand_def(TensorType[Attribute])
    dimensions = var_operand_def(IndexType)
    sizes = prop_def(DimsAttr)

    def __init__(self, tensor: SSAValue, sizes: Sizes, dimensions: Sequence[SSAValue] = ()) -> None:
        super().__init__(operands=[tensor, dimensions], properties={"sizes": DimsAttr(sizes)})

    @property
    def shape(self) -> Sizes:
        return resolved(self.sizes, self.dimensions)

    def local_symbols(self) -> Collection[str]:
        return operand_symbols(self.dimensions)

    def verify_(self) -> None:
        if len(self.sizes.data) != _rank(self.tensor):
            raise VerifyException(f"expected {_rank(self.tensor)} sizes")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.tensor)
        print_exprs(printer, self.sizes.data, self.dimensions)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        tensor = parse_value(parser)
        dimensions: list[SSAValue] = []
        return cls(tensor, parse_exprs(parser, parser.Delimiter.SQUARE, dimensions), dimensions)


@irdl_op_definition
class DimOp(CheckedOp):
    """The size of one axis of a tensor: `%x[1]`."""

    name = "shape.dim"
    tensor = operand_def(TensorType[Attribute])
    axis = prop_def(IntAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def __init__(self, tensor: SSAValue, axis: int) -> None:
        properties = {"axis": IntAttr(axis)}
        super().__init__(operands=[tensor], properties=properties, result_types=[_INDEX])

    def verify_(self) -> None:
        if not 0 <= self.axis.data < _rank(self.tensor):
            raise VerifyException(
                f"a tensor of rank {_rank(self.tensor)} has no axis {self.axis.data}"
            )

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.tensor)
        printer.print_string(f"[{self.axis.data}]")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        tensor = parse_value(parser)
        with parser.in_square_brackets():
            return cls(tensor, parser.parse_integer())


@irdl_op_definition
class SizeOp(CheckedOp):
    """The run-time value of an expression in the dimensions."""

    name = "shape.size"
    value = prop_def(DimsAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def __init__(self, value: Expr) -> None:
        Operation.__init__(self, properties={"value": DimsAttr((value,))}, result_types=[_INDEX])

    def verify_(self) -> None:
        if len(self.value.data) != 1:
            raise VerifyException("expected one expression")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.data[0]}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(parse_expr(parser))


def _rank(tensor: SSAValue) -> int:
    return cast(TensorType[Attribute], tensor.type).get_num_dims()


def operand_symbols(dimensions: Sequence[SSAValue]) -> list[str]:
    return [operand_symbol(number) for number in range(len(dimensions))]


def resolved(sizes: DimsAttr, dimensions: Sequence[SSAValue]) -> Sizes:
    """With each operand replaced by its expression."""
    values: dict[str, Expr] = {}
    for number, dimension in enumerate(dimensions):
        if not isinstance(dimension.owner, SizeOp):
            raise InvalidProgram("a tie's operands must come from shape.dim or shape.size")
        values[operand_symbol(number)] = dimension.owner.value.data[0]
    return tuple(size.substitute(values) for size in sizes.data)
