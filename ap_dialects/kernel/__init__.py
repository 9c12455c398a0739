"""The `kernel` dialect: what kernels need beyond xDSL's dialects. That is prefetches, and the
comparisons, selections and conversions that xDSL's `arith` only allows on scalars."""

from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS, CMPI_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import (
    AnyFloat,
    IndexType,
    MemRefType,
    StringAttr,
)
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.type import get_element_type_or_self

from ap_dialects.support.checked import check
from ap_dialects.support.syntax import CompactOp

CONVERSIONS = ("sext", "zext", "trunc", "fpext", "fptrunc", "sitofp", "fptosi", "bitcast")


class _LanewiseOp(CompactOp):
    """Printed in the generic form, so that MLIR can read a GPU kernel without knowing these ops."""

    print = Operation.print


@irdl_op_definition
class CompareOp(_LanewiseOp):
    """Compares scalars or vectors, by a predicate of `arith.cmpi` or `arith.cmpf`."""

    name = "kernel.compare"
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

    name = "kernel.remf"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(self.lhs.type == self.rhs.type == self.result.type, "the types differ")


@irdl_op_definition
class BlendOp(_LanewiseOp):
    """`arith.select`, lane by lane."""

    name = "kernel.blend"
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

    name = "kernel.convert"
    source = operand_def()
    kind = prop_def(StringAttr)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(self.kind.data in CONVERSIONS, f"unknown conversion {self.kind.data}")


@irdl_op_definition
class PrefetchOp(IRDLOperation):
    """Asks for an element to be brought into the cache. It need not be in the buffer."""

    name = "kernel.prefetch"
    buffer = operand_def(MemRefType[Attribute])
    offset = operand_def(IndexType)
    assembly_format = "$buffer `[` $offset `]` attr-dict `:` type($buffer)"


Kernel = Dialect("kernel", [CompareOp, RemfOp, BlendOp, ConvertOp, PrefetchOp])
