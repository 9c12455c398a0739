"""How a Paddle op is declared: its operands and attributes, in one line."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeAlias, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    BoolAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    StringAttr,
    TensorType,
    f64,
    i32,
    i64,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from ap_dialects.anchor import Anchor
from ap_dialects.errors import InvalidProgram
from ap_dialects.expr import Expr
from ap_dialects.shape import DimsAttr
from ap_dialects.syntax import parse_value

Argument: TypeAlias = SSAValue | list[SSAValue] | None

_FOUND = "found"
_SEGMENTS = AttrSizedOperandSegments.attribute_name


@dataclass(frozen=True)
class Signature:
    operands: tuple[str, ...]
    """Names. `bias?` may be absent, and `xs*` is a list."""
    defaults: Mapping[str, Any]
    """Each attribute's default, which also gives its type."""
    returns_list: bool


class PaddleOp(Anchor):
    """Written `pd_op.name(%x, none, [%a, %b]) {attributes} : result types`."""

    SIGNATURE: ClassVar[Signature]

    outputs = var_result_def(TensorType[Attribute])
    traits = traits_def(Pure())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def make(
        cls,
        arguments: Sequence[Argument],
        attributes: Mapping[str, Any],
        types: Sequence[Attribute],
    ) -> Self:
        operands, properties = _segmented(arguments)
        for name, value in attributes.items():
            default = cls.SIGNATURE.defaults[name]
            if (value := coerce(name, value, default)) != default:
                properties[name] = _to_attribute(value)
        return cls.create(operands=operands, result_types=types, properties=properties)

    @property
    def arguments(self) -> list[Argument]:
        sizes = cast(DenseArrayBase[Any], self.properties[_SEGMENTS]).get_values()
        operands: Iterator[SSAValue] = iter(self.operands)
        groups = [[next(operands) for _ in range(int(size))] for size in sizes]
        pairs = zip(self.SIGNATURE.operands, groups, strict=True)
        return [group if name.endswith("*") else next(iter(group), None) for name, group in pairs]

    @property
    def settings(self) -> dict[str, Any]:
        """Every attribute as a Python value."""
        defaults = self.SIGNATURE.defaults
        given = {k: _from_attribute(v) for k, v in self.properties.items() if k in defaults}
        return {k: coerce(k, given.get(k, default), default) for k, default in defaults.items()}

    @property
    def found(self) -> list[Expr]:
        """The symbols that its decomposition finds in mid-run."""
        return (
            list(cast(DimsAttr, self.attributes[_FOUND]).data) if _FOUND in self.attributes else []
        )

    @found.setter
    def found(self, symbols: Sequence[Expr]) -> None:
        if symbols:
            self.attributes[_FOUND] = DimsAttr(tuple(symbols))

    def print_head(self, printer: Printer) -> Sequence[str]:
        def print_argument(argument: Argument) -> None:
            if isinstance(argument, list):
                with printer.in_square_brackets():
                    printer.print_list(argument, printer.print_ssa_value)
            elif argument is None:
                printer.print_string("none")
            else:
                printer.print_ssa_value(argument)

        with printer.in_parens():
            printer.print_list(self.arguments, print_argument)
        return [_SEGMENTS]

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        def parse_argument() -> Argument:
            if parser.parse_optional_keyword("none"):
                return None
            square = parser.Delimiter.SQUARE
            group = parser.parse_optional_comma_separated_list(square, lambda: parse_value(parser))
            return parse_value(parser) if group is None else group

        return _segmented(parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument))


def declare(
    name: str, operands: str = "x", /, *, returns_list: bool = False, **defaults: Any
) -> type[PaddleOp]:
    """Define an op. A name without a dialect is in `pd_op`."""
    signature = Signature(tuple(operands.split()), defaults, returns_list)
    fields: dict[str, Any] = {
        "name": name if "." in name else f"pd_op.{name}",
        "SIGNATURE": signature,
        "__annotations__": {"SIGNATURE": ClassVar[Signature]},
    }
    for operand in signature.operands:
        define = {"?": opt_operand_def, "*": var_operand_def}.get(operand[-1], operand_def)
        fields[f"operand_{operand.rstrip('?*')}"] = define(TensorType[Attribute])
    for attribute, default in defaults.items():
        kind = ArrayAttr if isinstance(default, tuple) else type(_to_attribute(default))
        fields[f"attribute_{attribute}"] = opt_prop_def(cast(Any, kind), prop_name=attribute)
    title = name.rpartition(".")[2].title().replace("_", "")
    return irdl_op_definition(type(f"{title}Op", (PaddleOp,), fields))


def coerce(name: str, value: Any, default: Any) -> Any:
    """`value` as the type of `default`."""
    kinds: dict[type, tuple[type, ...]] = {float: (int, float), bool: (int,), tuple: (list, tuple)}
    kind: type = default.__class__
    if not isinstance(value, kinds.get(kind, kind)):
        raise InvalidProgram(f"the attribute {name} is {value!r}, which is not a {kind.__name__}")
    return kind(value)


def _segmented(arguments: Sequence[Argument]) -> tuple[list[SSAValue], dict[str, Attribute]]:
    groups = [a if isinstance(a, list) else [] if a is None else [a] for a in arguments]
    sizes = DenseArrayBase.from_list(i32, [len(group) for group in groups])
    return [value for group in groups for value in group], {_SEGMENTS: sizes}


def _to_attribute(value: Any) -> Attribute:
    match value:
        case bool():
            return BoolAttr.from_bool(value)
        case int():
            return IntegerAttr(value, i64)
        case float():
            return FloatAttr(value, f64)
        case str():
            return StringAttr(value)
        case _:
            return ArrayAttr(map(_to_attribute, value))


def _from_attribute(attribute: Any) -> Any:
    data = getattr(attribute, "value", attribute).data
    return tuple(map(_from_attribute, cast(Any, data))) if isinstance(data, tuple) else data
