"""The elements of small tensors, as far as constants and shapes decide them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from ap_dialects import ap
from ap_dialects.expr import Expr, expr, maximum, minimum
from ap_dialects.indexing import at
from ap_dialects.interpreter import fold
from ap_dialects.tensors import Array, static_shape

MAX_ELEMENTS = 256

_SYMBOLIC: dict[type[Operation], Callable[..., Expr]] = {
    ap.AddOp: Expr.__add__,
    ap.SubOp: Expr.__sub__,
    ap.MulOp: Expr.__mul__,
    ap.FloorDivOp: Expr.__floordiv__,
    ap.MaxOp: maximum,
    ap.MinOp: minimum,
    ap.CastOp: expr,
}


class Contents:
    """Symbolic elements are `Expr`s in an array of objects. None stands for unknown."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Array | None] = {}

    def of(self, value: SSAValue) -> Array | None:
        pending = [value]
        while pending:
            op, shape = pending[-1].owner, static_shape(pending[-1])
            if pending[-1] in self._known:
                pending.pop()
            elif (
                not isinstance(op, ap.Primitive) or shape is None or math.prod(shape) > MAX_ELEMENTS
            ):
                self._known[pending.pop()] = None
            elif missing := [operand for operand in op.operands if operand not in self._known]:
                pending += missing
            else:
                self._known[pending.pop()] = self._compute(op, shape)
        return self._known[value]

    def _compute(self, op: ap.Primitive, shape: tuple[int, ...]) -> Array | None:
        operands = [a for operand in op.operands if (a := self._known[operand]) is not None]
        if len(operands) < len(op.operands):
            return None
        if isinstance(op, ap.IotaOp):
            return _array([at(op.element, index) for index in np.ndindex(shape)], shape, op)
        if isinstance(op, ap.ViewOp) and any(n[0] != "i" for n in op.offset.symbols):
            return None
        if isinstance(op, ap.ViewOp | ap.ConcatOp):
            moved = fold(op, operands)
            return _array(list(moved.flat), shape, op) if moved.dtype == object else moved
        if isinstance(op, ap.FloorDivOp) and not all(_is_positive(n) for n in operands[1].flat):
            return None
        if all(operand.dtype != object for operand in operands):
            return None if isinstance(op, ap.GatherOp) else fold(op, operands)
        if type(op) not in _SYMBOLIC or op.dtype.kind != "i" or op.dtype.itemsize < 4:
            return None
        columns = zip(*(map(expr, operand.flat) for operand in operands), strict=True)
        return _array([_SYMBOLIC[type(op)](*column) for column in columns], shape, op)


def _is_positive(number: Any) -> bool:
    return (expr(number).static or 0) > 0


def _array(elements: list[Any], shape: tuple[int, ...], op: ap.Primitive) -> Array:
    values = [expr(element) for element in elements]
    if any(value.symbols for value in values):
        return np.array(values, object).reshape(shape)
    return np.array([int(value) for value in values], op.dtype).reshape(shape)
