"""Declaring symbols, and checking that every one in use is declared."""

import keyword
import re
from collections.abc import Collection
from typing import NoReturn, Self, get_args

from xdsl.dialects.builtin import FunctionType, IntAttr, ModuleOp, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, OpTrait, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ap_dialects.errors import InvalidProgram, unknown_name
from ap_dialects.expr import Expr, Kind, Role
from ap_dialects.ranges import least_value
from ap_dialects.shape.dims import DimsAttr, fits
from ap_dialects.support.checked import CheckedOp
from ap_dialects.support.locations import place
from ap_dialects.support.syntax import constant_named, parse_expr

_DIMENSION = re.compile(rf"[{Role.SIZE.value}{Role.INTEGER.value}](0|[1-9]\d*)")
_LIKE_A_DIMENSION = re.compile(rf"[{Role.SIZE.value}{Role.INTEGER.value}]\d+")


def dimension_number(name: str) -> int:
    match = _DIMENSION.fullmatch(name)
    if match is None:
        raise InvalidProgram(f"a dimension's symbol is S0, S1, ..., not {name}")
    return int(match[1])


def check_label(label: str) -> None:
    """A user's name for a dimension takes the place of its symbol in Python expressions."""
    is_word = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", label) is not None
    is_reserved = keyword.iskeyword(label) or label in (*get_args(Kind), "threads")
    if not is_word or is_reserved or _LIKE_A_DIMENSION.fullmatch(label):
        raise InvalidProgram(f"'{label}' cannot name a dimension: use a word such as batch")


@irdl_op_definition
class SymbolicDimOp(CheckedOp):
    """Declares a size: an unknown `@S0`, or a constant `@C8`. No size is negative, and a fact that
    is absent is unknown. Written `@S2 = S0 + S1 at_least 1 not_one named "width"`. One that
    is data-dependent, written `found`, gets its value in mid-run, and so does `@V3`, an integer
    of either sign."""

    name = "shape.SymbolicDim"
    sym_name = prop_def(StringAttr)
    minimum = prop_def(IntAttr)
    not_one = opt_prop_def(UnitAttr)
    found = opt_prop_def(UnitAttr)
    label = opt_prop_def(StringAttr)
    definition = opt_prop_def(DimsAttr)
    traits = traits_def(SymbolOpInterface(), HasParent(ModuleOp))

    def __init__(
        self,
        name: str,
        minimum: int = 0,
        not_one: bool = False,
        label: str | None = None,
        definition: Expr | None = None,
        data_dependent: bool = False,
    ) -> None:
        super().__init__(
            properties={
                "sym_name": StringAttr(name),
                "minimum": IntAttr(minimum),
                "not_one": UnitAttr() if not_one else None,
                "found": UnitAttr() if data_dependent else None,
                "label": None if label is None else StringAttr(label),
                "definition": None if definition is None else DimsAttr((definition,)),
            }
        )

    @property
    def symbol(self) -> str:
        return self.sym_name.data

    @property
    def is_unknown(self) -> bool:
        return constant_named(self.symbol) is None

    @property
    def is_data_dependent(self) -> bool:
        return self.found is not None

    def verify_(self) -> None:
        if self.minimum.data < least_value(self.symbol):
            raise VerifyException("a dimension cannot be negative")
        if (value := constant_named(self.symbol)) is not None:
            if value < self.minimum.data or (self.not_one and value == 1) or self.definition:
                raise VerifyException(f"{self.symbol} is {value}, which its facts contradict")
            return
        number = dimension_number(self.symbol)
        if self.label is not None:
            check_label(self.label.data)
        if self.definition is not None:
            used = [name for value in self.definition.data for name in value.symbols]
            if len(self.definition.data) != 1 or any(dimension_number(n) >= number for n in used):
                raise VerifyException("a definition is one expression in lesser symbols")

    def print(self, printer: Printer) -> None:
        printer.print_string(f" @{self.symbol}")
        if self.definition is not None:
            printer.print_string(f" = {self.definition.data[0]}")
        if self.is_data_dependent:
            printer.print_string(" found")
        if self.minimum.data != least_value(self.symbol):
            printer.print_string(f" at_least {self.minimum.data}")
        if self.not_one is not None:
            printer.print_string(" not_one")
        if self.label is not None:
            printer.print_string(f' named "{self.label.data}"')

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name = parser.parse_symbol_name().data
        definition = parse_expr(parser) if parser.parse_optional_punctuation("=") else None
        data_dependent = parser.parse_optional_keyword("found") is not None
        has_minimum = parser.parse_optional_keyword("at_least")
        minimum = parser.parse_integer() if has_minimum else least_value(name)
        not_one = parser.parse_optional_keyword("not_one") is not None
        label = parser.parse_str_literal() if parser.parse_optional_keyword("named") else None
        return cls(name, minimum, not_one, label, definition, data_dependent)


def data_dependent_symbols(module: ModuleOp) -> set[str]:
    return {
        op.symbol for op in module.ops if isinstance(op, SymbolicDimOp) and op.is_data_dependent
    }


def bound_symbols(root: Operation) -> list[str]:
    """Those that `ap.find` and control flow state as whole sizes. That declares them."""
    sizes = (size for op in root.walk() if isinstance(op, CheckedOp) for size in op.stated_sizes())
    return [size.atom for size in sizes if size.atom and _DIMENSION.fullmatch(size.atom)]


class ResolvesSymbols(OpTrait):
    """For a module: it declares every symbol that is used in it, and each tensor type agrees with
    its expressions. One walk does this, since a search for each use would be quadratic."""

    def verify(self, op: Operation) -> None:
        declarations = (inner for inner in op.regions[0].ops if isinstance(inner, SymbolicDimOp))
        declared = {inner.symbol: None for inner in declarations if inner.is_unknown}
        declared |= dict.fromkeys(bound_symbols(op))
        for user in op.walk():
            own = user.local_symbols() if isinstance(user, CheckedOp) else ()
            for attribute in user.properties.values():
                _verify_sizes(attribute, user, declared, own)
            arguments = (a for r in user.regions for block in r.blocks for a in block.arg_types)
            for attribute in (*user.attributes.values(), *user.result_types, *arguments):
                _verify_sizes(attribute, user, declared)


def _verify_sizes(
    attribute: Attribute, user: Operation, declared: Collection[str], own: Collection[str] = ()
) -> None:
    def refuse(dims: DimsAttr, reason: object) -> NoReturn:
        raise VerifyException(f"{place(user, getattr(dims.data, 'location', None))}: {reason}")

    if isinstance(attribute, DimsAttr):
        used = (name for size in attribute.data for name in size.symbols)
        if unknown := [name for name in used if name not in declared and name not in own]:
            reason = unknown_name("symbol", min(unknown), [*declared, *own])
            refuse(attribute, f"{reason} (a size is declared as `shape.SymbolicDim @S0`)")
    elif isa(attribute, TensorType[Attribute]):
        if isinstance(dims := attribute.encoding, DimsAttr):
            _verify_sizes(dims, user, declared)
            if not fits(attribute.get_shape(), dims.data):
                refuse(dims, f"the type {attribute} contradicts its own sizes")
    elif isinstance(attribute, FunctionType):
        for part in (*attribute.inputs, *attribute.outputs):
            _verify_sizes(part, user, declared)


ModuleOp.traits.add_trait(ResolvesSymbols())
