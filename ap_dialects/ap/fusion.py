"""Fusion regions, and the indexed accesses inside them."""

from collections.abc import Sequence
from typing import Self, cast

from xdsl.dialects.builtin import (
    TensorType,
)
from xdsl.ir import Attribute, BlockArgument, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure

from ap_dialects.ap.base import Primitive
from ap_dialects.ap.slots import SlotsAttr, parse_slots, print_slots
from ap_dialects.expr import Expr
from ap_dialects.expr.indexing import Shape, identity, offset_of
from ap_dialects.index import ProgramOp, ProgramType
from ap_dialects.index.translation import read_program
from ap_dialects.shape import DimsAttr
from ap_dialects.support.anchor import Anchor
from ap_dialects.support.checked import CheckedOp, check
from ap_dialects.support.syntax import parse_value
from ap_dialects.tensors import INT64, dtype_of, shape_of


def parse_bindings(parser: Parser) -> list[tuple[Parser.Argument, SSAValue]]:
    """`(%argument = %operand, ...)`, with a type where the argument's is not the operand's."""

    def parse_binding() -> tuple[Parser.Argument, SSAValue]:
        argument = parser.parse_argument(expect_type=False)
        parser.parse_punctuation("=")
        operand = parse_value(parser)
        is_typed = parser.parse_optional_punctuation(":")
        return argument.resolve(parser.parse_type() if is_typed else operand.type), operand

    return parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_binding)


@irdl_op_definition
class FusionOp(CheckedOp):
    """Primitives that run as one kernel. Only its operands and results are in memory.

    `slots` says where the memory plan puts each result.
    """

    name = "ap.fusion"
    inputs = var_operand_def(TensorType[Attribute])
    outputs = var_result_def(TensorType[Attribute])
    slots = opt_prop_def(SlotsAttr)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def __init__(self, inputs: Sequence[SSAValue], body: Region) -> None:
        end = body.block.last_op
        types = end.operand_types if end else ()
        super().__init__(operands=[inputs], result_types=[types], regions=[body])

    @property
    def yielded(self) -> Sequence[SSAValue]:
        end = self.body.block.last_op
        assert end is not None
        return end.operands

    @property
    def is_indexed(self) -> bool:
        """Whether its loads and stores have their index programs."""
        return all(isinstance(value.owner, StoreOp) for value in self.yielded)

    @property
    def anchors(self) -> list[Anchor]:
        return [op for op in self.body.ops if isinstance(op, Anchor)]

    def loaded_whole(self, value: SSAValue) -> int | None:
        """The number of the operand that a value in the body is, element for element."""
        load = value.owner
        if not isinstance(load, LoadOp) or load.positions is not None:
            return None
        if not isinstance(load.source, BlockArgument) or shape_of(load.source) != load.shape:
            return None
        in_order = offset_of(identity(load.shape), load.shape, load.shape)
        return load.source.index if load.expression == in_order else None

    def verify_(self) -> None:
        block = self.body.block
        check(isinstance(block.last_op, YieldOp), "the body must end in ap.yield")
        check(block.arg_types == self.operand_types, "the body's arguments must match the operands")
        types = tuple(value.type for value in self.yielded)
        check(types == self.result_types, "the yielded values must match the results")
        check(
            self.slots is None or len(self.slots.data) == len(types), "expected a slot per result"
        )

    def print(self, printer: Printer) -> None:
        def print_binding(pair: tuple[SSAValue, SSAValue]) -> None:
            printer.print_ssa_value(pair[0])
            printer.print_string(" = ")
            printer.print_ssa_value(pair[1])

        with printer.in_parens():
            printer.print_list(zip(self.body.block.args, self.inputs, strict=True), print_binding)
        print_slots(printer, self.slots)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        bindings = parse_bindings(parser)
        slots = parse_slots(parser)
        op = cls([b[1] for b in bindings], parser.parse_region([b[0] for b in bindings]))
        if slots is not None:
            op.properties["slots"] = slots
        return op


@irdl_op_definition
class YieldOp(CheckedOp):
    """The results of a fusion, a branch or a step of a loop."""

    name = "ap.yield"
    values = var_operand_def(TensorType[Attribute])
    traits = traits_def(IsTerminator(), Pure())

    def __init__(self, values: Sequence[SSAValue]) -> None:
        super().__init__(operands=[values])

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_list(self.values, printer.print_ssa_value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(
            parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_value(parser))
        )


class IndexedOp(Primitive):
    """An op whose first operand is an index program."""

    @property
    def expression(self) -> Expr:
        return read_program(cast(ProgramOp, self.operands[0].owner))

    @property
    def space(self) -> Shape:
        """The sizes of the program's coordinates."""
        return self.shape

    def check_program(self) -> None:
        program, rank = self.operands[0].owner, len(self.space)
        check(
            isinstance(program, ProgramOp) and len(program.arguments) == rank,
            f"expected an index.program of {rank} coordinates",
        )


@irdl_op_definition
class LoadOp(IndexedOp):
    """Each element is the source's at the row-major offset that the program gives. With
    `positions`, the program takes that tensor's element as one more coordinate, and it is a
    run-time error for it not to be in the range from 0 to `limit`."""

    name = "ap.load"
    program = operand_def(ProgramType)
    source = operand_def(TensorType[Attribute])
    positions = opt_operand_def(TensorType[Attribute])
    limit = opt_prop_def(DimsAttr)

    def __init__(self, program: SSAValue, source: SSAValue, shape: Shape) -> None:
        self._define([program, source], shape, dtype_of(source))

    @property
    def space(self) -> Shape:
        return self.shape + (self.limit.data if self.limit else ())

    def verify_(self) -> None:
        check(dtype_of(self.source) == self.dtype, "the element types differ")
        check((self.positions is None) == (self.limit is None), "positions need a limit")
        self.check_program()
        if self.positions is not None:
            given = shape_of(self.positions), dtype_of(self.positions)
            check(given == (self.shape, INT64), "expected an int64 position for each element")


@irdl_op_definition
class StoreOp(IndexedOp):
    """Puts each element of `value` at the row-major offset that the program gives."""

    name = "ap.store"
    program = operand_def(ProgramType)
    value = operand_def(TensorType[Attribute])

    def __init__(self, program: SSAValue, value: SSAValue, shape: Shape) -> None:
        self._define([program, value], shape, dtype_of(value))

    @property
    def space(self) -> Shape:
        return shape_of(self.value)

    def verify_(self) -> None:
        check(dtype_of(self.value) == self.dtype, "the element types differ")
        self.check_program()


@irdl_op_definition
class ChooseOp(IndexedOp):
    """`below` where the program is negative, else `above`. Only the chosen one is evaluated, so
    the other's loads may be out of range."""

    name = "ap.choose"
    program = operand_def(ProgramType)
    below = operand_def(TensorType[Attribute])
    above = operand_def(TensorType[Attribute])

    def __init__(self, program: SSAValue, below: SSAValue, above: SSAValue) -> None:
        self._define([program, below, above], shape_of(below), dtype_of(below))

    def verify_(self) -> None:
        self.check_program()
        for side in (self.below, self.above):
            self.expect_result(shape_of(side), dtype_of(side))
