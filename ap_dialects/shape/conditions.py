"""Conditions on sizes."""

from collections.abc import Collection, Sequence
from typing import Literal, Self, TypeAlias, cast, get_args

from xdsl.dialects.builtin import IndexType, StringAttr
from xdsl.ir import Block, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import Expr, from_atom, product
from ap_dialects.expr.indexing import exprs
from ap_dialects.shape.dims import DimsAttr, Sizes
from ap_dialects.shape.values import operand_symbols, resolved
from ap_dialects.support.checked import CheckedOp
from ap_dialects.support.syntax import parse_expr, parse_exprs, print_exprs
from ap_dialects.support.text import text_attr, text_of

Relation: TypeAlias = Literal["equals", "at_least", "broadcasts_with"]
Condition: TypeAlias = tuple[Expr, Relation, Expr]


class ConditionOp(CheckedOp):
    """A condition on the sizes, with the op that needs it."""

    origin = opt_prop_def(StringAttr)

    @property
    def condition(self) -> Condition:
        raise NotImplementedError

    @property
    def why(self) -> str:
        return self.name if self.origin is None else text_of(self.origin)

    def print_origin(self, printer: Printer) -> None:
        if self.origin is not None:
            printer.print_string(" for ")
            printer.print_attribute(self.origin)

    @staticmethod
    def parse_origin(parser: Parser) -> str | None:
        if parser.parse_optional_keyword("for") is None:
            return None
        return text_of(StringAttr(parser.parse_str_literal()))


@irdl_op_definition
class RequireOp(ConditionOp):
    """A condition that could not be proved, and so is checked as soon as its symbols have values.
    The relation is `equals`, `at_least` or `broadcasts_with`."""

    name = "shape.require"
    sides = prop_def(DimsAttr)
    relation = prop_def(StringAttr)

    def __init__(self, left: Expr, relation: str, right: Expr, origin: str | None = None) -> None:
        super().__init__(
            properties={
                "sides": DimsAttr((left, right)),
                "relation": StringAttr(relation),
                "origin": None if origin is None else text_attr(origin),
            }
        )

    @property
    def condition(self) -> Condition:
        return self.sides.data[0], cast(Relation, self.relation.data), self.sides.data[1]

    def verify_(self) -> None:
        if self.relation.data not in get_args(Relation) or len(self.sides.data) != 2:
            raise VerifyException(f"expected two sizes and one of {', '.join(get_args(Relation))}")

    def print(self, printer: Printer) -> None:
        printer.print_string(" {} {} {}".format(*self.condition))
        self.print_origin(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        left = parse_expr(parser)
        relation = parser.parse_identifier()
        right = parse_expr(parser)
        return cls(left, relation, right, cls.parse_origin(parser))


@irdl_op_definition
class TieProductEqualOp(ConditionOp):
    """Says that two products are equal, which is what a reshape knows: `[S0, %d] equals [S2, 4]`.
    In the module it is checked on entry."""

    name = "shape.tie_product_equal"
    dimensions = var_operand_def(IndexType)
    left = prop_def(DimsAttr)
    right = prop_def(DimsAttr)

    def __init__(
        self,
        left: Sizes,
        right: Sizes,
        origin: str | None = None,
        dimensions: Sequence[SSAValue] = (),
    ) -> None:
        super().__init__(
            operands=[dimensions],
            properties={
                "left": DimsAttr(left),
                "right": DimsAttr(right),
                "origin": None if origin is None else text_attr(origin),
            },
        )

    @property
    def condition(self) -> Condition:
        left, right = (resolved(side, self.dimensions) for side in (self.left, self.right))
        return product(left), "equals", product(right)

    def local_symbols(self) -> Collection[str]:
        return operand_symbols(self.dimensions)

    def print(self, printer: Printer) -> None:
        print_exprs(printer, self.left.data, self.dimensions)
        printer.print_string(" equals")
        print_exprs(printer, self.right.data, self.dimensions)
        self.print_origin(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        dimensions: list[SSAValue] = []
        left = parse_exprs(parser, parser.Delimiter.SQUARE, dimensions)
        parser.parse_keyword("equals")
        right = parse_exprs(parser, parser.Delimiter.SQUARE, dimensions)
        return cls(left, right, cls.parse_origin(parser), dimensions)


def conditions_of(block: Block) -> list[RequireOp]:
    return [op for op in block.ops if isinstance(op, RequireOp)]


def condition_op(left: Expr, relation: Relation, right: Expr, origin: str) -> ConditionOp:
    if relation == "equals" and len(left.terms) == len(right.terms) == 1:
        sides = _factors(left), _factors(right)
        if max(map(len, sides)) > 1:
            return TieProductEqualOp(*sides, origin)
    return RequireOp(left, relation, right, origin)


def _factors(term: Expr) -> Sizes:
    [(atoms, coefficient)] = term.terms.items()
    if atoms and coefficient == 1:
        return exprs(map(from_atom, atoms))
    return exprs([*map(from_atom, atoms), coefficient])
