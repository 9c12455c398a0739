"""Control flow, and sizes that are only found in mid-run.

These ops bind symbols: where one states a size as a symbol that has no value yet, the symbol takes
the actual size. Any other size that they state is checked against the actual one.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar, Self, cast

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, Pure

from ap_dialects.ap.fusion import YieldOp, parse_bindings
from ap_dialects.ap.slots import SlotsAttr, parse_slots, print_slots
from ap_dialects.expr import Expr, product, total
from ap_dialects.expr.indexing import Shape, replaced
from ap_dialects.shape import DimsAttr
from ap_dialects.support.checked import CheckedOp, check
from ap_dialects.support.syntax import CompactOp, format_exprs, parse_expr, parse_exprs, parse_value
from ap_dialects.tensors import BOOL, INT64, dtype_of, shape_of, tensor_type


@irdl_op_definition
class FindOp(CheckedOp):
    """Reads sizes from data: `ap.find %x as [S3, V4]` states each element of an int64 tensor."""

    name = "ap.find"
    source = operand_def(TensorType[Attribute])
    values = prop_def(DimsAttr)

    def __init__(self, source: SSAValue, values: Sequence[Expr]) -> None:
        super().__init__(operands=[source], properties={"values": DimsAttr(tuple(values))})

    def stated_sizes(self) -> Sequence[Expr]:
        return self.values.data

    def verify_(self) -> None:
        check(dtype_of(self.source) == INT64, "expected int64")
        check(product(shape_of(self.source)) == len(self.values.data), "expected a size each")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_ssa_value(self.source)
        printer.print_string(f" as [{format_exprs(self.values.data)}]")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        source = parse_value(parser)
        parser.parse_keyword("as")
        return cls(source, parse_exprs(parser, parser.Delimiter.SQUARE))


@irdl_op_definition
class AppendOp(CompactOp):
    """A concat that grows its first operand's memory, so that a loop which collects its results
    takes linear time. The axes before the one that it joins along have size 1."""

    name = "ap.append"
    head = operand_def(TensorType[Attribute])
    tail = operand_def(TensorType[Attribute])
    slots = opt_prop_def(SlotsAttr)
    result = result_def(TensorType[Attribute])
    traits = traits_def(Pure())

    def __init__(self, head: SSAValue, tail: SSAValue, axis: int) -> None:
        size = total(shape_of(part)[axis] for part in (head, tail))
        result = tensor_type(replaced(shape_of(head), axis, size), dtype_of(head))
        super().__init__(operands=[head, tail], result_types=[result])

    def verify_(self) -> None:
        check(len(set(map(dtype_of, (*self.operands, self.result)))) == 1, "the types differ")
        counts = [product(shape_of(value)) for value in (*self.operands, self.result)]
        check(counts[0] + counts[1] == counts[2], "the result must hold both operands")


class ControlOp(CheckedOp):
    """Runs blocks that see only their arguments, one for each of `inputs`. Conditions on sizes
    that open a block hold within it, and are only checked if it runs."""

    TESTS: ClassVar[int]
    """How many operands precede the inputs: the condition, if there is one."""

    values = var_operand_def(TensorType[Attribute])
    outputs = var_result_def(TensorType[Attribute])
    slots = opt_prop_def(SlotsAttr)
    traits = traits_def(IsolatedFromAbove())

    @classmethod
    def make(
        cls,
        operands: Sequence[SSAValue],
        blocks: Sequence[Block],
        types: Sequence[Attribute],
        *counter: Expr,
    ) -> Self:
        """The blocks may use values from outside, which become further inputs."""
        inside = set(blocks)
        uses = [(op, v) for block in blocks for op in block.ops for v in op.operands]
        outer = dict.fromkeys(v for _, v in uses if block_of(v) not in inside)
        for block in blocks:
            own = {v: block.insert_arg(v.type, len(block.args)) for v in outer}
            for op in block.ops:
                op.operands = [own.get(value, value) for value in op.operands]
        return cls.create(
            operands=[*operands, *outer],
            result_types=types,
            properties={"counter": DimsAttr(counter)} if counter else {},
            regions=[Region(block) for block in blocks],
        )

    @property
    def inputs(self) -> Sequence[SSAValue]:
        return self.operands[self.TESTS :]

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions]

    @property
    def carried(self) -> int:
        """How many of the inputs, from the first on, change from one run of a block to the next."""
        return 0

    def captures(self, block: Block) -> Iterator[tuple[BlockArgument, SSAValue]]:
        """The arguments that stand for one value throughout, each with that value."""
        return zip(block.args[self.carried :], self.inputs[self.carried :], strict=True)

    def yielded(self, block: Block) -> Sequence[SSAValue]:
        """What a block gives for the results."""
        given = cast(Operation, block.last_op).operands
        return given[len(given) - len(self.results) :]

    def stated_sizes(self) -> Sequence[Expr]:
        return [size for result in self.results for size in shape_of(result)]

    def verify_(self) -> None:
        check(len(self.operands) >= self.TESTS + self.carried, "an operand is missing")
        for condition in self.operands[: self.TESTS]:
            _check_condition(condition)
        for block in self.blocks:
            check(isinstance(block.last_op, YieldOp), "a block must end in ap.yield")
            check(len(block.args) == len(self.inputs), "expected an argument for each input")
            check(all(a.type == v.type for a, v in self.captures(block)), "an input's type differs")
            _check_alike(self.yielded(block), self.results)
        check(
            self.slots is None or len(self.slots.data) == len(self.results), "expected a slot each"
        )

    def print(self, printer: Printer) -> None:
        def print_binding(argument: BlockArgument) -> None:
            printer.print_ssa_value(argument)
            printer.print_string(" = ")
            printer.print_ssa_value(self.inputs[argument.index])
            if argument.index < self.carried:
                printer.print_string(f" : {argument.type}")

        for condition in self.operands[: self.TESTS]:
            printer.print_string(" ")
            printer.print_ssa_value(condition)
        if isinstance(self, LoopOp):
            printer.print_string(f" counting {self.step} to {self.trips}")
        print_slots(printer, self.slots)
        for number, region in enumerate(self.regions):
            printer.print_string(" else " if number else " ")
            with printer.in_parens():
                printer.print_list(region.block.args, print_binding)
            printer.print_string(" ")
            printer.print_region(region, print_entry_block_args=False)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = [parse_value(parser) for _ in range(cls.TESTS)]
        properties: dict[str, Attribute] = {}
        if issubclass(cls, LoopOp):
            parser.parse_keyword("counting")
            step = parse_expr(parser)
            parser.parse_keyword("to")
            properties["counter"] = DimsAttr((step, parse_expr(parser)))
        if (slots := parse_slots(parser)) is not None:
            properties["slots"] = slots
        inputs, regions = list[SSAValue](), list[Region]()
        while not regions or parser.parse_optional_keyword("else"):
            bindings = parse_bindings(parser)
            if regions and inputs != [operand for _, operand in bindings]:
                parser.raise_error("both branches must take the same inputs")
            inputs = [operand for _, operand in bindings]
            regions.append(parser.parse_region([argument for argument, _ in bindings]))
        types = list[Attribute]()
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=operands + inputs, result_types=types, properties=properties, regions=regions
        )


@irdl_op_definition
class IfOp(ControlOp):
    """Runs one of two blocks. The results' types state the sizes of what it yields."""

    name = "ap.if"
    TESTS: ClassVar[int] = 1
    then = region_def("single_block")
    otherwise = region_def("single_block")


