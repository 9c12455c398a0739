"""The memory that kernels are given, besides the inputs and the outputs."""

from xdsl.dialects.builtin import I64, IndexType, IntegerAttr, MemRefType, i1
from xdsl.ir import Attribute
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ap_dialects.host.attributes import SizesAttr
from ap_dialects.support.checked import CheckedOp, check
from ap_dialects.weights import StoredAttr


@irdl_op_definition
class WeightOp(CheckedOp):
    """A constant, packed as its kernels read it."""

    name = "host.weight"
    value = prop_def(StoredAttr)
    buffer = result_def(MemRefType[Attribute])
    traits = traits_def(Pure())


@irdl_op_definition
class ArenaOp(CheckedOp):
    """The scratch memory of a run, which the caller allocates. `sizes` has its bytes."""

    name = "host.arena"
    sizes = prop_def(SizesAttr)
    buffer = result_def(MemRefType[Attribute])

    def verify_(self) -> None:
        check(len(self.sizes.data) == 1, "expected one size")


@irdl_op_definition
class ViewOp(CheckedOp):
    """A buffer from an offset in bytes on, with elements of any type."""

    name = "host.view"
    source = operand_def(MemRefType[Attribute])
    offset = operand_def(IndexType)
    buffer = result_def(MemRefType[Attribute])
    traits = traits_def(Pure())


@irdl_op_definition
class GrowableOp(CheckedOp):
    """Where a growable buffer is now. That holds until it is next reserved or swapped."""

    name = "host.growable"
    number = prop_def(IntegerAttr[I64])
    buffer = result_def(MemRefType[Attribute])


@irdl_op_definition
class ReserveOp(CheckedOp):
    """Makes a growable buffer hold `size` bytes, the first `kept` of them as they are. Gives
    whether there was memory for it."""

    name = "host.reserve"
    number = prop_def(IntegerAttr[I64])
    size = operand_def(IndexType)
    kept = operand_def(IndexType)
    succeeded = result_def(i1)


@irdl_op_definition
class SwapOp(CheckedOp):
    """Exchanges the memory of two growable buffers."""

    name = "host.swap"
    first = prop_def(IntegerAttr[I64])
    second = prop_def(IntegerAttr[I64])


@irdl_op_definition
class CopyOp(CheckedOp):
    """Copies `size` bytes."""

    name = "host.copy"
    destination = operand_def(MemRefType[Attribute])
    source = operand_def(MemRefType[Attribute])
    size = operand_def(IndexType)
