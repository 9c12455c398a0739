"""How a Paddle op is declared: its operands and attributes, in one line."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    i1,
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
from xdsl.utils.hints import isa

from ap_dialects.errors import InvalidProgram, unknown_name
from ap_dialects.expr import Expr
from ap_dialects.shape import DimsAttr
from ap_dialects.support.anchor import Anchor
from ap_dialects.support.syntax import parse_value

Argument: TypeAlias = SSAValue | list[SSAValue] | None

_FOUND = "found"
_SEGMENTS = AttrSizedOperandSegments.attribute_name

_CHOICES: dict[str, tuple[object, ...]] = {
    "padding_algorithm": ("EXPLICIT", "SAME", "VALID"),
    "pooling_type": ("max", "avg"),
    "data_layout": ("NCHW", "NHWC", "AnyLayout"),
    "align_mode": (0, 1),
    "round_type": (0, 1),
    "unpool.data_format": ("NCHW", "NHWC"),
    "unpool3d.data_format": ("NCDHW", "NDHWC"),
    "box_coder.axis": (0, 1),
}
"""The values of Paddle's attributes where a decomposition would take any other for one of them."""
_FLOAT_LISTS = """anchor_sizes aspect_ratios fixed_ratios fixed_sizes max_sizes min_sizes scale
    values variance variances""".split()
"""Of Paddle's lists that are empty by default, those that do not hold integers."""
_KINDS = {bool: "true or false", int: "an integer", float: "a float", str: "a string"}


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
    ATTRIBUTES: ClassVar[tuple[str, ...]] = (_FOUND,)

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
        cls.check_names(attributes)
        for name, value in attributes.items():
            default = cls.SIGNATURE.defaults[name]
            if (value := coerce(name, value, default)) != default:
                properties[name] = _to_attribute(value)
        return cls.create(operands=operands, result_types=types, properties=properties)

    @classmethod
    def check_names(cls, attributes: Iterable[str]) -> None:
        for name in attributes:
            if name not in cls.SIGNATURE.defaults:
                raise unknown_name(f"{cls.name} attribute", name, cls.SIGNATURE.defaults)

    def verify_attributes(self) -> None:
        super().verify_attributes()
        if not isinstance(self.attributes.get(_FOUND), DimsAttr | None):
            raise InvalidProgram(f"the attribute {_FOUND} must be a #shape.dims")
        for name, attribute in self.properties.items():
            if name != _SEGMENTS:
                self._verify_setting(name, attribute)

    def _verify_setting(self, name: str, attribute: Attribute) -> None:
        dialect, _, op = self.name.partition(".")
        like = self.SIGNATURE.defaults[name]
        if like == () and dialect == "pd_op":
            like = (0.0,) if name in _FLOAT_LISTS else (0,)
        if not _is_like(attribute, like):
            raise InvalidProgram(f"the attribute {name} is {attribute}, but must be {_kind(like)}")
        choices = _CHOICES.get(f"{op}.{name}") or _CHOICES.get(name)
        if choices and dialect == "pd_op" and (value := _from_attribute(attribute)) not in choices:
            raise unknown_name(name, value, list(map(str, choices)))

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


def _is_like(attribute: Attribute, like: Any) -> bool:
    """Whether the attribute is of the same kind as a Python value."""
    if isinstance(like, tuple):
        examples = cast(tuple[Any, ...], like)
        return isa(attribute, ArrayAttr[Attribute]) and all(
            not examples or _is_element_like(element, examples[0]) for element in attribute
        )
    if isa(attribute, IntegerAttr):
        is_bool = attribute.type == i1
        if isinstance(like, bool):
            return is_bool or attribute.value.data in (0, 1)
        return isinstance(like, int) and not is_bool
    return type(attribute) is type(_to_attribute(like))


def _is_element_like(element: Attribute, like: Any) -> bool:
    """Paddle's files mix the kinds of number in their lists."""
    if isinstance(like, float) and isinstance(element, IntegerAttr):
        return True
    if type(like) is int and isa(element, FloatAttr):
        return element.value.data.is_integer()
    return _is_like(element, like)


def _kind(like: Any) -> str:
    if isinstance(like, tuple):
        return f"a list, each element {_kind(like[0])}" if like else "a list"
    return _KINDS[like.__class__]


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