class LoopOp(ControlOp):
    """The first inputs, one for each result, are carried. Their arguments' types state their sizes
    at the start of a step, and may use `step`, a symbol that counts from 0."""

    counter = prop_def(DimsAttr)
    body = region_def("single_block")

    @property
    def step(self) -> Expr:
        return self.counter.data[0]

    @property
    def trips(self) -> Expr:
        return self.counter.data[1]

    @property
    def carried(self) -> int:
        return len(self.results)

    def stated_at(self, step: Expr | int, number: int) -> Shape:
        """The sizes that a carried argument's type states for some step."""
        shape = shape_of(self.body.block.args[number])
        return tuple(size.substitute({str(self.step): step}) for size in shape)

    def stated_sizes(self) -> Sequence[Expr]:
        inner = [size for argument in self.body.block.args for size in shape_of(argument)]
        return [*self.counter.data, *inner, *super().stated_sizes()]

    def open_axes(self, number: int) -> list[int]:
        """The axes of a carried value whose sizes do not plainly follow from the step."""
        stated = zip(self.stated_at(0, number), self.stated_at(self.step + 1, number), strict=True)
        ends = self.inputs[number], self.yielded(self.body.block)[number]
        actual = zip(*map(shape_of, ends), strict=True)
        return [axis for axis, (a, b) in enumerate(zip(stated, actual, strict=True)) if a != b]

    def verify_(self) -> None:
        super().verify_()
        atom = self.step.atom if len(self.counter.data) == 2 else None
        check(atom is not None and atom.kind == "symbol", "expected a symbol that counts the steps")
        _check_alike(self.inputs[: self.carried], self.results)
        _check_alike(self.body.block.args[: self.carried], self.results)
        given = cast(Operation, self.body.block.last_op).operands
        check(len(given) == self.TESTS + self.carried, "expected a value for each result")
        for condition in given[: self.TESTS]:
            _check_condition(condition)


@irdl_op_definition
class ForOp(LoopOp):
    """Runs its block `trips` times."""

    name = "ap.for"
    TESTS: ClassVar[int] = 0


@irdl_op_definition
class WhileOp(LoopOp):
    """Runs its block while a condition holds: its first operand, and then the first value that
    the block yields. `trips` states how often that was."""

    name = "ap.while"
    TESTS: ClassVar[int] = 1


def block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def steps_of(block: Block) -> Iterator[Operation]:
    """The ops of a block, and those in its control flow, each after what it holds."""
    for op in block.ops:
        for inner in op.blocks if isinstance(op, ControlOp) else ():
            yield from steps_of(inner)
        yield op


def _check_condition(value: SSAValue) -> None:
    check(dtype_of(value) == BOOL and product(shape_of(value)) == 1, "a condition is one bool")


def _check_alike(values: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
    kinds = [[(dtype_of(v), len(shape_of(v))) for v in side] for side in (values, results)]
    check(kinds[0] == kinds[1], "a value and its result differ in element type or rank")
