"""What a model takes and gives, and what it asks of its inputs' shapes."""

from typing import get_args

from xdsl.dialects.builtin import (
    I64,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
)
from xdsl.ir import Attribute
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from ap_dialects.expr import Expr
from ap_dialects.host.attributes import SizesAttr
from ap_dialects.shape import Relation
from ap_dialects.support.checked import CheckedOp, check
from ap_dialects.support.text import text_of
from ap_dialects.tensors import DType, named_dtype


@irdl_op_definition
class SymbolOp(CheckedOp):
    """Declares a size that the inputs' shapes decide. It is its `definition`, in earlier symbols,
    or else the first axis of an input that has it as its size. `label` is the user's name."""

    name = "host.symbol"
    symbol = prop_def(StringAttr)
    label = opt_prop_def(StringAttr)
    definition = opt_prop_def(SizesAttr)

    def verify_(self) -> None:
        check(self.definition is None or len(self.definition.data) == 1, "expected one definition")


class TensorOp(CheckedOp):
    """One of the model's inputs or outputs. `number` is its position among them."""

    label = prop_def(StringAttr)
    number = prop_def(IntegerAttr[I64])
    element = prop_def(StringAttr)
    sizes = prop_def(SizesAttr)

    @property
    def tensor_name(self) -> str:
        return text_of(self.label)

    @property
    def position(self) -> int:
        return self.number.value.data

    @property
    def dtype(self) -> DType:
        return named_dtype(self.element.data)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.sizes.data


@irdl_op_definition
class InputOp(TensorOp):
    """An input. One that is state has a `host.weight` as its `initial` value."""

    name = "host.input"
    initial = opt_operand_def(MemRefType[Attribute])
    initial_shape = opt_prop_def(DenseArrayBase[I64])
    buffer = result_def(MemRefType[Attribute])

    def verify_(self) -> None:
        has_value = self.initial is not None
        check(has_value == (self.initial_shape is not None), "state needs a value and its shape")


class ResultOp(TensorOp):
    squeezed = prop_def(DenseArrayBase[I64])


@irdl_op_definition
class OutputOp(ResultOp):
    """An output that the caller allocates. It loses the axes in `squeezed` where they are 1."""

    name = "host.output"
    buffer = result_def(MemRefType[Attribute])


@irdl_op_definition
class LateOutputOp(ResultOp):
    """An output that the run leaves in a growable buffer, with its `actual` sizes. Those in `sizes`
    only describe it."""

    name = "host.late_output"
    buffer = operand_def(MemRefType[Attribute])
    actual = var_operand_def(IndexType)

    def verify_(self) -> None:
        check(len(self.actual) == len(self.shape), "expected an actual size for each axis")


@irdl_op_definition
class RequireOp(CheckedOp):
    """A condition on two sizes, which is checked before a run starts. `origin` needs it."""

    name = "host.require"
    sizes = prop_def(SizesAttr)
    relation = prop_def(StringAttr)
    origin = prop_def(StringAttr)

    def verify_(self) -> None:
        check(len(self.sizes.data) == 2, "expected two sizes")
        check(self.relation.data in get_args(Relation), f"unknown relation {self.relation.data}")
