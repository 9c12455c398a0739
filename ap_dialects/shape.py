"""The `shape` dialect: symbolic dimensions, and the conditions that inputs must meet.

A tensor is tied to its dimensions by its type, `tensor<?x3xf32, #shape.dims<2 * S0, 3>>`, so
rewrites carry shapes along and verifiers check them. The module declares the symbols.
"""

import re
from collections.abc import Iterable
from typing import Literal, Self, TypeAlias, get_args

from xdsl.dialects.builtin import IndexType, IntAttr, StringAttr
from xdsl.ir import Data, Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import Pure, SymbolOpInterface, SymbolTable
from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import Expr, Int
from ap_dialects.indexing import exprs
from ap_dialects.syntax import format_exprs, parse_expr, parse_exprs

Relation: TypeAlias = Literal["equals", "at_least", "broadcasts_with"]


@irdl_attr_definition
class DimsAttr(Data[tuple[Expr, ...]]):
    """A list of expressions: the sizes of a tensor, or an index into one."""

    name = "shape.dims"

    @staticmethod
    def of(values: Iterable[Int]) -> "DimsAttr":
        return DimsAttr(exprs(values))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        return parse_exprs(parser, parser.Delimiter.ANGLE)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_exprs(self.data)}>")


@irdl_op_definition
class SymbolicDimOp(IRDLOperation):
    """Declares an unknown size, with the least value that the conditions leave it."""

    name = "shape.SymbolicDim"
    sym_name = prop_def(StringAttr)
    minimum = prop_def(IntAttr)
    traits = traits_def(SymbolOpInterface())

    def __init__(self, name: str, minimum: int = 0) -> None:
        super().__init__(properties={"sym_name": StringAttr(name), "minimum": IntAttr(minimum)})

    def verify_(self) -> None:
        if not re.fullmatch(r"S\d+", self.sym_name.data):
            raise VerifyException(f"a dimension is named S0, S1, ..., not {self.sym_name.data}")
        if self.minimum.data < 0:
            raise VerifyException("a dimension cannot be negative")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" @{self.sym_name.data}")
        if self.minimum.data:
            printer.print_string(f" at_least {self.minimum.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        return cls(name, parser.parse_integer() if parser.parse_optional_keyword("at_least") else 0)


@irdl_op_definition
class RequireOp(IRDLOperation):
    """A condition on the sizes that could not be proved, and so is checked on entry."""

    name = "shape.require"
    sides = prop_def(DimsAttr)
    relation = prop_def(StringAttr)
    origin = prop_def(StringAttr)

    def __init__(self, left: Expr, relation: str, right: Expr, origin: str) -> None:
        super().__init__(
            properties={
                "sides": DimsAttr((left, right)),
                "relation": StringAttr(relation),
                "origin": StringAttr(origin),
            }
        )

    def verify_(self) -> None:
        if self.relation.data not in get_args(Relation) or len(self.sides.data) != 2:
            raise VerifyException(f"expected two sizes and one of {', '.join(get_args(Relation))}")
        for name in sorted(name for side in self.sides.data for name in side.symbols):
            if not isinstance(SymbolTable.lookup_symbol(self, name), SymbolicDimOp):
                raise VerifyException(f"the dimension {name} is not declared")

    def print(self, printer: Printer) -> None:
        left, right = self.sides.data
        printer.print_string(f" {left} {self.relation.data} {right} for ")
        printer.print_attribute(self.origin)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        left, relation, right = parse_expr(parser), parser.parse_identifier(), parse_expr(parser)
        parser.parse_keyword("for")
        return cls(left, relation, right, parser.parse_str_literal())


@irdl_op_definition
class SizeOp(IRDLOperation):
    """The run-time value of an expression in the dimensions."""

    name = "shape.size"
    value = prop_def(DimsAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def __init__(self, value: Expr) -> None:
        super().__init__(properties={"value": DimsAttr((value,))}, result_types=[IndexType()])

    def verify_(self) -> None:
        if len(self.value.data) != 1:
            raise VerifyException("expected one expression")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.data[0]}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(parse_expr(parser))


Shape = Dialect("shape", [SymbolicDimOp, RequireOp, SizeOp], [DimsAttr])
