"""The `index` dialect: index programs, and the arithmetic in them, which means what MLIR's does."""

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.ir import Dialect, ParametrizedAttribute, Region, SSAValue, TypeAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, IsolatedFromAbove, IsTerminator, Pure
from xdsl.utils.exceptions import VerifyException

from ap_dialects.shape import SizeOp

INDEX = IndexType()


@irdl_attr_definition
class ProgramType(ParametrizedAttribute, TypeAttribute):
    """The type of an index program."""

    name = "index.program"


@irdl_op_definition
class ConstantOp(IRDLOperation):
    """A constant index."""

    name = "index.constant"
    value = prop_def(IntegerAttr[IndexType])
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def __init__(self, value: int) -> None:
        super().__init__(properties={"value": IntegerAttr(value, INDEX)}, result_types=[INDEX])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {self.value.value.data}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(parser.parse_integer())


class BinaryOp(IRDLOperation):
    lhs = operand_def(IndexType)
    rhs = operand_def(IndexType)
    result = result_def(IndexType)
    traits = traits_def(Pure())
    assembly_format = "$lhs `,` $rhs attr-dict"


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


@irdl_op_definition
class ProgramOp(IRDLOperation):
    """A function from the coordinates of a kernel to an integer, usually a buffer offset."""

    name = "index.program"
    body = region_def("single_block")
    result = result_def(ProgramType)
    traits = traits_def(Pure(), IsolatedFromAbove())

    def __init__(self, body: Region) -> None:
        super().__init__(regions=[body], result_types=[ProgramType()])

    @property
    def arguments(self) -> Sequence[SSAValue]:
        return self.body.block.args

    def verify_(self) -> None:
        if any(argument.type != INDEX for argument in self.arguments):
            raise VerifyException("coordinates have the type index")
        for op in self.body.ops:
            if not isinstance(op, ConstantOp | BinaryOp | SizeOp | YieldOp):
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
class YieldOp(IRDLOperation):
    """The value of an index program."""

    name = "index.yield"
    value = operand_def(IndexType)
    traits = traits_def(IsTerminator(), HasParent(ProgramOp), Pure())
    assembly_format = "$value attr-dict"


Index = Dialect(
    "index",
    [ConstantOp, AddOp, MulOp, DivUOp, RemUOp, FloorDivSOp, MinSOp, MaxSOp, ProgramOp, YieldOp],
    [ProgramType],
)
