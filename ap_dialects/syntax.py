"""Assembly syntax that the dialects share: expressions, and ops that print only result types."""

from collections.abc import Sequence
from typing import Self, cast, get_args

from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer

from ap_dialects.expr import Expr, Kind, apply, expr, symbol


def parse_expr(parser: AttrParser) -> Expr:
    value = _parse_term(parser)
    while True:
        if parser.parse_optional_punctuation("+"):
            value += _parse_term(parser)
        elif parser.parse_optional_punctuation("-"):
            value -= _parse_term(parser)
        else:
            return value


def parse_exprs(parser: AttrParser, delimiter: AttrParser.Delimiter) -> tuple[Expr, ...]:
    return tuple(parser.parse_comma_separated_list(delimiter, lambda: parse_expr(parser)))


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


def _parse_term(parser: AttrParser) -> Expr:
    value = _parse_factor(parser)
    while True:
        if parser.parse_optional_punctuation("*"):
            value *= _parse_factor(parser)
        elif kind := parser.parse_optional_keyword_in(("floordiv", "mod")):
            divisor = _parse_factor(parser)
            if not divisor.symbols and divisor.offset <= 0:
                parser.raise_error("a divisor must be positive")
            value = apply(cast(Kind, kind), [value, divisor])
        else:
            return value


def _parse_factor(parser: AttrParser) -> Expr:
    if parser.parse_optional_punctuation("-"):
        return -_parse_factor(parser)
    if (number := parser.parse_optional_integer(allow_boolean=False)) is not None:
        return expr(number)
    if parser.parse_optional_punctuation("("):
        value = parse_expr(parser)
        parser.parse_punctuation(")")
        return value
    name = parser.parse_identifier(context_msg=" in an expression")
    if name in get_args(Kind):
        return apply(cast(Kind, name), list(parse_exprs(parser, parser.Delimiter.PAREN)))
    return symbol(name)


class CompactOp(IRDLOperation):
    """Written `name operands {properties} : result types`. Operand types are not repeated."""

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
