"""Ops that make a tensor from numbers."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from ap_dialects import pd_op
from ap_dialects.expr import Expr, Int, ceil_div, expr, maximum
from ap_dialects.expr.indexing import coordinates, exprs, replaced
from ap_dialects.tensors import FLOAT64, INT64, DType, named_dtype
from ap_passes.decompose.registry import decomposes
from ap_passes.decompose.rules.arithmetic import ceil, elementwise_pow
from ap_passes.decompose.rules.elementary import cos, sin
from ap_passes.decompose.rules.operands import is_float, is_signed_integer, saturated
from ap_passes.tracing.tensor import Operand, Tensor, Tracer, concat

_LONGEST_TIMESCALE = 10000


@decomposes(pd_op.FullOp)
def full(tracer: Tracer, *, shape: Sequence[Expr | int], value: Operand, dtype: str) -> Tensor:
    element = named_dtype(dtype)
    return tracer.full(saturated(value, element), shape, element)


@decomposes(pd_op.FullIntArrayOp)
def full_int_array(tracer: Tracer, *, value: Sequence[int], dtype: str) -> Tensor:
    return tracer.constant(np.array(value, named_dtype(dtype)))


@decomposes(pd_op.AssignValueOp)
def assign_value(
    tracer: Tracer, *, shape: Sequence[int], dtype: str, values: Sequence[float]
) -> Tensor:
    return tracer.constant(np.array(values, named_dtype(dtype)).reshape(shape))


@decomposes(pd_op.FullWithTensorOp)
def full_with_tensor(value: Tensor, shape: Tensor, *, dtype: str) -> Tensor:
    return full(value.tracer, shape=shape.sizes(), value=value.scalar(), dtype=dtype)


@decomposes(pd_op.FullLikeOp, pd_op.FillOp)
def full_like(x: Tensor, value: Tensor, *, dtype: str = "") -> Tensor:
    return full(x.tracer, shape=x.shape, value=value.scalar(), dtype=dtype or x.dtype.name)


@decomposes(pd_op.FullBatchSizeLikeOp)
def full_batch_size_like(
    x: Tensor,
    *,
    shape: Sequence[int],
    dtype: str,
    value: float,
    input_dim_idx: int,
    output_dim_idx: int,
) -> Tensor:
    sizes = replaced(exprs(shape), output_dim_idx, x.shape[input_dim_idx])
    return full(x.tracer, shape=sizes, value=value, dtype=dtype)


@decomposes(pd_op.EmptyOp, limits="It gives zeros.")
def empty(shape: Tensor, *, dtype: str) -> Tensor:
    return full(shape.tracer, shape=shape.sizes(), value=0, dtype=dtype)


@decomposes(pd_op.EmptyLikeOp, limits="It gives zeros.")
def empty_like(x: Tensor, *, dtype: str) -> Tensor:
    return full(x.tracer, shape=x.shape, value=0, dtype=dtype or x.dtype.name)


def _is_whole(number: Operand) -> TypeGuard[Int]:
    return isinstance(number, Expr | int) or (isinstance(number, float) and number.is_integer())


def _is_multiple_of_half(x: Tensor) -> bool:
    """Sums of such numbers, as the centres of pixels are, involve no rounding."""
    number = x.scalar()
    return not isinstance(number, Tensor) and _is_whole(number * 2)


def _step_dtype(x: Tensor) -> DType:
    """The type in which a range of such numbers is divided into steps."""
    return x.dtype if is_float(x) else FLOAT64


def _symbolic_range(tracer: Tracer, start: Expr, end: Expr, step: int) -> Tensor:
    direction = 1 if step > 0 else -1
    count = tracer.size(maximum(ceil_div((end - start) * direction, abs(step)), 0))
    [position] = coordinates(1)
    return tracer.iota(start + position * step, [count])


def _computed_range(start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    real = _step_dtype(start)
    [count] = ceil((end - start).cast(real) / step.cast(real)).maximum(0).cast(INT64).sizes()
    if not is_float(start) or (_is_multiple_of_half(start) and _is_multiple_of_half(step)):
        return start.tracer.arange(count, start.dtype) * step + start
    # Paddle adds the step again and again, rounding each sum.
    is_first = start.tracer.arange(count) < 1
    return is_first.where(start, step).scan("add", 0)


def _as_scalars(dtype: str, *xs: Tensor) -> list[Tensor]:
    return [x.reshape(()).cast(named_dtype(dtype)) for x in xs]


@decomposes(pd_op.ArangeOp)
def arange(start: Tensor, end: Tensor, step: Tensor, *, dtype: str) -> Tensor:
    """With whole bounds and a constant whole step, the length is an expression in the bounds."""
    first, limit, stride = (x.scalar() for x in (start, end, step))
    if _is_whole(stride) and not expr(stride).symbols:
        if is_signed_integer(start) and is_signed_integer(end):
            [first] = start.sizes()
            [limit] = end.sizes()
        if _is_whole(first) and _is_whole(limit):
            values = _symbolic_range(start.tracer, expr(first), expr(limit), int(stride))
            return values.cast(named_dtype(dtype))
    return _computed_range(*_as_scalars(dtype, start, end, step))


def _evenly_spaced(start: Tensor, stop: Tensor, number: Tensor, dtype: DType) -> Tensor:
    """Each half counts from its own end, so that both ends are exact."""
    count = start.tracer.size(*number.sizes())
    index = start.tracer.arange(count, dtype)
    step = (stop - start).cast(dtype) / maximum(count - 1, 1)
    from_start = start.cast(dtype) + step * index
    from_end = stop.cast(dtype) - step * (-index + (count - 1))
    return (index < maximum(count // 2, 1)).where(from_start, from_end)


@decomposes(pd_op.LinspaceOp)
def linspace(start: Tensor, stop: Tensor, number: Tensor, *, dtype: str) -> Tensor:
    start, stop = _as_scalars(dtype, start, stop)
    return _evenly_spaced(start, stop, number, _step_dtype(start)).cast(start.dtype)


@decomposes(pd_op.LogspaceOp)
def logspace(start: Tensor, stop: Tensor, number: Tensor, base: Tensor, *, dtype: str) -> Tensor:
    start, stop, base = _as_scalars(dtype, start, stop, base)
    exponents = _evenly_spaced(start, stop, number, FLOAT64)
    return elementwise_pow(base.cast(FLOAT64), exponents).cast(start.dtype)


@decomposes(
    pd_op.AddPositionEncodingOp, limits="The last size is static, and sequences are not packed."
)
def add_position_encoding(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    """Sines and then cosines of the position, over timescales that grow from 1 to the longest."""
    count = int(x.shape[2]) // 2
    shortest = 1 if count > 1 else _LONGEST_TIMESCALE
    timescales = x.tracer.constant(np.geomspace(shortest, _LONGEST_TIMESCALE, count))
    angles = x.tracer.arange(x.shape[1], FLOAT64).unsqueeze(1) / timescales
    return x * alpha + concat([sin(angles), cos(angles)], 1).cast(x.dtype) * beta


@decomposes(pd_op.EyeOp)
def eye(num_rows: Tensor, num_columns: Tensor, *, dtype: str) -> Tensor:
    """-1 columns means as many as there are rows."""
    tracer = num_rows.tracer
    [rows] = num_rows.sizes()
    [columns] = num_columns.sizes()
    shape = [tracer.size(rows), tracer.size(rows if columns == -1 else columns)]
    row, column = coordinates(2)
    return tracer.iota(row - column, shape).equals(0).cast(named_dtype(dtype))


@decomposes(pd_op.SequenceMaskOp)
def sequence_mask(x: Tensor, max_len: Tensor, *, out_dtype: str) -> Tensor:
    """x holds the lengths of sequences. A negative `max_len` means the greatest of them."""
    [length] = max_len.sizes()
    if x.tracer.shapes.ranges.proves(length, -1):
        [length] = x.tracer.find(x.cast(INT64).reduce("max", range(x.rank)).maximum(0))
    positions = x.tracer.arange(x.tracer.size(length), INT64)
    return (positions.cast(x.dtype) < x.unsqueeze(-1)).cast(named_dtype(out_dtype))
