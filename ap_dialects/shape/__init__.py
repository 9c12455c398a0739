"""The `shape` dialect: symbolic dimensions, and the conditions that inputs must meet.

A tensor is tied to its dimensions by its type, `tensor<?x3xf32, #shape.dims<2 * S0, 3>>`, so
rewrites carry shapes along and verifiers check them. The module declares the symbols. In a
function, `shape.dim` and the two ties state facts, which `ap-infer-shapes` folds into types.
"""

import keyword
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NoReturn, Self, TypeAlias, cast, get_args

from xdsl.dialects.builtin import (
    FunctionType,
    IndexType,
    IntAttr,
    ModuleOp,
    StringAttr,
    TensorType,
    UnitAttr,
)
from xdsl.ir import Attribute, Block, Data, Dialect, Operation, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, OpTrait, Pure, SymbolOpInterface
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa

from ap_dialects.errors import InvalidProgram, unknown_name
from ap_dialects.expr import Expr, Int, Kind, from_atom, product
from ap_dialects.expr.indexing import exprs
from ap_dialects.ranges import least_value
from ap_dialects.support.checked import CheckedOp
from ap_dialects.support.locations import location_before, place
from ap_dialects.support.syntax import (
    format_exprs,
    operand_symbol,
    parse_expr,
    parse_exprs,
    parse_value,
    print_exprs,
)
from ap_dialects.support.text import text_attr, text_of

Relation: TypeAlias = Literal["equals", "at_least", "broadcasts_with"]
Sizes: TypeAlias = tuple[Expr, ...]

_DIMENSION = re.compile(r"[SV](0|[1-9]\d*)")


def dimension_number(name: str) -> int:
    if not _DIMENSION.fullmatch(name):
        raise InvalidProgram(f"a dimension's symbol is S0, S1, ..., not {name}")
    return int(name[1:])


def check_label(label: str) -> None:
    """A user's name for a dimension takes the place of its symbol in Python expressions."""
    taken = keyword.iskeyword(label) or label in (*get_args(Kind), "threads")
    if taken or not re.fullmatch(r"(?![SV]\d+$)[A-Za-z][A-Za-z0-9_]*", label):
        raise InvalidProgram(f"'{label}' cannot name a dimension: use a word such as batch")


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


@irdl_op_definition
class SymbolicDimOp(CheckedOp):
    """Declares a size: an unknown `@S0`, or a constant `@C8`. No size is negative, and a fact that
    is absent is unknown. Written `@S2 = S0 + S1 at_least 1 not_one named "width"`. One that
    is `found` gets its value in mid-run, and so does `@V3`, an integer of either sign."""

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
        found: bool = False,
    ) -> None:
        super().__init__(
            properties={
                "sym_name": StringAttr(name),
                "minimum": IntAttr(minimum),
                "not_one": UnitAttr() if not_one else None,
                "found": UnitAttr() if found else None,
                "label": None if label is None else StringAttr(label),
                "definition": None if definition is None else DimsAttr((definition,)),
            }
        )

    @property
    def symbol(self) -> str:
        return self.sym_name.data

    @property
    def is_unknown(self) -> bool:
        return not re.fullmatch(r"C\d+", self.symbol)

    def verify_(self) -> None:
        if self.minimum.data < least_value(self.symbol):
            raise VerifyException("a dimension cannot be negative")
        if not self.is_unknown:
            value = int(self.symbol[1:])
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
        if self.found is not None:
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
        found = parser.parse_optional_keyword("found") is not None
        has_minimum = parser.parse_optional_keyword("at_least")
        minimum = parser.parse_integer() if has_minimum else least_value(name)
        not_one = parser.parse_optional_keyword("not_one") is not None
        label = parser.parse_str_literal() if parser.parse_optional_keyword("named") else None
        return cls(name, minimum, not_one, label, definition, found)


