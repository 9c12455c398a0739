"""Assembly syntax that the dialects share: expressions, and ops that print only result types."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, cast, get_args

from xdsl.dialects.builtin import DenseIntOrFPElementsAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import Expr, Kind, Role, apply, expr, symbol
from ap_dialects.support.checked import CheckedOp

_FUNCTIONS = set(get_args(Kind)) - {"symbol"}


def constant_named(name: str) -> int | None:
    """8 for `C8`, which is how a symbol table names a constant size."""
    match = re.fullmatch(r"C(\d+)", name)
    return int(match[1]) if match else None


def operand_symbol(number: int) -> str:
    """What stands in an op's expressions for one of its index operands."""
    return Role.OPERAND.name_of(number)


@dataclass
class _ExprParser:
    parser: AttrParser
    operands: list[SSAValue] | None
    """Collects the values that the expressions use, where that is allowed."""

    def several(self, delimiter: AttrParser.Delimiter) -> list[Expr]:
        return self.parser.parse_comma_separated_list(delimiter, self.sum)

    def sum(self) -> Expr:
        value = self.term()
        while True:
            if self.parser.parse_optional_punctuation("+"):
                value += self.term()
            elif self.parser.parse_optional_punctuation("-"):
                value -= self.term()
            else:
                return value

    def term(self) -> Expr:
        value = self.factor()
        while True:
            if self.parser.parse_optional_punctuation("*"):
                value *= self.factor()
            elif kind := self.parser.parse_optional_keyword_in(("floordiv", "mod")):
                value = self.call(kind, [value, self.factor()])
            else:
                return value

    def factor(self) -> Expr:
        parser = self.parser
        if parser.parse_optional_punctuation("-"):
            return -self.factor()
        if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
            return expr(number)
        if parser.parse_optional_punctuation("("):
            value = self.sum()
            parser.parse_punctuation(")")
            return value
        if self.operands is not None and (operand := parse_optional_value(cast(Parser, parser))):
            if operand not in self.operands:
                self.operands.append(operand)
            return symbol(operand_symbol(self.operands.index(operand)))
        name = parser.parse_identifier(context_msg=" in an expression")
        if name in _FUNCTIONS:
            return self.call(name, self.several(parser.Delimiter.PAREN))
        value = constant_named(name)
        return symbol(name) if value is None else expr(value)

    def call(self, kind: str, args: list[Expr]) -> Expr:
        try:
            return apply(cast(Kind, kind), args)
        except ZeroDivisionError:
            self.parser.raise_error("a divisor must be positive")
        except (TypeError, IndexError):
            self.parser.raise_error(f"{kind} cannot take {len(args)} arguments")


def parse_expr(parser: AttrParser) -> Expr:
    return _ExprParser(parser, None).sum()


def parse_exprs(
    parser: AttrParser, delimiter: AttrParser.Delimiter, operands: list[SSAValue] | None = None
) -> tuple[Expr, ...]:
    """With `operands`, the expressions may use SSA values, which are added to that list."""
    return tuple(_ExprParser(parser, operands).several(delimiter))


def print_exprs(printer: Printer, values: Sequence[Expr], operands: Sequence[SSAValue]) -> None:
    named = {operand_symbol(number): operand for number, operand in enumerate(operands)}
    for piece in re.split(r"(\w+)", f" [{format_exprs(values)}]"):
        if piece in named:
            printer.print_ssa_value(named[piece])
        else:
            printer.print_string(piece)


def format_exprs(values: Sequence[Expr]) -> str:
    return ", ".join(map(str, values))


def parse_optional_value(parser: Parser) -> SSAValue | None:
    """A value that is defined above, so that its type need not be written."""
    if (operand := parser.parse_optional_unresolved_operand()) is None:
        return None
    defined = parser.ssa_values.get(operand.operand_name, ())
    if operand.index >= len(defined):
        parser.raise_error("this value is not defined above", operand.span)
    return defined[operand.index]


def parse_value(parser: Parser) -> SSAValue:
    return parser.expect(lambda: parse_optional_value(parser), "expected an operand")


class CompactOp(CheckedOp):
    """Written `name operands {properties} : result types`. Operand types are not repeated."""

    def verify_attributes(self) -> None:
        super().verify_attributes()
        if isinstance(value := self.properties.get("value"), DenseIntOrFPElementsAttr):
            stated = cast(DenseIntOrFPElementsAttr[Any], value).type
            if any(result != stated for result in self.result_types):
                raise VerifyException(f"its value is a {stated}, and so must its result be")

    def print_head(self, printer: Printer) -> Sequence[str]:
        """Print what comes before the properties, and return the names of any that it covers."""
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_ssa_value)
        return ()

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        operands = parser.parse_optional_undelimited_comma_separated_list(
            lambda: parse_optional_value(parser), lambda: parse_value(parser)
        )
        return operands or [], {}

    def print(self, printer: Printer) -> None:
        covered = self.print_head(printer)
        rest = {name: value for name, value in self.properties.items() if name not in covered}
        printer.print_op_attributes(rest | self.attributes)
        printer.print_string(" : ")
        printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands, properties = cls.parse_head(parser)
        attributes = parser.parse_optional_attr_dict()
        for name in [name for name in attributes if name in cls.get_irdl_definition().properties]:
            properties[name] = attributes.pop(name)
        parser.parse_punctuation(":")
        types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=operands, result_types=types, properties=properties, attributes=attributes
        )
