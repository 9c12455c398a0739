"""The `index` dialect: index programs, and the arithmetic in them, which means what MLIR's does."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Self

from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Dialect, Operation, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import CACHE_SIZE, Expr
from ap_dialects.expr.indexing import axis_names, check_coordinates
from ap_dialects.shape import DimsAttr, SizeOp
from ap_dialects.support.checked import CheckedOp
from ap_dialects.support.syntax import parse_exprs, print_exprs

INDEX = IndexType()


@irdl_attr_definition
class ProgramType(ParametrizedAttribute, TypeAttribute):
    """The type of an index program."""

    name = "index.program"


PROGRAM = ProgramType()


@lru_cache(maxsize=CACHE_SIZE)
def _index_attr(value: int) -> IntegerAttr[IndexType]:
    return IntegerAttr(value, INDEX)


@irdl_op_definition
class ConstantOp(CheckedOp):
    """A constant index."""

    name = "index.constant"
    value = prop_def(IntegerAttr[IndexType])
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def __init__(self, value: int) -> None:
        # Programs are most of a module, and xDSL's declarative builder is slow.
        Operation.__init__(self, properties={"value": _index_attr(value)}, result_types=[INDEX])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.value.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(parser.parse_integer())


class BinaryOp(CheckedOp):
    lhs = operand_def(IndexType)
    rhs = operand_def(IndexType)
    result = result_def(IndexType)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict"

    def __init__(self, lhs: SSAValue, rhs: SSAValue) -> None:
        super().__init__(operands=[lhs, rhs], result_types=[INDEX])


@irdl_op_definition
class AddOp(BinaryOp):
    name = "index.add"


@irdl_op_definition
class MulOp(BinaryOp):
    name = "index.mul"


@irdl_op_definition
class DivUOp(BinaryOp):
    name = "index.divu"


@irdl_op_definition
class RemUOp(BinaryOp):
    name = "index.remu"


@irdl_op_definition
class FloorDivSOp(BinaryOp):
    name = "index.floordivs"


@irdl_op_definition
class MinSOp(BinaryOp):
    name = "index.mins"


@irdl_op_definition
class MaxSOp(BinaryOp):
    name = "index.maxs"


class StepOp(CheckedOp):
    """A step of an index program that is not yet arithmetic. Written `(operands) [expressions]`."""

    indices = var_operand_def(IndexType)
    outputs = var_result_def(IndexType)
    expressions = prop_def(DimsAttr)
    traits = traits_def(Pure())

    def __init__(self, operands: Sequence[SSAValue], expressions: Sequence[Expr]) -> None:
        types = [INDEX] * self.result_count(expressions)
        properties = {"expressions": DimsAttr.of(expressions)}
        super().__init__(operands=[operands], result_types=[types], properties=properties)

    @staticmethod
    def result_count(expressions: Sequence[Expr]) -> int:
        return len(expressions)

    def verify_(self) -> None:
        if len(self.results) != self.result_count(self.expressions.data):
            raise VerifyException(f"expected {self.result_count(self.expressions.data)} results")

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
        print_exprs(printer, self.expressions.data, ())

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parser.parse_operand(INDEX)
        )
        return cls(operands, parse_exprs(parser, parser.Delimiter.SQUARE))


@irdl_op_definition
class MapOp(StepOp):
    """What one view does to an index: expressions in the operands, which are `i0, i1, ...`."""

    name = "index.map"

    def local_symbols(self) -> Collection[str]:
        return axis_names(len(self.operands))

    def verify_(self) -> None:
        super().verify_()
        check_coordinates(self.expressions.data, len(self.operands))


@irdl_op_definition
class FlattenOp(StepOp):
    """The row-major offset of an index in a tensor of the given sizes."""

    name = "index.flatten"

    @staticmethod
    def result_count(expressions: Sequence[Expr]) -> int:
        return 1

    def verify_(self) -> None:
        super().verify_()
        if len(self.operands) != len(self.expressions.data):
            raise VerifyException("expected a size for each operand")


@irdl_op_definition
class ProgramOp(CheckedOp):
    """A function from the coordinates of a kernel to an integer, usually a buffer offset."""

    name = "index.program"
    body = region_def("single_block")
    result = result_def(ProgramType)
    traits = traits_def(Pure(), IsolatedFromAbove())

    def __init__(self, body: Region) -> None:
        Operation.__init__(self, regions=[body], result_types=[PROGRAM])

    @property
    def arguments(self) -> Sequence[SSAValue]:
        return self.body.block.args

    def verify_(self) -> None:
        if any(argument.type != INDEX for argument in self.arguments):
            raise VerifyException("coordinates have the type index")
        for op in self.body.ops:
            if not isinstance(op, ConstantOp | BinaryOp | StepOp | SizeOp | YieldOp):
                raise VerifyException(f"{op.name} is not index arithmetic")

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.arguments, printer.print_ssa_value)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        arguments = parser.parse_comma_separated_list(
            parser.Delimiter.PAREN, lambda: parser.parse_argument(expect_type=False).resolve(INDEX)
        )
        return cls(parser.parse_region(arguments))


@irdl_op_definition
class YieldOp(CheckedOp):
    """The value of an index program."""

    name = "index.yield"
    value = operand_def(IndexType)
    traits = traits_def(IsTerminator(), HasParent(ProgramOp), Pure())
    assembly_format = "$value attr-dict"


Index = Dialect(
    "index",
    [
        ConstantOp,
        AddOp,
        MulOp,
        DivUOp,
        RemUOp,
        FloorDivSOp,
        MinSOp,
        MaxSOp,
        MapOp,
        FlattenOp,
        ProgramOp,
        YieldOp,
    ],
    [ProgramType],
)
