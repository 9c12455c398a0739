"""Elementwise arithmetic. Operands have the result's shape; a view does any broadcasting."""

from typing import ClassVar

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, var_operand_def

from ap_dialects.ap.base import Primitive
from ap_dialects.support.checked import check
from ap_dialects.tensors import BOOL, DType, dtype_of, kind_of, shape_of


class ElementwiseOp(Primitive):
    inputs = var_operand_def(TensorType[Attribute])

    ARITY: ClassVar[int] = 2
    KINDS: ClassVar[str] = "fiu"
    """The NumPy kinds of element that the op accepts."""
    IS_COSTLY: ClassVar[bool] = False
    """Whether it takes many instructions."""

    def __init__(self, *operands: SSAValue) -> None:
        self._define(operands, shape_of(operands[0]), self.result_dtype(dtype_of(operands[-1])))

    def result_dtype(self, operand: DType) -> DType:
        return operand

    def data_operands(self) -> tuple[SSAValue, ...]:
        return tuple(self.operands)

    def verify_(self) -> None:
        check(len(self.operands) == self.ARITY, f"expected {self.ARITY} operands")
        dtype, *others = map(dtype_of, self.data_operands())
        for other in others:
            check(other == dtype, f"the element types differ: {dtype} and {other}")
        check(kind_of(dtype) in self.KINDS, f"{self.name} does not take {dtype}")
        for operand in self.operands:
            self.expect_result(shape_of(operand), self.result_dtype(dtype))


class FloatFunctionOp(ElementwiseOp):
    ARITY: ClassVar[int] = 1
    KINDS: ClassVar[str] = "f"
    IS_COSTLY: ClassVar[bool] = True


class ComparisonOp(ElementwiseOp):
    KINDS: ClassVar[str] = "bfiu"

    def result_dtype(self, operand: DType) -> DType:
        return BOOL


class BitwiseOp(ElementwiseOp):
    KINDS: ClassVar[str] = "biu"


@irdl_op_definition
class AddOp(ElementwiseOp):
    name = "ap.add"


@irdl_op_definition
class SubOp(ElementwiseOp):
    name = "ap.sub"


@irdl_op_definition
class MulOp(ElementwiseOp):
    name = "ap.mul"


@irdl_op_definition
class DivOp(ElementwiseOp):
    name = "ap.div"
    KINDS: ClassVar[str] = "f"


@irdl_op_definition
class FloorDivOp(ElementwiseOp):
    """Rounds down. Division by zero is a run-time error."""

    name = "ap.floor_div"
    KINDS: ClassVar[str] = "iu"


@irdl_op_definition
class CheckIndexOp(ElementwiseOp):
    """An index into an axis, counted from the end if it is negative. The second operand is the
    axis's size, the same for all elements. An index out of range is a run-time error."""

    name = "ap.check_index"
    KINDS: ClassVar[str] = "i"


@irdl_op_definition
class FmodOp(ElementwiseOp):
    """The exact remainder, with the sign of the first operand, as in C."""

    name = "ap.fmod"
    KINDS: ClassVar[str] = "f"
    IS_COSTLY: ClassVar[bool] = True


@irdl_op_definition
class PowOp(ElementwiseOp):
    name = "ap.pow"
    KINDS: ClassVar[str] = "f"
    IS_COSTLY: ClassVar[bool] = True


@irdl_op_definition
class MaxOp(ElementwiseOp):
    """NaN if either operand is."""

    name = "ap.max"


@irdl_op_definition
class FmaxOp(ElementwiseOp):
    """The greater operand, or the other where one is NaN."""

    name = "ap.fmax"


@irdl_op_definition
class MinOp(ElementwiseOp):
    """NaN if either operand is."""

    name = "ap.min"


@irdl_op_definition
class AbsOp(FloatFunctionOp):
    name = "ap.abs"


@irdl_op_definition
class FloorOp(FloatFunctionOp):
    name = "ap.floor"


@irdl_op_definition
class RoundOp(FloatFunctionOp):
    """Ties go to the even neighbour."""

    name = "ap.round"


@irdl_op_definition
class SqrtOp(FloatFunctionOp):
    name = "ap.sqrt"


@irdl_op_definition
class ExpOp(FloatFunctionOp):
    name = "ap.exp"


@irdl_op_definition
class LogOp(FloatFunctionOp):
    name = "ap.log"


@irdl_op_definition
class Log2Op(FloatFunctionOp):
    name = "ap.log2"


@irdl_op_definition
class Log10Op(FloatFunctionOp):
    name = "ap.log10"


@irdl_op_definition
class TanhOp(FloatFunctionOp):
    name = "ap.tanh"


@irdl_op_definition
class ErfOp(FloatFunctionOp):
    name = "ap.erf"


@irdl_op_definition
class SinOp(FloatFunctionOp):
    name = "ap.sin"


@irdl_op_definition
class CosOp(FloatFunctionOp):
    name = "ap.cos"


@irdl_op_definition
class EqualOp(ComparisonOp):
    name = "ap.equal"


@irdl_op_definition
class LessOp(ComparisonOp):
    name = "ap.less"


@irdl_op_definition
class LessEqualOp(ComparisonOp):
    name = "ap.less_equal"


@irdl_op_definition
class AndOp(BitwiseOp):
    name = "ap.and"


@irdl_op_definition
class OrOp(BitwiseOp):
    name = "ap.or"


@irdl_op_definition
class XorOp(BitwiseOp):
    name = "ap.xor"


@irdl_op_definition
class SelectOp(ElementwiseOp):
    """The second operand where the first is true, else the third."""

    name = "ap.select"
    ARITY: ClassVar[int] = 3
    KINDS: ClassVar[str] = "bfiu"

    def data_operands(self) -> tuple[SSAValue, ...]:
        check(dtype_of(self.operands[0]) == BOOL, "the condition must be bool")
        return tuple(self.operands[1:])


@irdl_op_definition
class CastOp(ElementwiseOp):
    """Converts to the result's element type. Floats become integers by truncation, and
    float16 or bfloat16 by rounding to the nearest even."""

    name = "ap.cast"
    ARITY: ClassVar[int] = 1
    KINDS: ClassVar[str] = "bfiu"

    def __init__(self, operand: SSAValue, dtype: DType) -> None:
        self._define([operand], shape_of(operand), dtype)

    def result_dtype(self, operand: DType) -> DType:
        return self.dtype
