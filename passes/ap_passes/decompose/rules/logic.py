"""Comparison, logic and selection."""

import math
import operator

import numpy as np

from ap_dialects import pd_op
from ap_dialects.tensors import BOOL, INT64
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import FLOAT64, floor_divide, scalar_like
from ap_passes.decompose.rules.elementary import floating
from ap_passes.tracing.tensor import Tensor

_NEGLIGIBLE = 1e-15
"""Paddle takes floats that are closer than this for equal."""

decomposes(pd_op.LessThanOp)(operator.lt)
decomposes(pd_op.LessEqualOp)(operator.le)
decomposes(pd_op.GreaterThanOp)(operator.gt)
decomposes(pd_op.GreaterEqualOp)(operator.ge)
decomposes(pd_op.BitwiseAndOp)(Tensor.__and__)
decomposes(pd_op.BitwiseOrOp)(Tensor.__or__)
decomposes(pd_op.BitwiseXorOp)(Tensor.__xor__)
decomposes(pd_op.BitwiseNotOp)(Tensor.__invert__)
decomposes(pd_op.IsnanOp)(Tensor.is_nan)
decomposes(pd_op.WhereOp)(Tensor.where)


@decomposes(pd_op.EqualOp)
def equal(x: Tensor, y: Tensor) -> Tensor:
    return x.equals(y) | (abs(x - y) < _NEGLIGIBLE) if x.dtype.kind == "f" else x.equals(y)


@decomposes(pd_op.NotEqualOp)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~equal(x, y)


@decomposes(pd_op.IscloseOp)
def isclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    size = abs(y).cast(FLOAT64)
    allowed = (size * scalar_like(rtol, size) + scalar_like(atol, size)).cast(x.dtype)
    gap = abs(x - y)
    near = x.equals(y) | (gap <= allowed) | equal(gap, allowed)
    return near | (x.is_nan() & y.is_nan()) if equal_nan else near


@decomposes(pd_op.IsinfOp)
def isinf(x: Tensor) -> Tensor:
    return abs(floating(x)).equals(math.inf)


@decomposes(pd_op.IsfiniteOp)
def isfinite(x: Tensor) -> Tensor:
    return abs(floating(x)) < math.inf


@decomposes(pd_op.LogicalAndOp)
def logical_and(x: Tensor, y: Tensor) -> Tensor:
    return x.cast(BOOL) & y.cast(BOOL)


@decomposes(pd_op.LogicalOrOp)
def logical_or(x: Tensor, y: Tensor) -> Tensor:
    return x.cast(BOOL) | y.cast(BOOL)


@decomposes(pd_op.LogicalXorOp)
def logical_xor(x: Tensor, y: Tensor) -> Tensor:
    return x.cast(BOOL) ^ y.cast(BOOL)


@decomposes(pd_op.LogicalNotOp)
def logical_not(x: Tensor) -> Tensor:
    return ~x.cast(BOOL)


@decomposes(pd_op.MaskedFillOp)
def masked_fill(x: Tensor, mask: Tensor, value: Tensor) -> Tensor:
    return mask.where(value.cast(x.dtype), x)


def _distance(x: Tensor, y: Tensor) -> Tensor:
    """A shift by less than nothing, or by more than all the bits, is one by all of them."""
    bits = 8 * x.dtype.itemsize
    return (y < 0).where(bits, y.cast(INT64).minimum(bits))


def _power_of_two(like: Tensor, exponent: Tensor) -> Tensor:
    powers = np.array([2**n % 2**64 for n in range(65)], np.uint64).astype(like.dtype)
    return like.tracer.constant(powers).take(exponent, 0)


@decomposes(pd_op.BitwiseLeftShiftOp)
def left_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    return x * _power_of_two(x, _distance(x, y))


@decomposes(pd_op.BitwiseRightShiftOp)
def right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    """In two steps, since the whole power of two may not fit."""
    distance = _distance(x, y)
    half, shifted = floor_divide(distance, x.tracer.full(2, (), INT64)), x
    for step in (half, distance - half):
        shifted = floor_divide(shifted, _power_of_two(x, step))
    if is_arithmetic:
        return shifted
    return shifted & (_power_of_two(x, 8 * x.dtype.itemsize - distance) - 1)
