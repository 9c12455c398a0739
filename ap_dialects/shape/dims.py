"""Expressions as an attribute."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from xdsl.ir import Attribute, Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ap_dialects.expr import Expr, Int
from ap_dialects.expr.indexing import exprs
from ap_dialects.support.locations import location_before
from ap_dialects.support.syntax import format_exprs, parse_exprs

Sizes: TypeAlias = tuple[Expr, ...]


class _Written(tuple[Expr, ...]):
    """Expressions with their place in IR text. A type has no location, nor has `func.func`."""

    location: Attribute


@irdl_attr_definition
class DimsAttr(Data[tuple[Expr, ...]]):
    """A list of expressions: the sizes of a tensor, or an index into one."""

    name = "shape.dims"

    @staticmethod
    def of(values: Iterable[Int]) -> "DimsAttr":
        return DimsAttr(exprs(values))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        location = location_before(parser, cls.name)
        values = _Written(parse_exprs(parser, parser.Delimiter.ANGLE))
        values.location = location
        return values

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_exprs(self.data)}>")


def fits(stated: Sequence[int], sizes: Sizes) -> bool:
    """Whether the sizes only say more than a tensor type's numbers, where `?` is negative."""
    pairs = zip(stated, sizes, strict=False)
    return len(stated) == len(sizes) and all(number < 0 or size == number for number, size in pairs)
