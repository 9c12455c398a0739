"""The attributes of a scheduled module."""

from collections.abc import Iterable

from xdsl.dialects.builtin import ArrayAttr, ModuleOp, StringAttr
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from ap_dialects.errors import unknown_name
from ap_dialects.expr import Expr, Int, expr, symbol
from ap_dialects.support.syntax import format_exprs, parse_exprs
from ap_dialects.support.text import text_attr, text_of
from ap_dialects.target import TARGETS, Target

TARGET = "ap.target"
"""On a module: the name of the target that it is scheduled for."""
ORIGINS = "host.origins"
"""On a launch: the Paddle ops that it computes."""
WORK = "host.work"
"""On a launch: its floating-point operations, and the bytes of its operands and results."""

THREADS = symbol("threads")
"""The one symbol that no `host.symbol` declares: how many threads a run has."""


@irdl_attr_definition
class SizesAttr(Data[tuple[Expr, ...]]):
    """Expressions in the symbols that `host.symbol` declares."""

    name = "host.sizes"

    @staticmethod
    def of(*sizes: Int) -> "SizesAttr":
        return SizesAttr(tuple(map(expr, sizes)))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Expr, ...]:
        return parse_exprs(parser, parser.Delimiter.ANGLE)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{format_exprs(self.data)}>")


def target_of(module: ModuleOp) -> Target | None:
    """None until the module is scheduled."""
    if (attribute := module.attributes.get(TARGET)) is None:
        return None
    name = attribute.data if isinstance(attribute, StringAttr) else str(attribute)
    if name not in TARGETS:
        raise unknown_name("target", name, TARGETS)
    return TARGETS[name]


def texts_attr(texts: Iterable[str]) -> ArrayAttr[StringAttr]:
    return ArrayAttr(map(text_attr, texts))


def texts_of(attribute: ArrayAttr[StringAttr]) -> list[str]:
    return list(map(text_of, attribute))
