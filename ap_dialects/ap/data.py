"""Primitives that make or move elements without computing on them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import (
    AnyFloat,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IntegerAttr,
    TensorType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from ap_dialects.ap.base import Primitive, int_attr
from ap_dialects.expr import Expr, Int, total
from ap_dialects.expr.indexing import (
    Index,
    axis_names,
    check_coordinates,
    exprs,
    identity,
    invert,
    offset_of,
    replaced,
    simplified,
)
from ap_dialects.shape import DimsAttr
from ap_dialects.support.checked import check
from ap_dialects.support.syntax import format_exprs, parse_expr, parse_exprs, parse_value
from ap_dialects.tensors import (
    INT64,
    Array,
    DType,
    dtype_of,
    element_type,
    kind_of,
    shape_of,
    static_shape,
)
from ap_dialects.weights import FileAttr, StoredAttr, contents_attr, read_contents


class _LiteralOp(Primitive):
    """Written with its `value` first."""

    def print_head(self, printer: Printer) -> Sequence[str]:
        with printer.in_parens():
            printer.print_attribute(self.properties["value"])
        return ["value"]

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        with parser.in_parens():
            return [], {"value": parser.parse_attribute()}


@irdl_op_definition
class ConstantOp(_LiteralOp):
    """A tensor known at compile time."""

    name = "ap.constant"
    value = prop_def(DenseIntOrFPElementsAttr | FileAttr | StoredAttr)

    def __init__(self, array: Array) -> None:
        self._define([], array.shape, array.dtype, value=contents_attr(array))

    def read(self) -> Array:
        return read_contents(self.value, tuple(map(int, self.shape)), self.dtype)

    def verify_(self) -> None:
        check(static_shape(self.result) is not None, "a constant has a static shape")


@irdl_op_definition
class SplatOp(_LiteralOp):
    """A tensor of any shape whose elements are all one constant."""

    name = "ap.splat"
    value = prop_def(IntegerAttr | FloatAttr)

    def __init__(self, value: float, shape: Iterable[Int], dtype: DType) -> None:
        element = cast(Any, element_type(dtype))
        with np.errstate(all="ignore"):
            number = np.asarray(value).astype(dtype).item()
        is_float = kind_of(dtype) == "f"
        attr = FloatAttr(number, element) if is_float else IntegerAttr(int(number), element)
        self._define([], shape, dtype, value=attr)

    @property
    def number(self) -> float:
        number = cast(FloatAttr[AnyFloat], self.value).value.data
        return bool(number) if self.dtype.kind == "b" else number

    def verify_(self) -> None:
        check(self.value.type == element_type(self.dtype), f"the value must be {self.dtype}")


class _CoordinatesOp(Primitive):
    """Has expressions in the coordinates of its result."""

    def local_symbols(self) -> Collection[str]:
        return axis_names(len(self.shape))


@irdl_op_definition
class IotaOp(_CoordinatesOp):
    """Each element is an expression in its coordinates `i0, i1, ...` and the dimensions."""

    name = "ap.iota"
    value = prop_def(DimsAttr)

    def __init__(self, value: Int, shape: Iterable[Int]) -> None:
        shape = exprs(shape)
        self._define([], shape, INT64, value=DimsAttr(simplified([value], shape)))

    @property
    def element(self) -> Expr:
        return self.value.data[0]

    def verify_(self) -> None:
        check(self.dtype == INT64 and len(self.value.data) == 1, "expected one int64 expression")
        check_coordinates(self.value.data, len(self.shape))

    def print_head(self, printer: Printer) -> Sequence[str]:
        printer.print_string(f" {self.element}")
        return ["value"]

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        return [], {"value": DimsAttr((parse_expr(parser),))}


@irdl_op_definition
class ViewOp(_CoordinatesOp):
    """The element at `i0, i1, ...` is the source's at `index`, which must be in range. This is
    every broadcast, transpose, reshape, slice, tile and flip."""

    name = "ap.view"
    source = operand_def(TensorType[Attribute])
    indices = prop_def(DimsAttr)

    def __init__(self, source: SSAValue, index: Sequence[Int], shape: Iterable[Int]) -> None:
        shape = exprs(shape)
        index = [0 if size == 1 else i for i, size in zip(index, shape_of(source), strict=True)]
        self._define([source], shape, dtype_of(source), indices=DimsAttr(simplified(index, shape)))

    @property
    def index(self) -> Index:
        return self.indices.data

    @property
    def offset(self) -> Expr:
        return offset_of(self.index, shape_of(self.source), self.shape)

    @property
    def is_identity(self) -> bool:
        return self.shape == shape_of(self.source) and self.index == identity(self.shape)

    @property
    def inverse(self) -> Index | None:
        """Where each element of the source goes, if each goes to exactly one place."""
        return invert(self.index, shape_of(self.source), self.shape)

    def verify_(self) -> None:
        self.expect_one_dtype()
        check(len(self.index) == len(shape_of(self.source)), "expected an index for each axis")
        check_coordinates(self.index, len(self.shape))

    def print_head(self, printer: Printer) -> Sequence[str]:
        super().print_head(printer)
        printer.print_string(f"[{format_exprs(self.index)}]")
        return ["indices"]

    @classmethod
    def parse_head(cls, parser: Parser) -> tuple[list[SSAValue], dict[str, Attribute]]:
        source = parse_value(parser)
        return [source], {"indices": DimsAttr(parse_exprs(parser, parser.Delimiter.SQUARE))}


class AlongAxisOp(Primitive):
    along = prop_def(IntegerAttr, prop_name="axis")

    @property
    def axis(self) -> int:
        return self.along.value.data

    def check_axis(self) -> None:
        check(len(self.operands) > 0, "expected an operand")
        check(0 <= self.axis < len(shape_of(self.operands[0])), "the axis is out of range")


@irdl_op_definition
class ConcatOp(AlongAxisOp):
    """Joins tensors along an axis. Padding is a concat with splats."""

    name = "ap.concat"
    parts = var_operand_def(TensorType[Attribute])

    def __init__(self, parts: Sequence[SSAValue], axis: int) -> None:
        shape = replaced(shape_of(parts[0]), axis, total(shape_of(part)[axis] for part in parts))
        self._define(parts, shape, dtype_of(parts[0]), axis=int_attr(axis))

    def verify_(self) -> None:
        self.check_axis()
        self.expect_one_dtype()
        check(all(len(shape_of(p)) == len(self.shape) for p in self.parts), "the ranks differ")
        size = total(shape_of(part)[self.axis] for part in self.parts)
        for part in self.parts:
            self.expect_result(replaced(shape_of(part), self.axis, size), self.dtype)


@irdl_op_definition
class GatherOp(AlongAxisOp):
    """Replaces an axis of the source by the axes of `positions`, as `numpy.take` does. A position
    outside the axis is a run-time error."""

    name = "ap.gather"
    source = operand_def(TensorType[Attribute])
    positions = operand_def(TensorType[Attribute])

    def __init__(self, source: SSAValue, positions: SSAValue, axis: int) -> None:
        shape = _gathered_shape(source, positions, axis)
        self._define([source, positions], shape, dtype_of(source), axis=int_attr(axis))

    def verify_(self) -> None:
        self.check_axis()
        check(dtype_of(self.positions) == INT64, "positions must be int64")
        shape = _gathered_shape(self.source, self.positions, self.axis)
        self.expect_result(shape, dtype_of(self.source))


def _gathered_shape(source: SSAValue, positions: SSAValue, axis: int) -> tuple[Expr, ...]:
    return (*shape_of(source)[:axis], *shape_of(positions), *shape_of(source)[axis + 1 :])
