"""What all primitives have in common."""

from collections.abc import Iterable, Sequence
from typing import Self

from xdsl.dialects.builtin import DenseArrayBase, IntegerAttr, TensorType, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import result_def, traits_def
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from ap_dialects.expr import Int
from ap_dialects.expr.indexing import Shape
from ap_dialects.support.checked import check
from ap_dialects.support.syntax import CompactOp
from ap_dialects.tensors import DType, dtype_of, format_shape, shape_of, tensor_type


class Primitive(CompactOp):
    """A pure op with one tensor result."""

    result = result_def(TensorType[Attribute])
    traits = traits_def(Pure())

    def _define(
        self, operands: Sequence[SSAValue], shape: Iterable[Int], dtype: DType, **given: Attribute
    ) -> None:
        types = [tensor_type(shape, dtype)]
        Operation.__init__(self, operands=operands, result_types=types, properties=given)

    @property
    def shape(self) -> Shape:
        return shape_of(self.results[0])

    @property
    def dtype(self) -> DType:
        return dtype_of(self.results[0])

    def rebuilt(self, operands: Sequence[SSAValue], shape: Shape, **changed: Attribute) -> Self:
        """The same operation on other operands."""
        return self.create(
            operands=operands,
            result_types=[tensor_type(shape, self.dtype)],
            properties=self.properties | changed,
            location=self.location,
        )

    def expect_result(self, shape: Shape, dtype: DType) -> None:
        if (self.shape, self.dtype) != (shape, dtype):  # not `check`: the message is slow to write
            raise VerifyException(f"the result must be {dtype} {format_shape(shape)}")

    def expect_one_dtype(self) -> None:
        dtypes = {dtype_of(operand) for operand in self.operands} | {self.dtype}
        check(len(dtypes) == 1, f"the element types differ: {', '.join(sorted(map(str, dtypes)))}")


def int_attr(value: int) -> Attribute:
    return IntegerAttr(value, i64)


def ints_attr(values: Iterable[int]) -> Attribute:
    return DenseArrayBase.from_list(i64, list(values))