class ConditionOp(CheckedOp):
    """A condition on the sizes, with the op that needs it."""

    origin = opt_prop_def(StringAttr)

    @property
    def condition(self) -> tuple[Expr, Relation, Expr]:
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
    def condition(self) -> tuple[Expr, Relation, Expr]:
        return self.sides.data[0], cast(Relation, self.relation.data), self.sides.data[1]

    def verify_(self) -> None:
        if self.relation.data not in get_args(Relation) or len(self.sides.data) != 2:
            raise VerifyException(f"expected two sizes and one of {', '.join(get_args(Relation))}")

    def print(self, printer: Printer) -> None:
        printer.print_string(" {} {} {}".format(*self.condition))
        self.print_origin(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        left, relation, right = parse_expr(parser), parser.parse_identifier(), parse_expr(parser)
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
    def condition(self) -> tuple[Expr, Relation, Expr]:
        left, right = (_resolved(side, self.dimensions) for side in (self.left, self.right))
        return product(left), "equals", product(right)

    def local_symbols(self) -> Collection[str]:
        return _operand_symbols(self.dimensions)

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


def data_dependent_symbols(module: ModuleOp) -> set[str]:
    return {
        op.symbol for op in module.ops if isinstance(op, SymbolicDimOp) and op.found is not None
    }


def bound_symbols(root: Operation) -> list[str]:
    """Those that `ap.find` and control flow state as whole sizes. That declares them."""
    sizes = (size for op in root.walk() if isinstance(op, CheckedOp) for size in op.stated_sizes())
    return [size.atom for size in sizes if size.atom and _DIMENSION.fullmatch(size.atom)]


def conditions_of(block: Block) -> list[RequireOp]:
    return [op for op in block.ops if isinstance(op, RequireOp)]


def condition_op(left: Expr, relation: Relation, right: Expr, origin: str) -> ConditionOp:
    if relation == "equals" and len(left.terms) == len(right.terms) == 1:
        sides = [
            exprs([*map(from_atom, atoms), *[factor] * (factor != 1 or not atoms)])
            for side in (left, right)
            for atoms, factor in side.terms.items()
        ]
        if max(map(len, sides)) > 1:
            return TieProductEqualOp(sides[0], sides[1], origin)
    return RequireOp(left, relation, right, origin)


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
        return _resolved(self.sizes, self.dimensions)

    def local_symbols(self) -> Collection[str]:
        return _operand_symbols(self.dimensions)

    def verify_(self) -> None:
        if len(self.sizes.data) != _rank(self.tensor):
            raise VerifyException(f"expected {_rank(self.tensor)} sizes")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.tensor)
        print_exprs(printer, self.sizes.data, self.dimensions)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        tensor, dimensions = parse_value(parser), list[SSAValue]()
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
        super().__init__(operands=[tensor], properties=properties, result_types=[IndexType()])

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
        super().__init__(properties={"value": DimsAttr((value,))}, result_types=[IndexType()])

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


def _operand_symbols(dimensions: Sequence[SSAValue]) -> list[str]:
    return [operand_symbol(number) for number in range(len(dimensions))]


def _resolved(sizes: DimsAttr, dimensions: Sequence[SSAValue]) -> Sizes:
    """With each operand replaced by its expression."""
    values: dict[str, Expr] = {}
    for number, dimension in enumerate(dimensions):
        if not isinstance(dimension.owner, SizeOp):
            raise InvalidProgram("a tie's operands must come from shape.dim or shape.size")
        values[operand_symbol(number)] = dimension.owner.value.data[0]
    return tuple(size.substitute(values) for size in sizes.data)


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


def fits(stated: Sequence[int], sizes: Sizes) -> bool:
    """Whether the sizes only say more than a tensor type's numbers, where `?` is negative."""
    pairs = zip(stated, sizes, strict=False)
    return len(stated) == len(sizes) and all(number < 0 or size == number for number, size in pairs)


ModuleOp.traits.add_trait(ResolvesSymbols())

Shape = Dialect(
    "shape", [SymbolicDimOp, RequireOp, TieProductEqualOp, TieShapeOp, DimOp, SizeOp], [DimsAttr]
)
