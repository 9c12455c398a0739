"""Sizes, launches, and the ways in which a run can fail."""

from xdsl.dialects.builtin import (
    ArrayAttr,
    IndexType,
    MemRefType,
    StringAttr,
    SymbolRefAttr,
    i1,
    i64,
)
from xdsl.ir import Attribute
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ap_dialects.host.attributes import SizesAttr
from ap_dialects.support.checked import CheckedOp, check

MAX_SHOWN = 2
"""The values in a failure's message."""


@irdl_op_definition
class SizeOp(CheckedOp):
    """An expression in the symbols, and in its operands as `d0, d1, ...`. Divisors count as at
    least 1. A run is refused if a step of it does not fit 64 bits."""

    name = "host.size"
    indices = var_operand_def(IndexType)
    sizes = prop_def(SizesAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        check(len(self.sizes.data) == 1, "expected one size")


@irdl_op_definition
class LaunchOp(CheckedOp):
    """Runs `kernel(begin, end, thread, arguments...)` on ranges that cover `items`, on any of a
    CPU's threads, and waits. A range of fewer than `grain` items is not worth a thread."""

    name = "host.launch"
    kernel = prop_def(SymbolRefAttr)
    items = operand_def(IndexType)
    grain = operand_def(IndexType)
    arguments = var_operand_def()


@irdl_op_definition
class StatusOp(CheckedOp):
    """The word where a kernel that fails leaves the code of a `host.failure`, unless there is one
    already. The run ends with it."""

    name = "host.status"
    buffer = result_def(MemRefType[Attribute])
    traits = traits_def(Pure())


class FailingOp(CheckedOp):
    """Its message is the parts of `text`, with a value between each and the next."""

    text = prop_def(ArrayAttr[StringAttr])

    def verify_(self) -> None:
        check(1 <= len(self.text) <= MAX_SHOWN + 1, f"a message shows 0 to {MAX_SHOWN} values")


@irdl_op_definition
class FailureOp(FailingOp):
    """A way in which a kernel can fail: the code for the status, and the words for the values that
    go between the parts of `text`."""

    name = "host.failure"
    code = result_def(IndexType)
    shown = result_def(MemRefType[Attribute])


@irdl_op_definition
class CheckOp(FailingOp):
    """Ends the run unless a condition holds. The values go between the parts of `text`."""

    name = "host.check"
    holds = operand_def(i1)
    shown = var_operand_def(i64)

    def verify_(self) -> None:
        super().verify_()
        check(len(self.shown) == len(self.text) - 1, "expected a value between each two parts")


@irdl_op_definition
class CheckStatusOp(CheckedOp):
    """Ends the run if a kernel has failed, since its results would mean nothing."""

    name = "host.check_status"


@irdl_op_definition
class PollOp(CheckedOp):
    """Whether the run may go on, which it may not once it is cancelled."""

    name = "host.poll"
    goes_on = result_def(i1)
