"""Comparisons, logical and bitwise ops, and choosing by a mask."""

import math
import operator

import numpy as np

from ap_dialects import pd_op
from ap_dialects.tensors import BOOL, FLOAT64, INT64, DType
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import floor_divide
from ap_passes.decompose.rules.elementary import floating
from ap_passes.decompose.rules.operands import is_float, scalar_like
from ap_passes.tracing.tensor import Tensor

_NEGLIGIBLE = 1e-15
"""Floats that are closer than this count as equal in Paddle."""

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
    if is_float(x):
        return x.equals(y) | (abs(x - y) < _NEGLIGIBLE)
    return x.equals(y)


@decomposes(pd_op.NotEqualOp)
def not_equal(x: Tensor, y: Tensor) -> Tensor:
    return ~equal(x, y)


@decomposes(pd_op.IscloseOp)
def isclose(x: Tensor, y: Tensor, rtol: Tensor, atol: Tensor, *, equal_nan: bool) -> Tensor:
    """|x - y| <= |y| * rtol + atol, with the right side computed in float64."""
    magnitude = abs(y).cast(FLOAT64)
    tolerance = magnitude * scalar_like(rtol, magnitude) + scalar_like(atol, magnitude)
    tolerance = tolerance.cast(x.dtype)
    gap = abs(x - y)
    is_close = x.equals(y) | (gap <= tolerance) | equal(gap, tolerance)
    if equal_nan:
        is_close |= x.is_nan() & y.is_nan()
    return is_close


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


def _bit_width(x: Tensor) -> int:
    return 8 * x.dtype.itemsize


def _shift_distance(x: Tensor, y: Tensor) -> Tensor:
    """A distance that is negative or too great shifts all the bits out."""
    return (y < 0).where(_bit_width(x), y.cast(INT64).minimum(_bit_width(x)))


def _power_of_two(exponent: Tensor, dtype: DType) -> Tensor:
    """For exponents from 0 to 64, wrapped to the type."""
    powers = np.array([2**n % 2**64 for n in range(65)], np.uint64).astype(dtype)
    return exponent.tracer.constant(powers).take(exponent, 0)


@decomposes(pd_op.BitwiseLeftShiftOp)
def left_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    """To the left, an arithmetic shift and a logical one are the same."""
    return x * _power_of_two(_shift_distance(x, y), x.dtype)


@decomposes(pd_op.BitwiseRightShiftOp)
def right_shift(x: Tensor, y: Tensor, *, is_arithmetic: bool) -> Tensor:
    """Divides in two steps, since the whole power of two may not fit the type."""
    distance = _shift_distance(x, y)
    half = floor_divide(distance, x.tracer.full(2, (), INT64))
    shifted = x
    for step in (half, distance - half):
        shifted = floor_divide(shifted, _power_of_two(step, x.dtype))
    if is_arithmetic:
        return shifted
    remaining_bits = _power_of_two(_bit_width(x) - distance, x.dtype) - 1
    return shifted & remaining_bits
