"""Primitives that combine many elements into one. Each anchors a kernel's loop nest."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias, cast, get_args

import numpy as np
from xdsl.dialects.builtin import I64, DenseArrayBase, IntegerAttr, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def

from ap_dialects.ap.base import Primitive, int_attr, ints_attr
from ap_dialects.expr import Expr, Int, expr
from ap_dialects.expr.indexing import Shape
from ap_dialects.ranges import Ranges
from ap_dialects.shape import DimsAttr
from ap_dialects.support.anchor import Anchor
from ap_dialects.support.checked import check
from ap_dialects.tensors import DType, dtype_of, kind_of, shape_of

Combiner: TypeAlias = Literal["add", "mul", "max", "min"]


def neutral(combiner: Combiner, dtype: DType) -> float:
    """The result of combining no elements."""
    is_float = kind_of(dtype) == "f"
    match combiner:
        case "add":
            return 0
        case "mul":
            return 1
        case "max":
            return -np.inf if is_float else np.iinfo(dtype).min
        case "min":
            return np.inf if is_float else np.iinfo(dtype).max


class AnchorOp(Primitive, Anchor):
    """A primitive that needs a schedule."""


class _CombiningOp(AnchorOp):
    source = operand_def(TensorType[Attribute])
    kind = prop_def(StringAttr)

    @property
    def combiner(self) -> Combiner:
        return cast(Combiner, self.kind.data)

    def check_combiner(self) -> None:
        check(self.combiner in get_args(Combiner), f"unknown kind {self.combiner}")
        check(self.dtype.kind != "b", f"{self.name} does not take bool")
        self.expect_one_dtype()


@irdl_op_definition
class ReduceOp(_CombiningOp):
    """Combines the elements along some axes, which stay with size 1."""

    name = "ap.reduce"
    over = prop_def(DenseArrayBase[I64], prop_name="axes")

    def __init__(self, source: SSAValue, combiner: Combiner, axes: Iterable[int]) -> None:
        axes = sorted(axes)
        shape = _reduced_shape(shape_of(source), axes)
        kind = StringAttr(combiner)
        self._define([source], shape, dtype_of(source), kind=kind, axes=ints_attr(axes))

    @property
    def axes(self) -> tuple[int, ...]:
        return self.over.get_values()

    def verify_(self) -> None:
        self.check_combiner()
        shape = shape_of(self.source)
        in_range = [axis for axis in range(len(shape)) if axis in self.axes]
        is_valid = len(self.axes) > 0 and in_range == list(self.axes)
        check(is_valid, "expected ascending axes in range")
        self.expect_result(_reduced_shape(shape, self.axes), self.dtype)


def _reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(expr(1) if axis in axes else size for axis, size in enumerate(shape))


@irdl_op_definition
class MatmulOp(AnchorOp):
    """[..., m, k] times [k, n], or times [..., k, n] with the same leading sizes."""

    name = "ap.matmul"
    lhs = operand_def(TensorType[Attribute])
    rhs = operand_def(TensorType[Attribute])

    def __init__(self, lhs: SSAValue, rhs: SSAValue) -> None:
        self._define([lhs, rhs], (*shape_of(lhs)[:-1], shape_of(rhs)[-1]), dtype_of(lhs))

    def verify_(self) -> None:
        self.expect_one_dtype()
        left, right = shape_of(self.lhs), shape_of(self.rhs)
        check(self.dtype.kind != "b", "ap.matmul does not take bool")
        check(min(len(left), len(right)) >= 2, "operands have at least two axes")
        check(right[:-2] in ((), left[:-2]), "the batch sizes differ")
        check(left[-1] == right[-2], f"the inner sizes {left[-1]} and {right[-2]} differ")
        self.expect_result((*left[:-1], right[-1]), self.dtype)


class Slide(NamedTuple):
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: Expr
    """The padding in front. What lies behind follows from the number of outputs."""

    def position(self, output: Int, tap: Int) -> Expr:
        return expr(output) * self.stride + tap * self.dilation - self.before

    def stays_inside(self, inputs: Expr, outputs: Expr) -> bool:
        last = self.position(outputs - 1, self.size - 1)
        return self.before == 0 and Ranges().proves(last + 1, inputs)


class SlidingOp(AnchorOp):
    """Moves a window over the middle axes of a [batch, ..., channels] tensor. Positions outside
    the tensor add nothing to a result."""

    strides = prop_def(DenseArrayBase[I64])
    dilations = prop_def(DenseArrayBase[I64])
    before = prop_def(DimsAttr)

    def window(self) -> Sequence[int]:
        raise NotImplementedError

    @property
    def slides(self) -> list[Slide]:
        columns = self.window(), self.strides.get_values(), self.dilations.get_values()
        return [Slide(*row) for row in zip(*columns, self.before.data, strict=True)]

    @property
    def is_padded(self) -> bool:
        sizes = zip(self.slides, shape_of(self.operands[0])[1:-1], self.shape[1:-1], strict=True)
        return not all(slide.stays_inside(inputs, outputs) for slide, inputs, outputs in sizes)

    def check_slides(self) -> None:
        source = shape_of(self.operands[0])
        steps = [self.window(), self.strides.get_values(), self.dilations.get_values()]
        ranks = {len(source) - 2, len(self.shape) - 2, len(self.before.data), *map(len, steps)}
        check(len(ranks) == 1 and ranks.pop() > 0, "the numbers of spatial axes differ")
        check(min(map(min, steps)) > 0, "sizes, strides and dilations must be positive")
        check(source[0] == self.shape[0], "the batch sizes differ")


def _slide_properties(slides: Sequence[Slide]) -> dict[str, Attribute]:
    return {
        "strides": ints_attr(slide.stride for slide in slides),
        "dilations": ints_attr(slide.dilation for slide in slides),
        "before": DimsAttr.of(slide.before for slide in slides),
    }


@irdl_op_definition
class ConvOp(SlidingOp):
    """Convolution with a filter [window..., channels / groups, output channels]. If it is `direct`,
    equal windows give equal bits."""

    name = "ap.conv"
    source = operand_def(TensorType[Attribute])
    filter = operand_def(TensorType[Attribute])
    group_count = prop_def(IntegerAttr, prop_name="groups")
    direct = opt_prop_def(UnitAttr)

    def __init__(
        self, source: SSAValue, filter: SSAValue, slides: Sequence[Slide], sizes: Shape, groups: int
    ) -> None:
        shape = (shape_of(source)[0], *sizes, shape_of(filter)[-1])
        properties = _slide_properties(slides) | {"groups": int_attr(groups)}
        self._define([source, filter], shape, dtype_of(source), **properties)

    @property
    def groups(self) -> int:
        return self.group_count.value.data

    @property
    def is_depthwise(self) -> bool:
        return shape_of(self.filter)[-2] == 1 and self.shape[-1] == self.groups

    def window(self) -> Sequence[int]:
        return [int(size) for size in shape_of(self.filter)[:-2]]

    def verify_(self) -> None:
        self.expect_one_dtype()
        check(kind_of(self.dtype) == "f", f"ap.conv does not take {self.dtype}")
        check(not any(size.symbols for size in shape_of(self.filter)), "the filter is not static")
        self.check_slides()
        inputs, outputs = shape_of(self.filter)[-2:]
        check(self.groups > 0 and outputs % self.groups == 0, "groups must divide the outputs")
        check(shape_of(self.source)[-1] == inputs * self.groups, "the input channels differ")
        check(self.shape[-1] == outputs, "the output channels differ")


@irdl_op_definition
class WindowOp(SlidingOp, _CombiningOp):
    """Combines the elements in each window, channel by channel."""

    name = "ap.window"
    sizes = prop_def(DenseArrayBase[I64])

    def __init__(
        self, source: SSAValue, combiner: Combiner, slides: Sequence[Slide], sizes: Shape
    ) -> None:
        shape = (shape_of(source)[0], *sizes, shape_of(source)[-1])
        window = ints_attr(slide.size for slide in slides)
        properties = {"kind": StringAttr(combiner), "sizes": window} | _slide_properties(slides)
        self._define([source], shape, dtype_of(source), **properties)

    def window(self) -> Sequence[int]:
        return self.sizes.get_values()

    def verify_(self) -> None:
        self.check_combiner()
        self.check_slides()
        check(shape_of(self.source)[-1] == self.shape[-1], "the channels differ")
