"""What scheduled code needs beyond xDSL's dialects: launches, prefetches, and the comparisons,
selections and conversions that xDSL's `arith` only allows on scalars."""

from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import (
    AnyFloat,
    IndexType,
    MemRefType,
    StringAttr,
    SymbolRefAttr,
    i1,
    i64,
)
from xdsl.ir import Attribute, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure
from xdsl.utils.type import get_element_type_or_self

from ap_dialects.ap.base import check
from ap_dialects.support.syntax import CompactOp

CONVERSIONS = ("sext", "zext", "trunc", "fpext", "fptrunc", "sitofp", "fptosi", "bitcast")


@irdl_op_definition
class LaunchOp(IRDLOperation):
    """Runs `kernel(begin, end, thread, arguments...)` on ranges that cover `items`, on any
    of the pool's threads, and waits. A range of fewer than `grain` items is not worth a thread."""

    name = "ap.launch"
    kernel = prop_def(SymbolRefAttr)
    pool = operand_def(MemRefType[Attribute])
    items = operand_def(IndexType)
    grain = operand_def(IndexType)
    arguments = var_operand_def()
    assembly_format = (
        "$kernel `on` $pool `:` type($pool) `items` $items `grain` $grain "
        "`(` $arguments `:` type($arguments) `)` attr-dict"
    )


@irdl_op_definition
class StopOp(IRDLOperation):
    """Returns `status` from the function, however deep in its loops, unless a condition holds."""

    name = "ap.stop"
    holds = operand_def(i1)
    status = operand_def(i64)
    assembly_format = "$status `unless` $holds attr-dict"


class _LanewiseOp(CompactOp):
    """Printed in the generic form, so that MLIR can read a GPU kernel without knowing these ops."""

    print = Operation.print


@irdl_op_definition
class CompareOp(_LanewiseOp):
    """Compares scalars or vectors, by a predicate of `arith.cmpi` or `arith.cmpf`."""

    name = "ap.compare"
    lhs = operand_def()
    rhs = operand_def()
    predicate = prop_def(StringAttr)
    result = result_def()
    traits = traits_def(Pure())

    @property
    def on_floats(self) -> bool:
        return isinstance(get_element_type_or_self(self.lhs.type), AnyFloat)

    def verify_(self) -> None:
        known = CMPF_COMPARISON_OPERATIONS if self.on_floats else CMPI_COMPARISON_OPERATIONS
        check(self.predicate.data in known, f"unknown predicate {self.predicate.data}")
        check(self.lhs.type == self.rhs.type, "the operands' types differ")


@irdl_op_definition
class RemfOp(_LanewiseOp):
    """MLIR's `arith.remf`, which xDSL lacks."""

    name = "ap.remf"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(self.lhs.type == self.rhs.type == self.result.type, "the types differ")


@irdl_op_definition
class BlendOp(_LanewiseOp):
    """`arith.select`, lane by lane."""

    name = "ap.blend"
    mask = operand_def()
    chosen = operand_def()
    otherwise = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(self.chosen.type == self.otherwise.type == self.result.type, "the types differ")


@irdl_op_definition
class ConvertOp(_LanewiseOp):
    """The LLVM conversion that `kind` names, on a scalar or a vector."""

    name = "ap.convert"
    source = operand_def()
    kind = prop_def(StringAttr)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(self.kind.data in CONVERSIONS, f"unknown conversion {self.kind.data}")


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """Asks for an element to be brought into the cache. It need not be in the buffer."""

    name = "ap.prefetch"
    buffer = operand_def(MemRefType[Attribute])
    offset = operand_def(IndexType)
    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"
